"""Off-policy evaluation: estimates what another policy would have earned on a log of past decisions.

Rewards in this package are net of costs, and higher is better. An arm is *supported* in a row if the logging policy
could have given it there.
"""
