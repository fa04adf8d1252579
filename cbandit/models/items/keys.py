"""Ids as numbers that are the same in every catalogue, so that a model outlives the one it began with."""

from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from cbandit.core.arrays import Floats, Ints
from cbandit.core.compiling import compiled
from cbandit.core.offers import Catalogue, Offers

NO_KEY = 0
MOST_FLAGGED = 16

_keys: WeakKeyDictionary[Catalogue, Ints] = WeakKeyDictionary()


def keys_of(catalogue: Catalogue) -> Ints:
    """(K,): a 62-bit hash of each id, or NO_KEY where options never come back."""
    if catalogue not in _keys:
        keys = np.full(len(catalogue), NO_KEY)
        if not catalogue.anonymous:
            letters = np.frombuffer("".join(catalogue.ids).encode("utf-32-le", "surrogatepass"), np.uint32)
            _hash(letters, np.fromiter(map(len, catalogue.ids), np.int64, len(keys)), keys)
        _keys[catalogue] = keys
    return _keys[catalogue]


@compiled
def _hash(letters: NDArray[np.uint32], lengths: Ints, keys: Ints) -> None:
    start = 0
    for place, length in enumerate(lengths):
        mixed = np.uint64(length)
        for letter in letters[start : start + length]:
            for _ in range(2):
                mixed = (mixed ^ np.uint64(letter)) * np.uint64(0x9E3779B97F4A7C15)
                mixed ^= mixed >> np.uint64(32)
        keys[place] = np.int64(mixed >> np.uint64(2)) + 1
        start += length


def n_flags(n_ids: int, anonymous: bool) -> int:
    return 0 if anonymous or n_ids > MOST_FLAGGED else n_ids


def flagged_keys(catalogue: Catalogue) -> Ints:
    """The ids of a small catalogue are also 0/1 features, so that each can answer the context in its own way."""
    return keys_of(catalogue)[: n_flags(len(catalogue), catalogue.anonymous)].copy()


def with_flags(offers: Offers, flagged: Ints) -> Floats:
    """(n, width, m + flags): the options' features."""
    if not len(flagged):
        return offers.option_features
    flags = keys_of(offers.catalogue)[offers.arms][..., None] == flagged
    return np.concatenate([offers.option_features, flags], axis=2)
