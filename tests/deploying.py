"""What the tests of deployments share."""

from contextlib import closing

import numpy as np
from sqlalchemy import text

import cbandit
from cbandit.deployment.database import open_database

ARMS = ["mail", "call", "none"]
EXAMPLE = [{"age": 20 + n, "city": ["Oslo", "Rome"][n % 2]} for n in range(60)]


def cold(preset="linucb", **keys):
    return cbandit.Policy(preset, **{"arms": ARMS, "example": EXAMPLE, "explore": 0.5, "seed": 0} | keys)


def serve(live, n, seed=0, **arguments):
    """Serve n visitors, who like a call if they are over 50 and mail if not. Only a sale is reported.

    Returns a row for each, as a user who kept their own log would have it.
    """
    rng = np.random.default_rng(seed)
    rows = []
    for _ in range(n):
        context = {"age": int(rng.integers(20, 80)), "city": str(rng.choice(["Oslo", "Rome"]))}
        decision = live.choose(context, **arguments)
        reward = float(decision.action == ("call" if context["age"] > 50 else "mail") or not rows)
        if reward:
            assert live.reward(decision.id, reward) == "recorded"
        rows.append(
            context | {"action": decision.action, "propensity": decision.propensity, "reward": reward}
        )
    return rows


def scores(policy, **arguments):
    return [list(policy.choose(context, **arguments).scores.values()) for context in EXAMPLE[::17]]


def sql(url, statement, **values):
    """Run a statement on a connection of its own, and return any rows."""
    with closing(open_database(url)) as database, database.connect() as connection:
        result = connection.execute(text(statement), values)
        return result.all() if result.returns_rows else None
