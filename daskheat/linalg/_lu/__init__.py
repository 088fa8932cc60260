"""`solve`, `inv`, `det`, `slogdet` and `lu_factor`."""
