"""The paper's two tables. CREDITS.md says where they come from."""
