"""Serves policies: they take raw values, choose actions, learn from outcomes, and are saved as files."""
