"""Reads a log from a table: in each row a context, the one action taken, and its reward."""
