"""Defines the format of a run's folder, and reads and writes its files."""
