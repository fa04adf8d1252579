"""What each id pays beyond what its features say: a random effect b ~ N(0, τ²), in units of the noise.

Given errors e with variances v, its posterior has precision 1/τ² + Σ 1/v and mean Σ (e/v) / precision.
τ² is the candidate under which the errors so far were likeliest. Only ids that have been chosen take room.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.compiling import compiled, inlined, inner
from cbandit.core.state import Shape, Within, require
from cbandit.models.items.keys import NO_KEY

_VARIANCES = 3.0 ** np.arange(-7, 4)  # the candidates for τ²
_USUAL, _USUAL_LOG_ODDS = 4, 6  # the prior's favourites: 1/27, and 1/3 where the errors are in log-odds
_PRECISION, _SUM = range(2)
_SQUARES, _LOG_VARIANCES = range(2)
_IDS, _ERRORS, _BEST = range(3)


class Effects(NamedTuple):
    keys: Annotated[
        Ints, Shape("ids")
    ]  # a hash table with linear probing. Its room is a power of two, and never half used
    sums: Annotated[Floats, Shape("ids", 2)]  # Σ 1/v and Σ e/v
    evidence: Annotated[Floats, Shape(2, len(_VARIANCES))]  # the two sums in each one's likelihood
    counts: Annotated[Ints, Shape(3), Within(0)]  # the ids, the errors, and the place of the best candidate

    def check(self) -> None:
        room = len(self.keys)
        require(room.bit_count() == 1 and np.count_nonzero(self.keys) == self.counts[_IDS] < room / 2)
        require(self.counts[_BEST] < len(_VARIANCES))


def new_effects(log_odds: bool = False) -> Effects:
    usual = _USUAL_LOG_ODDS if log_odds else _USUAL
    evidence = np.zeros((2, len(_VARIANCES)))
    evidence[_LOG_VARIANCES] = (np.arange(len(_VARIANCES)) - usual) ** 2 / 4  # a log-normal prior
    return Effects(np.full(2, NO_KEY), np.zeros((2, 2)), evidence, np.array([0, 0, usual]))


def with_room(effects: Effects, more: int) -> Effects:
    """For this many new ids."""
    wanted = 2 * (int(effects.counts[_IDS]) + more)
    if wanted < len(effects.keys):
        return effects
    room = 1 << wanted.bit_length()
    grown = effects._replace(keys=np.full(room, NO_KEY), sums=np.zeros((room, 2)))
    _move(effects, grown)
    return grown


def prior_variance(effects: Effects) -> float:
    """τ²."""
    return float(_VARIANCES[effects.counts[_BEST]])


@inlined
def _find(keys: Ints, key: int) -> int:
    """The key's place, or the empty one where it would go."""
    place = key & (len(keys) - 1)
    while keys[place] != key and keys[place] != NO_KEY:
        place = (place + 1) & (len(keys) - 1)
    return place


@compiled
def _move(old: Effects, new: Effects) -> None:
    for place, key in enumerate(old.keys):
        if key != NO_KEY:
            there = _find(new.keys, key)
            new.keys[there] = key
            new.sums[there, _PRECISION] = old.sums[place, _PRECISION]
            new.sums[there, _SUM] = old.sums[place, _SUM]


@inlined
def effect(effects: Effects, key: int) -> tuple[float, float]:
    """An id's posterior mean, and its variance over the noise's."""
    if key == NO_KEY:
        return 0.0, 0.0
    place = _find(effects.keys, key)
    variance = 1 / (1 / _VARIANCES[effects.counts[_BEST]] + effects.sums[place, _PRECISION])
    return variance * effects.sums[place, _SUM], variance


@inner
def add_error(effects: Effects, key: int, error: float, variance: float) -> None:
    """Take in what the features missed of one reward. There must be room for a new id."""
    if key == NO_KEY:
        return
    keys, sums, evidence, counts = effects
    place, least = _find(keys, key), math.inf
    counts[_IDS] += keys[place] == NO_KEY
    counts[_ERRORS] += 1
    keys[place] = key
    for c in range(len(_VARIANCES)):
        own = 1 / (1 / _VARIANCES[c] + sums[place, _PRECISION])
        evidence[_SQUARES, c] += (error - own * sums[place, _SUM]) ** 2 / (variance + own)
        evidence[_LOG_VARIANCES, c] += math.log(1 + own / variance)
        # -2 log p, with the noise's variance maximised out.
        cost = counts[_ERRORS] * math.log(evidence[_SQUARES, c] + 1e-300) + evidence[_LOG_VARIANCES, c]
        if cost < least:
            counts[_BEST], least = c, cost
    sums[place, _PRECISION] += 1 / variance
    sums[place, _SUM] += error / variance


@compiled
def add_errors(effects: Effects, keys: Ints, errors: Floats, variances: Floats) -> None:
    for row in range(len(keys)):
        add_error(effects, keys[row], errors[row], variances[row])


@compiled
def effects_at(effects: Effects, keys: Ints) -> tuple[Floats, Floats]:
    """Each key's mean and variance, in the errors' own units."""
    noise = effects.evidence[_SQUARES, effects.counts[_BEST]] / max(effects.counts[_ERRORS], 1)
    means, variances = np.empty(len(keys)), np.empty(len(keys))
    for row in range(len(keys)):
        means[row], variance = effect(effects, keys[row])
        variances[row] = noise * variance
    return means, variances
