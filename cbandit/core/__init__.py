"""What every other package shares: offers, settings, saved state, random streams and compiling."""
