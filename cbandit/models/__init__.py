"""Models of the expected reward."""
