"""Turns a table's columns into the numeric features that models see."""
