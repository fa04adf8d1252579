"""A simulator fitted to a table or a log: its contexts, its rewards, and how true to the data they are."""
