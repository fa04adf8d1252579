"""Users' tables: reading files and frames, and encoding their columns."""
