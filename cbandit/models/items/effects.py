"""Estimates what each item pays beyond what its features predict, as a random effect b ~ N(0, τ²) for each id.

All variances are multiples of the noise variance. Given an id's errors e with variances v, its effect has posterior
precision 1/τ² + Σ 1/v and mean Σ (e/v) / precision. τ² is the candidate on a grid under which the errors so far were
likeliest (empirical Bayes). Only ids that have been chosen take memory.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.compiling import compiled, inlined, inner
from cbandit.core.state import Shape, Within, require
from cbandit.models.items.keys import NO_KEY

_VARIANCES = 3.0 ** np.arange(-7, 4)  # the candidates for τ²
# The index of the candidate on which the prior is centred: 1/27, or 1/3 where the errors are in log-odds.
_USUAL = 4
_USUAL_LOG_ODDS = 6
_PRECISION, _SUM = range(2)  # the columns of `Effects.sums`
_SQUARES, _LOG_VARIANCES = range(2)  # the rows of `Effects.evidence`
_IDS, _ERRORS, _BEST = range(3)  # the entries of `Effects.counts`


class Effects(NamedTuple):
    """Each id's sums of errors, in a hash table, and the evidence for each candidate for τ²."""

    # A hash table with linear probing. Its capacity is a power of two, and it is always less than half full.
    keys: Annotated[Ints, Shape("ids")]
    sums: Annotated[Floats, Shape("ids", 2)]  # Σ 1/v and Σ e/v
    # For each candidate, the two sums in its likelihood: of squared standardised errors, and of log variances.
    evidence: Annotated[Floats, Shape(2, len(_VARIANCES))]
    # The number of ids, the number of errors, and the index of the best candidate.
    counts: Annotated[Ints, Shape(3), Within(0)]

    def check(self) -> None:
        capacity = len(self.keys)
        require(capacity.bit_count() == 1 and np.count_nonzero(self.keys) == self.counts[_IDS] < capacity / 2)
        require(self.counts[_BEST] < len(_VARIANCES))


def new_effects(log_odds: bool = False) -> Effects:
    """Make an empty table of effects. `log_odds` centres the prior on the larger τ² that suits errors in log-odds."""
    usual = _USUAL_LOG_ODDS if log_odds else _USUAL
    evidence = np.zeros((2, len(_VARIANCES)))
    evidence[_LOG_VARIANCES] = (np.arange(len(_VARIANCES)) - usual) ** 2 / 4  # a log-normal prior
    return Effects(np.full(2, NO_KEY), np.zeros((2, 2)), evidence, np.array([0, 0, usual]))


def with_capacity(effects: Effects, more: int) -> Effects:
    """Return the effects in a table with space for `more` new ids, which is the same table if it is large enough."""
    wanted = 2 * (int(effects.counts[_IDS]) + more)
    if wanted < len(effects.keys):
        return effects
    capacity = 1 << wanted.bit_length()
    grown = effects._replace(keys=np.full(capacity, NO_KEY), sums=np.zeros((capacity, 2)))
    _rehash(effects, grown)
    return grown


def prior_variance(effects: Effects) -> float:
    """Return the current estimate of τ²."""
    return float(_VARIANCES[effects.counts[_BEST]])


@inlined
def _find(keys: Ints, key: int) -> int:
    """Return the key's index in the hash table, or that of the empty entry where it would go."""
    place = key & (len(keys) - 1)
    while keys[place] != key and keys[place] != NO_KEY:
        place = (place + 1) & (len(keys) - 1)
    return place


@compiled
def _rehash(old: Effects, new: Effects) -> None:
    for place, key in enumerate(old.keys):
        if key != NO_KEY:
            new_place = _find(new.keys, key)
            new.keys[new_place] = key
            new.sums[new_place, _PRECISION] = old.sums[place, _PRECISION]
            new.sums[new_place, _SUM] = old.sums[place, _SUM]


@inlined
def effect(effects: Effects, key: int) -> tuple[float, float]:
    """Return the posterior mean of an id's effect, and its variance as a multiple of the noise variance."""
    if key == NO_KEY:
        return 0.0, 0.0
    place = _find(effects.keys, key)
    variance = 1 / (1 / _VARIANCES[effects.counts[_BEST]] + effects.sums[place, _PRECISION])
    return variance * effects.sums[place, _SUM], variance


@inner
def add_error(effects: Effects, key: int, error: float, variance: float) -> None:
    """Update an id's effect, and the choice of τ², with what the features missed of one reward.

    The table must have space for a new id: see `with_capacity`.
    """
    if key == NO_KEY:
        return
    keys, sums, evidence, counts = effects
    place = _find(keys, key)
    least_cost = math.inf
    counts[_IDS] += keys[place] == NO_KEY
    counts[_ERRORS] += 1
    keys[place] = key
    for c in range(len(_VARIANCES)):
        effect_variance = 1 / (1 / _VARIANCES[c] + sums[place, _PRECISION])
        evidence[_SQUARES, c] += (error - effect_variance * sums[place, _SUM]) ** 2 / (
            variance + effect_variance
        )
        evidence[_LOG_VARIANCES, c] += math.log(1 + effect_variance / variance)
        # -2 log p, with the noise variance at its maximum-likelihood value.
        cost = counts[_ERRORS] * math.log(evidence[_SQUARES, c] + 1e-300) + evidence[_LOG_VARIANCES, c]
        if cost < least_cost:
            counts[_BEST] = c
            least_cost = cost
    sums[place, _PRECISION] += 1 / variance
    sums[place, _SUM] += error / variance


@compiled
def add_errors(effects: Effects, keys: Ints, errors: Floats, variances: Floats) -> None:
    for row in range(len(keys)):
        add_error(effects, keys[row], errors[row], variances[row])


@compiled
def effects_at(effects: Effects, keys: Ints) -> tuple[Floats, Floats]:
    """Return the posterior means and variances of these keys' effects, in the errors' own units."""
    noise = effects.evidence[_SQUARES, effects.counts[_BEST]] / max(effects.counts[_ERRORS], 1)
    means, variances = np.empty(len(keys)), np.empty(len(keys))
    for row in range(len(keys)):
        means[row], variance = effect(effects, keys[row])
        variances[row] = noise * variance
    return means, variances
