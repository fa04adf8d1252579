"""Reading, encoding and transforming contexts."""
