"""Empirical orthogonal functions of a matrix of samples by features."""
