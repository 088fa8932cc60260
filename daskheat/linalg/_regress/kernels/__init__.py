"""The summary of some rows of a regression, and the fit from the summary of all."""
