"""What was done with each column of a log, in a line."""

from collections.abc import Mapping, Sequence

from cbandit.problems.log.confounders import Confounders
from cbandit.problems.log.roles import Roles
from cbandit.problems.log.times import Times
from cbandit.tables.encoding import Category, Encoder, Number


def column_uses(
    columns: Sequence[str],
    roles: Roles,
    candidates: Mapping[str, str],
    encoder: Encoder,
    confounders: Confounders,
    group: str | None,
    times: Times | None,
) -> dict[str, str]:
    """`candidates` has the candidate's name for each column that holds one."""
    named = roles.named | ({"group": group} if group else {}) | ({"time": times.column} if times else {})
    facts = [
        *(
            (column, "the arms on offer" if role == "available" else f"the {role}")
            for role, column in named.items()
        ),
        *((column, f"the candidate {name}") for column, name in candidates.items()),
        *((part.column, _as_feature(part)) for part in encoder.parts),
        *((column, f"not a feature ({why})") for column, why in encoder.left_out.items()),
        *((column, "left out, as you asked") for column in roles.unused),
        *((column, "adjusted for in the estimates") for column in confounders.columns),
        *(
            (column, "not adjusted for, as it may be later than the action")
            for column in confounders.suspects
        ),
    ]
    uses: dict[str, list[str]] = {column: [] for column in columns}
    for column, fact in facts:
        uses[column].append(fact)
    return {column: "; ".join(own) or "left out" for column, own in uses.items()}


def _as_feature(part: Number | Category) -> str:
    if isinstance(part, Number):
        steps = ["standardised", *["blanks filled with the median and flagged"] * part.flagged]
    else:
        steps = [
            "one-hot encoded",
            *["rare levels pooled"] * bool(part.pooled),
            *["blanks flagged"] * part.flagged,
        ]
    return f"a feature: {', '.join(steps)}"
