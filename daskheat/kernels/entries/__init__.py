"""What one task does to a block of a sparse tensor's entries. Internal."""
