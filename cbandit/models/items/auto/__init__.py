"""The `auto` model for items: two Bayesian regressions and a forest, which are refitted as rewards arrive."""
