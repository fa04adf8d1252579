"""Checks the propensities that the user states against the actions that the log shows."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtri

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.errors import InputError, suggest
from cbandit.core.wording import listing
from cbandit.tables.arms import ArmNames
from cbandit.tables.outcomes import refuse_impossible

_ALPHA = 1e-3
"""The significance level of each test, as is usual in tests for a sample ratio mismatch."""
_CRITICAL_Z = float(-ndtri(_ALPHA / 4))
"""The critical z-score for two two-sided tests that share that level."""
# An arm is a stray if it has under this many rows, and also under this fraction of an equal share.
_STRAY_ROWS = 30
_STRAY_SHARE = 0.05
_LEAST_EXPECTED_ROWS = 20
"""An item can be a stray only if uniform choice would have given it this many rows. Below that, it may be chance."""
FITS_BADLY = (
    "It was used as given, so the estimates may be biased. Check it, or leave out --propensity to have the "
    "propensities estimated."
)
"""Ends the caveat on propensities that the actions refute, but that are used for want of better ones."""


class CheckedPropensities(NamedTuple):
    """The propensities to use after checking them, and what to tell the user about them."""

    propensities: Floats | None  # (n,), or None if they must be estimated
    caveats: tuple[str, ...] = ()


def tried_arms(sizes: Floats) -> Bools:
    """Mark all arms but the strays, such as a tester's: arms with few rows, and far fewer than the others have."""
    return sizes >= min(_STRAY_ROWS, _STRAY_SHARE * sizes.mean())


def tried_items(sizes: Floats, expected: Floats) -> Bools:
    """Mark all items but the strays, which got far fewer rows than the `expected` number under uniform choice.

    An item that was seldom offered always counts as tried. Whether it was taken says little, and going by that would
    leak the logged action.
    """
    return (expected < _LEAST_EXPECTED_ROWS) | (sizes >= np.minimum(_STRAY_ROWS, _STRAY_SHARE * expected))


def equal_among_offered(propensity: float, n_offered: Ints, rows: pd.Index) -> Floats:
    """Return the propensities, (n,), when one number is stated for every arm on offer.

    Every row must then offer about 1 / propensity arms. `rows` holds the row numbers, for the error.
    """
    wrong = np.abs(propensity * n_offered - 1) > 0.1
    if wrong.any():
        raise InputError(
            f"environment.propensity: one number is the probability of every arm on offer, and row {rows[wrong][0]} "
            f"offers {n_offered[wrong][0]:,}, so it cannot be {propensity:g}. Name a column, or leave the propensity "
            "out to have it estimated."
        )
    return np.asarray(1 / n_offered)


def check_offered(
    name: str, propensities: Floats, actions: Ints, draws: Floats, offers: Floats
) -> CheckedPropensities:
    """Check the propensities of a log whose rows offer different arms. They are used even if they do not fit.

    `offers` holds, for each arm, the total draws of the rows that offered it.
    """
    if _weights_add_up(propensities, actions, draws, np.unique(actions), offers):
        return CheckedPropensities(propensities)
    caveat = f"The actions do not fit {name}, beyond chance. {FITS_BADLY}"
    return CheckedPropensities(propensities, (caveat,))


def equal_probabilities(propensity: float, arms: tuple[str, ...], sizes: Floats) -> Floats:
    """Return each arm's probability, (K,), when one number is stated for all. Refuse a number that is far from 1/K."""
    n_common = max(2, int(np.sum(sizes >= _STRAY_SHARE * sizes.mean())))
    # A short log may lack a few of many arms, so the tolerance is wider below 1/K than above it.
    if not any(0.85 <= propensity * count < 1.1 for count in range(n_common, len(arms) + 1)):
        shares = np.round(sizes / sizes.sum(), 2 + (len(arms) > 10))
        example = listing((f"{arm}: {share:g}" for arm, share in zip(arms, shares, strict=True)), 4)
        raise InputError(
            f"environment.propensity: one number is the probability of every arm, and {propensity:g} is far from "
            f"1/{n_common}. For an unequal split give each arm's probability, as in "
            f"--set 'environment.propensity={{{example}}}'. Or name a column, or leave the propensity out to have "
            "it estimated."
        )
    return np.full(len(arms), propensity)


def probabilities_by_arm(stated: Mapping[str, float], arms: tuple[str, ...], sizes: Floats) -> Floats:
    """Return each arm's probability, (K,), from a mapping by name.

    A stray arm need not be listed, and then gets its share of the rows. A listed arm need not occur in the log.
    """
    tried = tried_arms(sizes)
    probabilities = np.where(tried, np.nan, sizes / sizes.sum())
    for name, probability in stated.items():
        if (place := ArmNames(arms).search(name)) is not None:
            probabilities[place] = probability
    if np.isnan(probabilities).any():
        arm = arms[np.isnan(probabilities).argmax()]
        raise InputError(
            f"environment.propensity: the log shows the arm {arm!r}, which has no probability. {suggest(arm, stated)}"
        )
    return probabilities


def check_counts(
    probabilities: Floats, actions: Ints, arms: tuple[str, ...], draws: Floats, sizes: Floats
) -> CheckedPropensities:
    """Test the arms' counts against their planned probabilities, (K,), with Pearson's χ².

    Probabilities that the counts refute would give wrong weights, so the propensities are then left to be estimated.
    """
    common = (sizes >= _STRAY_SHARE * sizes.mean()) | (probabilities < _STRAY_SHARE / len(arms))
    common &= tried_arms(sizes)
    seen = np.bincount(actions, draws)[common]
    planned = probabilities[common] / probabilities[common].sum()
    statistic = np.sum((seen - seen.sum() * planned) ** 2 / (seen.sum() * planned))
    if common.sum() < 2 or chdtrc(common.sum() - 1, statistic) > _ALPHA:
        return CheckedPropensities(probabilities[actions])
    worst = np.abs(seen / seen.sum() - planned).argmax()
    return CheckedPropensities(
        None,
        (
            f"The counts do not fit the design: {arms[np.flatnonzero(common)[worst]]!r} has "
            f"{seen[worst] / seen.sum():.1%} where {planned[worst]:.1%} was planned, which is beyond chance. So "
            "the propensities were estimated from the log. If rows were lost in a way that depends on the reward, "
            "the estimates are biased: look for the cause.",
        ),
    )


def check_column(
    column: pd.Series, values: Floats, actions: Ints, arms: tuple[str, ...], draws: Floats, sizes: Floats
) -> CheckedPropensities:
    """Check a column of propensities against the actions.

    It is read as the probability of each row's own action. With two arms there is a second reading, as the
    probability of the same arm in every row, which is used if the actions fit it and refute the first. A column with
    one value for each arm goes to `check_counts`. Any other is used even if it does not fit, with a caveat.
    """
    tried = np.flatnonzero(tried_arms(sizes))
    fits = _weights_add_up(values, actions, draws, tried)
    if len(tried) == 2:
        rows = np.isin(actions, tried)

        def misfit(propensities: Floats) -> float:
            return _misfit(propensities[rows], actions[rows] == tried[1], draws[rows])

        fits = misfit(values) < _CRITICAL_Z
        readings = {arms[arm]: np.where((actions == arm) | ~rows, values, 1 - values) for arm in tried}
        arm = min(readings, key=lambda name: misfit(readings[name]))
        if not fits and misfit(readings[arm]) < _CRITICAL_Z:
            caveat = (
                f"{column.name!r} was read as the chance of {arm!r} in every row. The actions fit that, and refute "
                "its being the probability of each row's own action."
            )
            return CheckedPropensities(refuse_impossible(column, readings[arm]), (caveat,))
    refuse_impossible(column, values)
    by_arm = pd.Series(values).groupby(actions)
    if (by_arm.min() == by_arm.max()).all() and (values < 1).all():
        return check_counts(np.asarray(by_arm.min()), actions, arms, draws, sizes)
    if fits:
        return CheckedPropensities(values)
    either = "either as the probability of each row's own action or as the chance of one arm"
    caveat = f"The actions do not fit {column.name!r}, {either if len(tried) == 2 else 'beyond chance'}. {FITS_BADLY}"
    return CheckedPropensities(values, (caveat,))


def _misfit(propensities: Floats, second: Bools, draws: Floats) -> float:
    """Return a z-score for how badly the propensities of two arms fit the actions. `second` marks one arm's rows.

    Each propensity implies the probability π of the second arm. The result is the larger absolute z-score of Σ g
    (second - π), for g = 1 and for g = π - ½. Each term has mean 0 given the rows before it, so the test holds even
    if the logging policy learns.
    """
    if (propensities == 0).any():
        return np.inf
    π = np.where(second, propensities, 1 - propensities)
    # Adding max g² to the variance keeps a single unlikely row, among near certainties, from refuting anything.
    return max(
        float(abs(draws @ (g * (second - π))) / np.sqrt(draws @ (g**2 * π * (1 - π)) + np.max(g**2) + 1e-12))
        for g in (np.ones(len(π)), π - 0.5)
    )


def _weights_add_up(
    propensities: Floats, actions: Ints, draws: Floats, arms: Ints, offers: Floats | None = None
) -> bool:
    """Return False if the weights 1/p of any of `arms` add up to significantly more than the rows that offered it.

    The test is one-sided, because a smaller sum may only mean that the arm was unsupported in some rows.
    """
    weights = 1 / np.maximum(propensities, 1e-30)
    totals = np.bincount(actions, draws * weights)
    excess = totals - (draws.sum() if offers is None else offers[: len(totals)])
    spread = np.sqrt(np.bincount(actions, draws * weights * (weights - 1)))
    return bool((excess <= -ndtri(_ALPHA / len(arms)) * spread + 1e-9 * draws.sum())[arms].all())
