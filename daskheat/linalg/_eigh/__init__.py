"""`eigh` and `eigvalsh`."""
