"""Contextual-bandit experiments from a YAML config, a table or a log."""
