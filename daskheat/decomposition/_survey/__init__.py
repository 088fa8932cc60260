"""One pass that finds each feature's mean and variance, and where the NaNs are."""
