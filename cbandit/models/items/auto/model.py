"""The model. It takes rewards in small batches, and refits its experts as they grow."""

from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints, Singles
from cbandit.core.offers import NO_ARM, Logged, Offers
from cbandit.core.prediction import Needs, Prediction
from cbandit.core.state import Shape, Sizes, Within, require
from cbandit.learn.change import ALARM, EVIDENCE, ROWS, add_errors
from cbandit.learn.forest import Forest, Growth, fit_forest
from cbandit.learn.mixture import Mixture, leading_weights, reweigh
from cbandit.learn.nystrom import group_averages
from cbandit.learn.regression import RegressionTask
from cbandit.learn.scaling import Scaler
from cbandit.models.base import Setup
from cbandit.models.items.auto import directions
from cbandit.models.items.auto.bases import Points
from cbandit.models.items.auto.batches import Batched
from cbandit.models.items.auto.regression import Opinion, Regression, Sample, fitted, opinion, sd_of, updated
from cbandit.models.items.keys import flagged_keys, keys_of, with_flags
from cbandit.models.items.shared import sample_offers

WINDOW = 1 << 16  # the latest rewards that a refit uses
_GROWTH, _FEWEST = 0.25, 4  # by how much, and by how many at least, rewards grow between refits
_FADING = 0.8  # the share of the experts' record that survives a refit
_RECORD_PRIOR = np.array(
    [1.0, 5.0, 5.0]
)  # squared errors that each expert starts with, in units of the noise
_CAUTION = 0.2
_OPTIMISM = 0.6
_FOREST_SPREAD = 0.5  # the share of its trees' disagreement that counts as the forest's standard deviation
_SAMPLED_ROUNDS = 96
_LEAST_SHARE = 0.1  # of each regression in the gradients, so that one that is behind can still point the way
_SLANTS = 3
_TREES = 24
_GROWTH_OF_TREES = Growth(share=0.7, most_rows=WINDOW, most_leaves=2048, shrink=2.0, tries=8)
_OPTIONS_AT_ONCE = 512
_CHOSEN, _RIVAL = range(2)
_PLAIN, _ADAPTED, _FOREST = range(3)


class History(NamedTuple):
    """The latest rounds, scaled, then room for those that arrive before the next refit."""

    contexts: Annotated[Singles, Shape("room", "d")]
    options: Annotated[Singles, Shape("room", 2, "m")]  # the chosen one, and any one of those offered
    average: Annotated[Singles, Shape("room", "m")]
    keys: Annotated[Ints, Shape("room")]
    rewards: Annotated[Floats, Shape("room")]
    weights: Annotated[Floats, Shape("room")]  # each row's `Logged.importance`

    def points(self, rows: slice | Ints, which: int | Ints = _CHOSEN) -> Points:
        return Points(self.contexts[rows], self.options[rows, which][:, None], self.average[rows])


def _with_slants(z: Singles, slants: Singles) -> Singles:
    return np.hstack([z, z @ slants])


class Experts(NamedTuple):
    """They see rewards less `origin` and over `unit`."""

    plain: Annotated[Regression, Sizes()]
    adapted: Annotated[Regression, Sizes()]
    slants: Annotated[Singles, Shape("d + m", "slants")]  # directions that the trees may split on too
    forest: Annotated[
        Forest, Sizes(d="d + m + slants", K=1)
    ]  # of what the adapted regression leaves to the option's features
    origin: float
    unit: float

    def ask(
        self, points: Points, keys: Ints, wanted: Bools, sd: bool
    ) -> tuple[Floats, Floats, list[Opinion]]:
        """Each wanted expert's means and standard deviations, and the regressions' opinions behind them."""
        (means, sds), opinions = np.zeros((2, len(wanted), len(keys))), []
        for place, own in ((_PLAIN, self.plain), (_ADAPTED, self.adapted)):
            if wanted[place] or (place == _ADAPTED and wanted[_FOREST]):
                opinions.append(held := opinion(own, points, keys))
                means[place], sds[place] = own.link(held.predictor), sd_of(own, held) if sd else 0
        if wanted[_FOREST]:
            votes = self.forest.votes(_with_slants(points.paired(), self.slants))
            means[_FOREST] = self.adapted.link(opinions[-1].shared) + votes.mean(axis=0)
            sds[_FOREST] = np.hypot(sds[_ADAPTED], _FOREST_SPREAD * votes.std(axis=0)) if sd else 0
        return means, sds, opinions


@dataclass
class ItemAutoState:
    seed: int
    context_scaler: Scaler
    option_scaler: Annotated[Scaler, Sizes(d="m")]
    flagged: Annotated[Ints, Shape("flags")]
    history: History
    mixture: Mixture
    change: Annotated[Floats, Shape(2)]  # the detector of learn/change.py
    size: Annotated[int, Within(0, "room")] = 0  # the rows of the history in use
    learned: Annotated[int, Within(0)] = 0  # those that the experts have been shown
    experts: Experts | None = None


def item_auto_memory(d: int, m: int, rewards: int) -> float:
    squared = min(m, directions.MOST_SQUARED)
    p = d + 2 * m + min(d * m, directions.MOST_CROSSED) + squared**2 // 2 + directions.CENTRES
    return 4.0 * (min(rewards, WINDOW) + 4096) * (3 * p + 4 * d + 8 * m) + 8.0 * 10 * p * p


class ItemAutoModel(Batched):
    state: ItemAutoState

    def __init__(self, setup: Setup, rng: np.random.Generator) -> None:
        super().__init__(setup.catalogue)
        self._watches_for_change = True
        sample, flagged = sample_offers(setup), flagged_keys(setup.catalogue)
        scalers = Scaler.fit(setup.sample), Scaler.fit(with_flags(sample, flagged)[:, 0])
        self._start(int(rng.integers(2**62)), *scalers, flagged)

    def _start(self, seed: int, context_scaler: Scaler, option_scaler: Scaler, flagged: Ints) -> None:
        d, m = len(context_scaler.centre), len(option_scaler.centre)
        contexts, options, average = (np.zeros((_FEWEST, *shape), np.float32) for shape in ([d], [2, m], [m]))
        history = History(contexts, options, average, np.zeros(_FEWEST, np.int64), *np.zeros((2, _FEWEST)))
        weights = 1 / _RECORD_PRIOR / (1 / _RECORD_PRIOR).sum()
        mixture = Mixture(weights, np.zeros((len(weights),) * 2), _RECORD_PRIOR.copy(), _CAUTION)
        self.sizes |= {"d": d, "m": m, "flags": len(flagged), "experts": len(weights)}
        self.state = ItemAutoState(
            seed, context_scaler, option_scaler, flagged, history, mixture, np.zeros(2)
        )

    def _points(self, offers: Offers) -> Points:
        state, options = self.state, with_flags(offers, self.state.flagged)
        average = np.hstack([offers.mean_option, np.zeros((len(offers), len(state.flagged)))])
        scaled = state.option_scaler(np.concatenate([options, average[:, None]], axis=1))
        return Points(state.context_scaler(offers.contexts), scaled[:, :-1], scaled[:, -1])

    @property
    def until_batch_ends(self) -> int:
        state = self.state
        return min(state.learned + self.batch_size(state.learned), len(state.history.keys)) - state.size

    def fit(self, logged: Logged) -> None:
        """As if the rows came one by one, which learns the directions and scores the experts on unseen rows."""
        state = self.state
        self._start(state.seed, state.context_scaler, state.option_scaler, state.flagged)
        if not len(logged := logged[logged.weights > 0][-WINDOW:]):
            return
        self._watches_for_change = False  # a log's rows need not be in the order of time
        self.update(replace(logged, importance=logged.weights / logged.weights.mean()))
        self.learn_batch()
        self._watches_for_change = True

    def hold(self, logged: Logged) -> None:
        state, points, rows = self.state, self._points(logged.offers), np.arange(len(logged))
        slots = np.column_stack([logged.slots, (state.size + rows) % logged.offers.counts])
        history, new = state.history, state.size + rows
        history.contexts[new], history.average[new] = points.contexts, points.average
        history.options[new], history.rewards[new] = points.options[rows[:, None], slots], logged.rewards
        history.keys[new] = keys_of(logged.offers.catalogue)[logged.arms]
        history.weights[new] = logged.weights
        state.size += len(logged)

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        experts, shape = self.state.experts, offers.arms.shape
        if experts is None:
            return Prediction(np.zeros(shape), np.ones(shape))
        weights = leading_weights(self.state.mixture)
        mean, sd = np.zeros((2, *shape))
        step = max(_OPTIONS_AT_ONCE // offers.width, 1)
        for start in range(0, len(offers), step):
            part = offers[rows := slice(start, start + step)]
            keys = keys_of(offers.catalogue)[part.arms].ravel()
            means, sds, _ = experts.ask(self._points(part), keys, weights > 0, needs.sd)
            mean[rows], sd[rows] = (weights @ [means, sds]).reshape(2, len(part), -1)
        filled, unit = offers.arms != NO_ARM, experts.unit
        return Prediction((experts.origin + unit * mean) * filled, _OPTIMISM * unit * sd * filled)

    def learn_batch(self) -> None:
        state = self.state
        rows = slice(state.learned, state.size)
        state.learned = state.size
        if state.experts and rows.start < rows.stop:
            state.experts = self._updated(state.experts, rows)
        if state.change[EVIDENCE] > ALARM:
            self._start_again()
        elif state.size == len(state.history.keys):
            self._refit()

    def _updated(self, experts: Experts, rows: slice) -> Experts:
        """Score the experts on these rows of the history, and then show the rows to the regressions."""
        state, history = self.state, self.state.history
        keys, weights = history.keys[rows], history.weights[rows]
        means, sds, opinions = experts.ask(history.points(rows), keys, np.ones(3, bool), sd=True)
        rewards = (history.rewards[rows] - experts.origin) / experts.unit
        expected = state.mixture.weights @ means
        uncertainty = sds[:_FOREST].max(axis=0)
        if self._watches_for_change:
            noise = state.mixture.prior[_PLAIN] / _RECORD_PRIOR[_PLAIN]
            add_errors(state.change, (rewards - expected) / np.sqrt(noise + uncertainty**2))
        if reach := min(experts.plain.reach, experts.adapted.reach):
            reaches = reach + 2 * uncertainty
            rewards = expected + (rewards - expected).clip(-reaches, reaches)
        for errors in np.ascontiguousarray(((rewards - means) * np.sqrt(weights)).T):
            reweigh(state.mixture, errors)
        return experts._replace(
            plain=updated(experts.plain, opinions[_PLAIN], keys, rewards, weights),
            adapted=updated(experts.adapted, opinions[_ADAPTED], keys, rewards, weights),
        )

    def _start_again(self) -> None:
        """The world has changed: keep only the rows since rewards began to fall short."""
        old = self.state
        rows = slice(max(old.size - int(old.change[ROWS]), 0), old.size)
        self._start(old.seed, old.context_scaler, old.option_scaler, old.flagged)
        self.state.history = History._make(column[rows] for column in old.history)
        self.state.size = rows.stop - rows.start
        self._refit()

    def _refit(self) -> None:
        state, old, n = self.state, self.state.experts, min(self.state.size, WINDOW)
        history = History._make(column[-n:] for column in state.history)
        rng = np.random.default_rng([state.seed, state.size])
        low, high = float(history.rewards.min()), float(history.rewards.max())
        two_valued = low < high and bool(np.isin(history.rewards, (low, high)).all())
        if two_valued or low == high:  # while all rewards are equal they have no scale
            origin, unit = low, high - low or max(abs(low), 1.0)
        else:
            origin, unit = float(history.rewards.mean()), float(history.rewards.std())
        rewards, rows = (history.rewards - origin) / unit, history.points(slice(None))
        sampled = rng.permutation(n)[:_SAMPLED_ROUNDS]
        offered = history.points(np.tile(sampled, 2), np.repeat([_CHOSEN, _RIVAL], len(sampled)))

        shares = state.mixture.weights + _LEAST_SHARE
        slopes = directions.gradients([old.plain, old.adapted] if old else [], shares, offered, rng)
        bases = directions.new_bases(slopes, rows, rewards - rewards.mean(), offered, rng)
        sample = Sample(rows, history.keys, rewards, history.weights, two_valued, offered)
        plain, _ = fitted(bases[0], sample, old.plain if old else None)
        adapted, left = fitted(bases[1], sample, old.adapted if old else None)
        slants = bases[1].joint[:, :_SLANTS].copy()
        residuals = RegressionTask.plain(_with_slants(rows.paired(), slants), left, history.weights)
        forest = fit_forest(residuals, rng, _TREES, _GROWTH_OF_TREES).fitted

        state.mixture.products[:] *= _FADING * (old.unit / unit) ** 2 if old else 0
        state.mixture.prior[:] = _RECORD_PRIOR * (rewards.var() if two_valued else plain.noise)
        state.experts, state.size, state.learned = Experts(plain, adapted, slants, forest, origin, unit), n, n
        room = max(int(_GROWTH * n), _FEWEST)
        state.history = History._make(np.pad(c, [(0, room), (0, 0), (0, 0)][: c.ndim]) for c in history)

    def adopt(self, state: ItemAutoState) -> None:
        require(0 <= state.size - state.learned < self.batch_size(state.learned))
        self.state = state

    def training_rows(self) -> Floats:
        return self.state.context_scaler.inverse(self.state.history.contexts[: self.state.size])

    def freeze(self) -> None:
        old = self.state
        self._start(old.seed, old.context_scaler, old.option_scaler, old.flagged)
        self.state.mixture = old.mixture
        if experts := old.experts:
            rows = old.history.points(slice(old.size))
            averages = group_averages(rows.paired())
            # The policy also scores options that it would not have chosen.
            both = np.vstack([rows.paired(), old.history.points(slice(old.size), _RIVAL).paired()])
            plain, adapted = (own.without_rows(averages, both) for own in (experts.plain, experts.adapted))
            self.state.experts = experts._replace(plain=plain, adapted=adapted)
