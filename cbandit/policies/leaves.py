"""A policy tree in the data's own names and units."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cbandit.models.uplift.tree import Condition, PolicyTree
from cbandit.tables.encoding import Category, Encoder, Number


def leaf_table(tree: PolicyTree, encoder: Encoder, arms: Sequence[Any]) -> list[dict[str, Any]]:
    """A row for each leaf: its `conditions` as text, its `rows`, its `action`, and its `gain`.

    The gain is the action's net reward for each row, over what the log earned there. `rewards` has every arm's.
    """
    return [
        {
            "conditions": " and ".join(_clauses(path, encoder)) or "every row",
            "rows": int(tree.sizes[node]),
            "action": arms[int(tree.rewards[node].argmax())],
            "gain": float(tree.rewards[node].max() - tree.logged[node]),
            "rewards": dict(zip(arms, tree.rewards[node].tolist(), strict=True)),
        }
        for node, path in tree.leaves()
    ]


def _clauses(path: Sequence[Condition], encoder: Encoder) -> list[str]:
    owners = [(part, name) for part in encoder.parts for name in part.features]
    clauses = []
    for feature, threshold, above in path:
        part, name = owners[feature]
        if isinstance(part, Number) and name == part.column:
            value = np.format_float_positional(part.mean + part.sd * threshold, 4, fractional=False, trim="-")
            clauses.append(f"{name} {'>' if above else '<='} {value}")
        else:
            assert isinstance(part, Category | Number)
            clauses.append(f"{part.column} is {'' if above else 'not '}{name[len(part.column) + 1 :]}")
    return clauses
