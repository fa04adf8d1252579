"""Policies in use: they take raw values, give actions, learn from outcomes, and are saved as files."""
