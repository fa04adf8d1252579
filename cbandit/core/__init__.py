"""The types and helpers that every other package shares: offers, settings, saved state, randomness and compiling."""
