"""Turns a config into jobs, and refuses what cannot be run before any work starts."""
