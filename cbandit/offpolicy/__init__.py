"""What another policy would have earned on a log. Rewards here are net of costs, and higher is better."""
