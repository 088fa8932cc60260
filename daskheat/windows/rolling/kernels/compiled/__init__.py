"""The moving statistics as loops for numba. Import them only where one is about to run."""
