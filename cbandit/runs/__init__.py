"""A run's folder: its format, and its files on disk."""
