"""Says what was done with each column of a table, for its page."""

from collections.abc import Iterable, Mapping, Sequence

from cbandit.core.wording import fold
from cbandit.tables.encoding.encoder import Encoder


def column_uses(
    columns: Iterable[str], roles: Mapping[str, str | Sequence[str] | None], encoders: Mapping[str, Encoder]
) -> dict[str, str]:
    """Describe each of a table's columns.

    `roles` maps a description, such as "the target", to the columns that have it, as the user spelt them. `encoders`
    maps a description, such as "a feature", to the encoder of such columns.
    """
    uses: dict[str, str] = {}
    for kind, encoder in encoders.items():
        uses |= {fold(part.column): f"{kind}: {', '.join(part.steps)}" for part in encoder.parts}
        uses |= {fold(name): f"not a feature ({why})" for name, why in encoder.left_out.items()}
    for role, named in roles.items():
        for name in map(fold, [named] if isinstance(named, str) else named or ()):
            uses[name] = f"{role}; {uses[name]}" if name in uses else role
    return {name: uses.get(fold(name), "left out, as you asked") for name in columns}
