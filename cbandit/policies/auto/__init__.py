"""`auto`: a forest, a GP and a linear model, mixed by their record, with a little optimism."""

from cbandit.policies.auto.policy import Auto

__all__ = ["Auto"]
