"""Policies: a model of the rewards, and a rule that turns it into a choice."""
