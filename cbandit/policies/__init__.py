"""Policies: a model of the rewards, a rule that turns it into a choice, and what plays, serves and saves them."""
