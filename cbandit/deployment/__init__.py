"""Serves a saved policy from many processes, logs its decisions in a database, and reads them back to learn from."""
