"""The nuisance models of a doubly robust estimate: one of the logging policy, and one of the rewards."""
