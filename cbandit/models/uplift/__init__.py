"""Models that learn each arm's effect from a whole log at once."""
