"""The randomized method of `svd` and `eigh`: block Lanczos with thick restarts."""
