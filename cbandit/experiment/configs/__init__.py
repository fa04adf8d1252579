"""Reads, overrides and validates configs."""
