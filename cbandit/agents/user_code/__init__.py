"""Runs users' own policies, models and rules."""
