"""Tracks the season: a level of reward that all arms share, and that moves over time in cycles, steps or a trend.

The season favours no arm. Left in the rewards it acts as noise, flatters the arms that were tried in good times, and
makes whichever model has the shortest memory look best. So a model subtracts it before learning.

It is estimated by exponential moving averages of the model's errors. Several rates run side by side and are weighted
by their likelihoods. Only a row whose arm differs from the previous row's counts, so the decline of the one arm that
is being pulled is not taken for a season. The estimate is exactly 0 until a constant level has been ruled out.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.compiling import borrowing, inlined
from cbandit.core.state import Shape

CURRENT = 0
"""The entry of `Season.levels` that estimates the season now."""
FLOOR = 1
"""The entry for the lowest level known to be shared. A fall below it may be a change in the best arms alone."""

_RATES = np.array([0.0, 0.004, 0.015, 0.06, 0.2, 0.7])  # the first stands for no season
_ERROR_LIMIT = (
    3.0  # errors are clipped to this many standard deviations, so that an outlier moves no average far
)
# How far a rate's log likelihood may fall behind the best. Without a limit, a long calm would hide the next change.
_MOST_DEFICIT = 9.0
_PROOF = 2.0  # the deficit of the rate 0 at which there is taken to be a season
_FLOOR_MEMORY = 10_000  # in about this many rows, the floor rises to a season that stays above it
_FADING = 0.995  # what is left of the season after a round that shows nothing of it


class Season(NamedTuple):
    """The moving averages of a model's errors, in the rewards' units, and what has been concluded from them."""

    averages: Annotated[Floats, Shape(len(_RATES))]
    deficits: Annotated[Floats, Shape(len(_RATES))]  # how far each rate's log likelihood is behind the best
    levels: Annotated[Floats, Shape(2)]  # CURRENT and FLOOR
    last_arm: Annotated[Ints, Shape(1)]


def new_season() -> Season:
    return Season(np.zeros(len(_RATES)), np.where(_RATES, _MOST_DEFICIT, 0), np.zeros(2), np.array([-1]))


def accept_fall(season: Season, fall: float) -> None:
    """Record that all arms' rewards have been shown to lie this far below the current estimate."""
    level = season.levels[CURRENT] - fall
    season.averages[1:] = level
    season.deficits[:] = np.where(_RATES, 0, _MOST_DEFICIT)
    season.levels[:] = level, min(season.levels[FLOOR], level)


@inlined
def fade_season(season: Season) -> None:
    """Move the season towards 0 after a round that showed nothing of it, so that a bad one is not believed for ever."""
    season.levels[CURRENT] *= _FADING
    for j in range(len(_RATES)):
        season.averages[j] *= _FADING


@borrowing
def add_to_season(season: Season, arm: int, error: float, sd: float) -> None:
    """Update the season with a reward less its prediction, where that leaves the season out. `sd` is the noise's."""
    averages, deficits, levels, last_arm = season
    if arm == last_arm[0]:
        return
    last_arm[0] = arm
    error = min(max(error, levels[CURRENT] - _ERROR_LIMIT * sd), levels[CURRENT] + _ERROR_LIMIT * sd)
    least = math.inf
    for j in range(len(_RATES)):
        miss = error - averages[j]
        deficits[j] += (miss / sd) * (miss / sd) / 2
        averages[j] += _RATES[j] * miss
        least = min(least, deficits[j])
    total = 0.0
    weights = 0.0
    for j in range(len(_RATES)):
        deficits[j] = min(deficits[j] - least, _MOST_DEFICIT)
        weight = math.exp(-deficits[j])
        total += weight * averages[j]
        weights += weight
    levels[CURRENT] = total / weights if deficits[0] > _PROOF else 0.0
    levels[FLOOR] += max(levels[CURRENT] - levels[FLOOR], 0.0) / _FLOOR_MEMORY
