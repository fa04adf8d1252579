"""Describes the leaves of a policy tree in the data's own column names and units."""

import math
from collections.abc import Sequence
from typing import Any, assert_never

import numpy as np

from cbandit.core.features import Kind
from cbandit.models.uplift.tree import Condition, PolicyTree
from cbandit.tables.encoding.category import Category
from cbandit.tables.encoding.date import Date
from cbandit.tables.encoding.encoder import Encoder
from cbandit.tables.encoding.number import Number
from cbandit.tables.encoding.text import Text
from cbandit.tables.encoding.vector import Vector


def leaf_table(tree: PolicyTree, encoder: Encoder, arms: Sequence[Any]) -> list[dict[str, Any]]:
    """Return a dict for each leaf: its `conditions` as text, its `rows`, `action`, `gain` and `rewards`.

    `gain` is the action's expected net reward per row, less the mean reward that the log earned in that leaf.
    `rewards` has every arm's expected reward.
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
    """Word the conditions on the path to a leaf, with at most one clause for each feature."""
    parts_and_names = [(part, name) for part in encoder.one_hot().parts for name in part.features]
    # Each feature's conditions, by `above`. Of two on the same side, the later is the tighter and is kept.
    sides: dict[int, dict[bool, Condition]] = {}
    for condition in path:
        sides.setdefault(condition.feature, {})[condition.above] = condition
    # Once a category is known to have one level, saying that it lacks the others adds nothing.
    settled_columns = {parts_and_names[feature][0].column for feature in sides if True in sides[feature]}
    clauses = []
    for feature, conditions in sides.items():
        part, name = parts_and_names[feature]
        is_or_is_not = (
            f"{part.column} is {'' if True in conditions else 'not '}{name[len(part.column) + 1 :]}"
        )
        match part:
            case Number():
                is_flag = name != part.column
                clauses.append(
                    is_or_is_not
                    if is_flag
                    else _range_clause(part, conditions.get(True), conditions.get(False))
                )
            case Category():
                if True in conditions or part.column not in settled_columns:
                    clauses.append(is_or_is_not)
            case Date(since=Number() as since) if name == since.column:
                clauses.append(_range_clause(since, conditions.get(True), conditions.get(False)))
            case Date() if name.kind is Kind.NUMBER:
                low = conditions[True].threshold if True in conditions else -math.inf
                high = conditions[False].threshold if False in conditions else math.inf
                clauses.append(part.describe_wave(name, low, high))
            case Date() | Text() | Vector():  # a flag, since trees do not split on blocks
                clauses.append(
                    f"{name.rpartition('=')[0]} is {'' if True in conditions else 'not '}{name.rpartition('=')[2]}"
                )
            case _:
                assert_never(part)
    return clauses


def _range_clause(part: Number, over: Condition | None, under: Condition | None) -> str:
    """Word a numeric column's lower bound `over` and upper bound `under`, of which at least one is given."""
    side = over or under
    assert side
    if over and under:
        text = f"{_short_threshold(part, over)} < {part.label} <= {_short_threshold(part, under)}"
    elif np.allclose(_gap(part, side), (part.low, part.high), rtol=1e-9, atol=1e-9 * part.sd):
        text = f"{part.label} = {part.high if over else part.low:.12g}"  # the column has two values
    else:
        text = f"{part.label} {'>' if over else '<='} {_short_threshold(part, side)}"
    fill = (part.fill - part.mean) / part.sd  # what a missing value is encoded as
    includes_missing = (not over or fill > over.threshold) and (not under or fill <= under.threshold)
    return f"{text} (or missing)" if part.flagged and includes_missing else text


def _gap(part: Number, condition: Condition) -> tuple[float, float]:
    """Return the log's values on either side of a split, in the column's own units."""
    return part.mean + part.sd * condition.threshold, part.mean + part.sd * condition.next_value


def _short_threshold(part: Number, condition: Condition) -> str:
    """Return the shortest number that splits the log's rows as the condition does."""
    low, high = _gap(part, condition)
    slack = 1e-6 * (high - low)  # for the rounding in standardising and back
    places = -math.floor(math.log10(high - low))
    for digits in range(min(places, 0), places + 2):
        edge = round(math.ceil((low - slack) * 10.0**digits) / 10.0**digits, digits)
        if edge < high - slack and (digits >= 0 or edge <= low + slack):
            break
    return np.format_float_positional(edge + 0.0, trim="-")
