"""Plays a table whose rows tell every arm's reward as a bandit problem."""
