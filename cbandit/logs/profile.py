"""Describes the rows that a policy treats, by the traits in which they differ most from the rest."""

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.logs.reading.balance import column_blocks
from cbandit.logs.reading.log import Log
from cbandit.logs.records import Row
from cbandit.tables.encoding.category import Category
from cbandit.tables.encoding.number import Number

_MOST_ROWS = 50_000
_FEWEST_SHARE = 0.01
"""There is no profile unless at least this share of the rows is treated, and as many are not."""


def profile_of_treated(log: Log, rows: Ints, counts: Floats, treated: Floats) -> list[Row]:
    """Return a row for each number and category: its `trait`, and its mean among the `treated` and the `others`.

    `treated` holds the probability that each of the log's `rows` is treated. A category's trait is the level that is
    most over-represented. `gap` is the difference in standard deviations, and `is_share` is 1 for a share of the rows.
    """
    if not _FEWEST_SHARE <= np.average(treated, weights=counts) <= 1 - _FEWEST_SHARE:
        return []
    sampled = slice(None, None, len(rows) // _MOST_ROWS + 1)
    weights = np.array([counts * treated, counts * (1 - treated)])[:, sampled]
    weights /= weights.sum(axis=1, keepdims=True)
    blocks = column_blocks(log.encoder, log.contexts[rows[sampled]])
    table = []
    for part, (_, block, _) in zip(log.encoder.one_hot().parts, blocks, strict=True):
        means = weights @ block
        gaps = (means[0] - means[1]) / (block.std(axis=0) + 1e-12)
        if isinstance(part, Number) and part.sd:
            feature = 0
            trait = part.column
            is_share = part.binary
            means = part.mean + part.sd * means
        elif isinstance(part, Category):
            feature = int(gaps.argmax())
            trait = f"{part.column} is {part.features[feature][len(part.column) + 1 :]}"
            is_share = True
        else:
            continue
        among_treated, among_others = means[:, feature].tolist()
        gap = float(abs(gaps[feature]))
        table.append(
            {
                "trait": trait,
                "treated": among_treated,
                "others": among_others,
                "gap": gap,
                "is_share": int(is_share),
            }
        )
    return table
