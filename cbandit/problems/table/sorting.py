"""Notices a table that is sorted by its class and is to be played in that order.

The best arm then stays the same for long stretches, so whichever policy repeats its last success wins, whatever it
makes of the context.
"""

import numpy as np

from cbandit.core.arrays import Ints
from cbandit.core.errors import InputError
from cbandit.core.wording import counted, listing

_FEWEST_EXPECTED_CHANGES = 5  # with fewer changes of class expected, long stretches could be chance
_SORTED_SHARE = 0.05  # a table is sorted if its class changes less than this share as often as when shuffled
_ONE_CLASS_SHARE = 0.95


def check_file_order(best_arms: Ints, arms: tuple[str, ...], rounds: int, data_name: str) -> tuple[str, ...]:
    """Return a caveat if the table is sorted by each row's best arm, and otherwise none.

    Raises InputError if it is, and nearly all of the first `rounds` rows, which are those played, have the same one.
    """
    shares = np.bincount(best_arms) / len(best_arms)
    expected_changes = (len(best_arms) - 1) * (1 - shares @ shares)
    changes = np.count_nonzero(np.diff(best_arms))
    has_unbroken_classes = changes < np.count_nonzero(shares)
    is_sorted = has_unbroken_classes or changes < _SORTED_SHARE * expected_changes
    if expected_changes < _FEWEST_EXPECTED_CHANGES or not is_sorted:
        return ()
    played = np.bincount(best_arms[:rounds])
    if played.max() >= _ONE_CLASS_SHARE * rounds and rounds < len(best_arms):
        raise InputError(
            f"environment.shuffle = false: {data_name} is sorted by its best arm, which is {arms[played.argmax()]!r} "
            f"in {played.max():,} of the {rounds:,} rows that would be played. Shuffle the rows, or play more of them."
        )
    played_changes = int(np.count_nonzero(np.diff(best_arms[:rounds])))
    stretches = [f"{arms[arm]} ({played[arm]:,})" for arm in dict.fromkeys(best_arms[:rounds].tolist())]
    return (
        f"The rows are played in order, and are sorted by their best arm, which changes only "
        f"{counted(played_changes, 'time')}: {listing(stretches)}. So these results "
        "show who keeps to an arm that pays, and not who uses the context. Shuffle the rows to learn that.",
    )
