"""Reading, encoding and transforming contexts."""

FEWEST_VINE_ROWS = 30
"""Below this a fit finds no dependence. It is here so that a config can be checked without pyvinecopulib."""
