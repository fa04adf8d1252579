"""Holds the bundled tables, wine and Boston housing. CREDITS.md says where they come from."""
