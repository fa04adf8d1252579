"""Models for items, which are arms that come and go: one regression for all of them, and an effect for each id."""
