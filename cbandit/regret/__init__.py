"""Scores and compares policies that play rounds: regret curves, paired tests and verdicts."""
