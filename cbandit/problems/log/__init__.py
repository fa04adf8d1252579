"""A log of past decisions: in each row a context, the one action taken, and its reward."""
