"""A labelled table as a bandit."""
