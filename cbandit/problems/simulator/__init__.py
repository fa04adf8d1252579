"""The simulator: contexts from a copula, and rewards whose expected values are known."""
