"""The twin, a simulator fitted to a table or a log: its contexts, its rewards, and its fidelity to the data."""
