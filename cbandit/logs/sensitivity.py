"""Finds a column on which the comparison of the two leading arms rests, and gives the answer without it too.

A column that differs between the arms is either a confounder, which must be adjusted for, or a consequence of the
action, which must not be. Without stated propensities no log can tell which. Least squares finds the columns whose
removal moves the comparison most, and only then are the nuisance models fitted again without them.
"""

from dataclasses import replace

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.policy_names import ALWAYS
from cbandit.learn.nuisance.extremes import standardised
from cbandit.logs.breakdown import gain
from cbandit.logs.corrections import standing
from cbandit.logs.estimators import LEAST_ROWS
from cbandit.logs.reading.balance import column_blocks, feature_blocks, steps
from cbandit.logs.records import Sensitivity
from cbandit.logs.splitting import Split, split_log
from cbandit.logs.support import Support

_UNBALANCED = 0.02
"""Only a column whose test of balance has a p-value below this is a suspect."""
_MOST_SUSPECTS = 12
_MOST_COLUMNS = 3  # that are removed together
_MOST_ROWS = 20_000  # for least squares
_GIVEAWAY = 0.85
"""A column all but gives the action away if it explains this share of the variance of getting some arm."""
_FINE_CUTS = tuple(np.arange(1, 20) / 20)


def find_sensitivity(split: Split) -> Sensitivity | None:
    """Return the columns that decide between the two leading arms or all but give the action away, if any do."""
    log = split.log
    suspects = [
        name
        for name in sorted(log.imbalances, key=lambda name: -log.imbalances[name].strength)
        if log.imbalances[name].p_value < _UNBALANCED and name not in log.confounders.columns
    ][:_MOST_SUSPECTS]
    pair = _leading_arms(split) if suspects and split.layout is None else None
    if pair is None:
        return None
    regression = _Regression(split, suspects, pair)
    adjusted = _gain(split, pair)
    giveaways = (
        [name for name in suspects if regression.gives_action_away(name)] if log.propensities is None else []
    )
    columns = giveaways or regression.deciding_columns(adjusted)
    if not columns:
        return None
    without = _gain(_without(split, columns), pair)
    if not giveaways and standing(adjusted) == standing(without):
        return None
    return {
        "columns": columns,
        "gives_away": bool(giveaways),
        "arms": [ALWAYS + log.arms[arm] for arm in pair],
        "adjusted": adjusted,
        "without": without,
    }


def _leading_arms(split: Split) -> tuple[int, int] | None:
    """Return the arm that leads after adjustment, and its rival: the arm with the best plain mean among the rest."""
    evaluator = split.evaluator
    sample = split.sample
    n_arms = len(split.log.arms)
    sizes = np.bincount(evaluator.actions, sample.counts, n_arms)
    arms = np.flatnonzero(sizes >= LEAST_ROWS).tolist()
    if len(arms) < 2:
        return None
    totals = np.bincount(evaluator.actions, sample.counts * sample.rewards, n_arms)
    residuals = sample.rewards - evaluator.expected[np.arange(len(sample.rewards)), evaluator.actions]
    values = sample.counts @ evaluator.expected
    values += np.bincount(evaluator.actions, sample.counts * residuals / evaluator.propensities, n_arms)
    leader = max(arms, key=lambda arm: values[arm])
    return leader, max((arm for arm in arms if arm != leader), key=lambda arm: totals[arm] / sizes[arm])


def _gain(split: Split, pair: tuple[int, int]) -> list[float]:
    """Return the first arm's gain over the second and its interval, which are NaN if the overlap is too poor."""
    first, second = np.eye(len(split.log.arms))[list(pair)]
    return list(gain(split.evaluator, first, second).values())


def _without(split: Split, columns: list[str]) -> Split:
    """Split the log again, into the same folds, as if it lacked these columns."""
    log = split.log
    kept = np.ones(log.contexts.shape[1], bool)
    for name in columns:
        kept[feature_blocks(log.encoder)[name]] = False
    encoder = replace(
        log.encoder, parts=tuple(part for part in log.encoder.parts if part.column not in columns)
    )
    log = replace(log, encoder=encoder, contexts=log.contexts[:, kept])
    return split_log(
        log, Support.anywhere(log.tried, int(kept.sum())), int(split.folds.max()) + 1, split.streams
    )


class _Regression:
    """Least-squares fits of the reward on the arms and on some of the suspect columns, on a sample of the rows."""

    def __init__(self, split: Split, suspects: list[str], pair: tuple[int, int]) -> None:
        log = split.log
        rows = np.arange(0, len(log.actions), len(log.actions) // _MOST_ROWS + 1)
        self._roots = np.ones((len(rows), 1)) if log.counts is None else np.sqrt(log.counts[rows, None])
        self._arms = np.eye(len(log.arms))[log.actions[rows]]
        self._tried = log.tried
        self._rewards = log.rewards[rows, None]
        self._pair = pair
        blocks = column_blocks(log.encoder, log.contexts[rows])
        self._blocks = {name: block for name, block, _ in blocks if name in suspects}

    def gives_action_away(self, name: str) -> bool:
        block = self._blocks[name]
        arms = self._arms[:, self._tried] * self._roots

        def errors(*features: Floats) -> Floats:
            x = np.column_stack([np.ones(len(block)), *features]) * self._roots
            return np.asarray(np.square(arms - x @ np.linalg.lstsq(x, arms)[0]).sum(axis=0))

        return bool(
            (errors(standardised(block), steps(block, _FINE_CUTS)) < (1 - _GIVEAWAY) * errors()).any()
        )

    def deciding_columns(self, adjusted: list[float]) -> list[str]:
        """Return the fewest columns whose removal seems to change the standing of the `adjusted` gain, or none."""
        if np.isnan(adjusted[0]):
            return []
        features = {
            name: np.hstack([standardised(block), steps(block)]) for name, block in self._blocks.items()
        }
        full, full_error = self._contrast(list(features.values()))
        margin = (adjusted[2] - adjusted[1]) / 2
        removed: list[str] = []
        while features and len(removed) < _MOST_COLUMNS:
            fits = {
                name: self._contrast([f for other, f in features.items() if other != name])
                for name in features
            }
            name = max(fits, key=lambda name: abs(fits[name][0] - full))
            removed.append(name)
            del features[name]
            shift = fits[name][0] - full
            value = adjusted[0] + shift
            new_margin = margin * fits[name][1] / (full_error or 1.0)
            is_material = (
                abs(shift) > new_margin / 2
            )  # a shift of under a standard error only tips a close call
            if is_material and standing([value, value - new_margin, value + new_margin]) != standing(
                adjusted
            ):
                return removed
        return []

    def _contrast(self, features: list[Floats]) -> tuple[float, float]:
        """Return the difference between the pair's coefficients, and a number in proportion to its standard error."""
        x = np.hstack([self._arms, *features]) * self._roots
        y = (self._rewards * self._roots)[:, 0]
        inverse = np.linalg.pinv(x.T @ x, rcond=1e-10, hermitian=True)
        slopes = inverse @ (x.T @ y)
        first, second = self._pair
        variance = inverse[first, first] + inverse[second, second] - 2 * inverse[first, second]
        return float(slopes[first] - slopes[second]), float(
            np.sqrt(max(variance, 0)) * np.std(y - x @ slopes)
        )
