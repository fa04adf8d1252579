"""Reads users' files and data frames, checks their columns, and encodes them as features."""
