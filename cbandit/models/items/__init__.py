"""Models of arms that change: one regression for all options, and an effect for each id."""
