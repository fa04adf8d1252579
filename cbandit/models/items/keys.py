"""Hashes items' ids to integer keys, which are the same in every catalogue, so that a model can be given a new one.

It also makes the flags of a small catalogue: a one-hot feature for each id.
"""

from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from cbandit.core.arrays import Floats, Ints
from cbandit.core.compiling import compiled
from cbandit.core.offers import Catalogue, Offers

NO_KEY = 0  # the key of an item that has no id. No hash is 0
MOST_FLAGGED = 16  # a catalogue with more items than this gets no flags

_keys: WeakKeyDictionary[Catalogue, Ints] = WeakKeyDictionary()


def keys_of(catalogue: Catalogue) -> Ints:
    """Return the (K,) keys of a catalogue: a 62-bit hash of each id, or NO_KEY if its items have no ids."""
    if catalogue not in _keys:
        keys = np.full(len(catalogue), NO_KEY)
        if not catalogue.anonymous:
            letters = np.frombuffer("".join(catalogue.ids).encode("utf-32-le", "surrogatepass"), np.uint32)
            _hash(letters, np.fromiter(map(len, catalogue.ids), np.int64, len(keys)), keys)
        _keys[catalogue] = keys
    return _keys[catalogue]


@compiled
def _hash(letters: NDArray[np.uint32], lengths: Ints, keys: Ints) -> None:
    """Fill `keys` with a multiplicative hash of each id. `letters` holds all the ids' code points, end to end."""
    start = 0
    for place, length in enumerate(lengths):
        mixed = np.uint64(length)
        for letter in letters[start : start + length]:
            for _ in range(2):  # the multiplier is 2⁶⁴ divided by the golden ratio
                mixed = (mixed ^ np.uint64(letter)) * np.uint64(0x9E3779B97F4A7C15)
                mixed ^= mixed >> np.uint64(32)
        keys[place] = np.int64(mixed >> np.uint64(2)) + 1
        start += length


def n_flags(n_ids: int, anonymous: bool) -> int:
    """Return how many one-hot features a catalogue gets: one for each id if it is small, and otherwise none."""
    return 0 if anonymous or n_ids > MOST_FLAGGED else n_ids


def flagged_keys(catalogue: Catalogue) -> Ints:
    """Return the keys of the ids that get a one-hot feature, so that each can respond to the context in its own way."""
    return keys_of(catalogue)[: n_flags(len(catalogue), catalogue.anonymous)].copy()


def with_flags(offers: Offers, flagged: Ints) -> Floats:
    """Return the (n, width, m + flags) features of the offered items, with a one-hot feature for each flagged key."""
    if not len(flagged):
        return offers.option_features
    flags = keys_of(offers.catalogue)[offers.arms][..., None] == flagged
    return np.concatenate([offers.option_features, flags], axis=2)
