"""The passes over the matrix, and the steps between them."""
