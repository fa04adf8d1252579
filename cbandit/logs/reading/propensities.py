"""The propensities that the user states, held against the actions that the log shows."""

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

_LEVEL = 1e-3  # of each test, as is usual for a mismatch of the sample's ratio
_REFUTED = float(-ndtri(_LEVEL / 4))  # two two-sided tests
_STRAY_ROWS = 30
_STRAY_SHARE = 0.05  # of an equal share
_TELLING = 20  # the expected rows from which an item's absence is no accident


class CheckedPropensities(NamedTuple):
    propensities: Floats | None  # (n,), or None if they must be estimated
    caveats: tuple[str, ...] = ()


def tried_arms(sizes: Floats) -> Bools:
    """All but the strays, such as a tester's rows: arms with few rows, and far fewer than the others have."""
    return sizes >= min(_STRAY_ROWS, _STRAY_SHARE * sizes.mean())


def tried_items(sizes: Floats, expected: Floats) -> Bools:
    """Those that got some of what uniform choice would have given them.

    Being taken says little of an item that was seldom offered, and to go by it would leak the logged action.
    """
    return (expected < _TELLING) | (sizes >= np.minimum(_STRAY_ROWS, _STRAY_SHARE * expected))


def equal_among_offered(propensity: float, n_offered: Ints, rows: pd.Index) -> Floats:
    """(n,). One number is every option's probability, so every row must offer about 1 / that many."""
    if (odd := np.abs(propensity * n_offered - 1) > 0.1).any():
        raise InputError(
            f"environment.propensity: one number is the probability of every arm on offer, and row {rows[odd][0]} "
            f"offers {n_offered[odd][0]:,}, so it cannot be {propensity:g}. Name a column, or leave the propensity "
            "out to have it estimated."
        )
    return np.asarray(1 / n_offered)


def check_offered(
    name: str, propensities: Floats, actions: Ints, draws: Floats, offers: Floats
) -> CheckedPropensities:
    """Where rows offer different arms. `offers` has the draws in which each arm was on offer."""
    if _weights_add_up(propensities, actions, draws, np.unique(actions), offers):
        return CheckedPropensities(propensities)
    caveat = (
        f"The actions do not fit {name}, beyond chance. It was used as given, so the estimates may be biased. "
        "Check it, or leave it out to have the propensities estimated."
    )
    return CheckedPropensities(propensities, (caveat,))


def equal_chances(propensity: float, arms: tuple[str, ...], sizes: Floats) -> Floats:
    """(K,). One number is every arm's probability, so it must be about 1/K."""
    common = max(2, int(np.sum(sizes >= _STRAY_SHARE * sizes.mean())))
    # A short log may lack a few of many arms, so there is more room below.
    if not any(0.85 <= propensity * count < 1.1 for count in range(common, len(arms) + 1)):
        shares = np.round(sizes / sizes.sum(), 2 + (len(arms) > 10))
        example = listing((f"{arm}: {share:g}" for arm, share in zip(arms, shares, strict=True)), 4)
        raise InputError(
            f"environment.propensity: one number is the probability of every arm, and {propensity:g} is far from "
            f"1/{common}. For an unequal split give each arm's probability, as in "
            f"--set 'environment.propensity={{{example}}}'. Or name a column, or leave the propensity out to have "
            "it estimated."
        )
    return np.full(len(arms), propensity)


def chances_by_arm(stated: Mapping[str, float], arms: tuple[str, ...], sizes: Floats) -> Floats:
    """(K,). A stray arm need not be listed, and a listed one need not have been drawn."""
    tried = tried_arms(sizes)
    chances = np.where(tried, np.nan, sizes / sizes.sum())
    for name, chance in stated.items():
        if (place := ArmNames(arms).search(name)) is not None:
            chances[place] = chance
    if np.isnan(chances).any():
        arm = arms[np.isnan(chances).argmax()]
        raise InputError(
            f"environment.propensity: the log shows the arm {arm!r}, which has no probability. {suggest(arm, stated)}"
        )
    return chances


def check_counts(
    chances: Floats, actions: Ints, arms: tuple[str, ...], draws: Floats, sizes: Floats
) -> CheckedPropensities:
    """Pearson's test of the arms' counts. A design that they refute would give wrong weights, so it is set aside."""
    common = (sizes >= _STRAY_SHARE * sizes.mean()) | (chances < _STRAY_SHARE / len(arms))
    common &= tried_arms(sizes)
    seen, planned = np.bincount(actions, draws)[common], chances[common] / chances[common].sum()
    statistic = np.sum((seen - seen.sum() * planned) ** 2 / (seen.sum() * planned))
    if common.sum() < 2 or chdtrc(common.sum() - 1, statistic) > _LEVEL:
        return CheckedPropensities(chances[actions])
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
    """As documented, unless the actions refute that and fit the chance of one of two arms in every row."""
    pair = np.flatnonzero(tried_arms(sizes))
    fits = _weights_add_up(values, actions, draws, pair)
    if len(pair) == 2:
        rows = np.isin(actions, pair)

        def misfit(propensities: Floats) -> float:
            return _misfit(propensities[rows], actions[rows] == pair[1], draws[rows])

        fits = misfit(values) < _REFUTED
        readings = {arms[arm]: np.where((actions == arm) | ~rows, values, 1 - values) for arm in pair}
        arm = min(readings, key=lambda name: misfit(readings[name]))
        if not fits and misfit(readings[arm]) < _REFUTED:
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
    caveat = (
        f"The actions do not fit {column.name!r}, {either if len(pair) == 2 else 'beyond chance'}. It was used as "
        "given, so the estimates may be biased. Check it, or leave it out to have the propensities estimated."
    )
    return CheckedPropensities(values, (caveat,))


def _misfit(propensities: Floats, second: Bools, draws: Floats) -> float:
    """With two arms a propensity gives the chance π of the second. The larger normal score of Σ g (second - π),
    for g = 1 and g = π - ½. Each term has mean 0 given the rows before it, so the logger may learn."""
    if (propensities == 0).any():
        return np.inf
    π = np.where(second, propensities, 1 - propensities)
    # The 1 keeps a single unlikely row, among near certainties, from refuting anything.
    return max(
        float(abs(draws @ (g * (second - π))) / np.sqrt(draws @ (g**2 * π * (1 - π)) + np.max(g**2) + 1e-12))
        for g in (np.ones(len(π)), π - 0.5)
    )


def _weights_add_up(
    propensities: Floats, actions: Ints, draws: Floats, arms: Ints, offers: Floats | None = None
) -> bool:
    """No arm's weights 1/p surely add up to more than the rows. Less may only mean that it was not always open."""
    weights = 1 / np.maximum(propensities, 1e-30)
    totals = np.bincount(actions, draws * weights)
    excess = totals - (draws.sum() if offers is None else offers[: len(totals)])
    spread = np.sqrt(np.bincount(actions, draws * weights * (weights - 1)))
    return bool((excess <= -ndtri(_LEVEL / len(arms)) * spread + 1e-9 * draws.sum())[arms].all())
