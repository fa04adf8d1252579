"""`auto` for items: Bayesian regressions on bases that are learned again as rewards arrive."""
