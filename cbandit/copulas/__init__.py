"""Models contexts as a copula, for how the features depend on each other, and a margin for each feature."""
