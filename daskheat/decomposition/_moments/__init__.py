"""One pass that finds each column's mean and sum of squares, and where the NaNs are."""
