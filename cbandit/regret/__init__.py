"""Scoring policies that play rounds: curves, paired tests and verdicts."""
