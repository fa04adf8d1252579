"""Off-policy evaluation: what another policy would have earned on a log of past decisions.

Rewards in this package are net of costs, and higher is better.
"""
