"""Makes `auto` try the other items before it settles on one whose rewards say nothing of what they can pay.

A cheap price that nearly always sells is such an item. The few dear prices that were tried paid 0, so the model sees
little noise and no reward above the cheap price, and its uncertainty is too small ever to try them again. The signs
are that rewards repeat exactly, and that no other item has paid the favourite's best reward. Clicks and ratings, whose
values all items share, do not show them, and nor do rewards with continuous noise.

While those signs last, the items share a budget of pulls, the same that a quiet arm has in models/auto/tails.py.
"""

import math

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints, Singles
from cbandit.models.auto.tails import search_budget
from cbandit.models.items.keys import NO_KEY

_FEWEST_REPEATS = 3  # rewards repeat if the commonest value has come this often,
_LEAST_SHARE = 0.05  # and in this share of the rows


def identities(keys: Ints, options: Singles) -> Ints:
    """Return each option's key or, if it has no id, a hash of its features, which are the last axis of `options`."""
    multipliers = np.random.default_rng(0).integers(1, 2**24, options.shape[-1])
    return np.where(keys == NO_KEY, np.ascontiguousarray(options).view(np.int32) @ multipliers, keys)


def searched_items(items: Ints, rewards: Floats, n_items: int) -> Ints | None:
    """Return the items that have had their share of the search, or None if no search is due.

    `items` holds the identity of each row's chosen item, and `n_items` is how many there are to choose from.
    """
    if np.unique_counts(rewards).counts.max() < max(_FEWEST_REPEATS, _LEAST_SHARE * len(rewards)):
        return None
    tried, pulls = np.unique_counts(items)
    is_favourite = items == tried[pulls.argmax()]
    best = rewards[is_favourite].max()
    if (rewards[~is_favourite] == best).any():
        return None
    budget = search_budget(len(rewards))
    share = math.ceil(budget / n_items)
    return tried[pulls >= share] if np.minimum(pulls, share).sum() < budget else None


def favour(mean: Floats, sd: Floats, owed: Bools, unit: float) -> None:
    """Raise the standard deviations of the `owed` options in place, so that they tie for the highest mean + sd.

    The tie spreads a batch of choices over all of them. Their means are rounded slightly, which makes it exact.
    """
    top = (mean + sd).max(axis=1, keepdims=True) + unit
    step = 2.0 ** (math.frexp(max(np.abs(top).max(), np.abs(mean).max()))[1] - 48)
    np.copyto(mean, np.round(mean / step) * step, where=owed)
    np.copyto(sd, np.round(top / step) * step - mean, where=owed)
