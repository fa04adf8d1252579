"""A policy tree in the data's own names and units."""

import math
from collections.abc import Sequence
from typing import Any, assert_never

import numpy as np

from cbandit.models.uplift.tree import Condition, PolicyTree
from cbandit.tables.encoding.category import Category
from cbandit.tables.encoding.encoder import Encoder
from cbandit.tables.encoding.number import Number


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
    """One for each feature. Of two conditions on the same side of it, the later is the tighter."""
    owners = [(part, name) for part in encoder.parts for name in part.features]
    sides: dict[int, dict[bool, Condition]] = {}
    for condition in path:
        sides.setdefault(condition.feature, {})[condition.above] = condition
    # A level that a row has says all that there is to say about its column's others.
    settled = {owners[feature][0].column for feature in sides if True in sides[feature]}
    clauses = []
    for feature, own in sides.items():
        part, name = owners[feature]
        is_or_is_not = f"{part.column} is {'' if True in own else 'not '}{name[len(part.column) + 1 :]}"
        match part:
            case Number():
                is_flag = name != part.column
                clauses.append(is_or_is_not if is_flag else _range(part, own.get(True), own.get(False)))
            case Category():
                if True in own or part.column not in settled:
                    clauses.append(is_or_is_not)
            case _:
                assert_never(part)
    return clauses


def _range(part: Number, over: Condition | None, under: Condition | None) -> str:
    if over and under:
        text = f"{_edge(part, over)} < {part.column} <= {_edge(part, under)}"
    elif (side := over or under) and np.allclose(
        _gap(part, side), (part.low, part.high), 1e-9, 1e-9 * part.sd
    ):
        text = f"{part.column} = {part.high if over else part.low:.12g}"  # the column has two values
    else:
        assert side
        text = f"{part.column} {'>' if over else '<='} {_edge(part, side)}"
    blank = (part.fill - part.mean) / part.sd
    takes_blanks = (not over or blank > over.threshold) and (not under or blank <= under.threshold)
    return f"{text} (or missing)" if part.flagged and takes_blanks else text


def _gap(part: Number, condition: Condition) -> tuple[float, float]:
    return part.mean + part.sd * condition.threshold, part.mean + part.sd * condition.next_value


def _edge(part: Number, condition: Condition) -> str:
    """The shortest number that splits the log's rows as the condition does."""
    low, high = _gap(part, condition)
    slack = 1e-6 * (high - low)  # for the rounding in standardising and back
    places = -math.floor(math.log10(high - low))
    for digits in range(min(places, 0), places + 2):
        edge = round(math.ceil((low - slack) * 10.0**digits) / 10.0**digits, digits)
        if edge < high - slack and (digits >= 0 or edge <= low + slack):
            break
    return np.format_float_positional(edge + 0.0, trim="-")
