"""`auto`: a forest, a GP and a linear model, mixed by their record. See docs/auto.md."""
