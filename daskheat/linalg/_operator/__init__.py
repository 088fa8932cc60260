"""A matrix as the iterations see it: something that multiplies vectors, a tile at a time."""
