"""Implements `auto` for items: three experts, stacked by how well each predicted rewards before learning them.

For a context x and an option a, the experts are:

- the plain regression, on linear terms and the products a ⊗ x and a ⊗ a;
- the adapted regression, on linear terms, and on quadratic terms and a kernel along the directions that matter most;
- a forest of extra trees, on what is left of the rewards once the context and the id have been accounted for.

The regressions learn each small batch of rewards. All three experts are refitted whenever the rewards have grown by a
quarter, and the model starts again if rewards keep falling short of its predictions. In shapes, d is the length of x,
and m is the length of a, including the one-hot features that a small catalogue's ids get.
"""

from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple, Self

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints, Singles
from cbandit.core.features import Layout
from cbandit.core.growth import Growth as PolicyGrowth
from cbandit.core.offers import NO_ARM, Logged, Offers
from cbandit.core.prediction import Needs, Prediction
from cbandit.core.state import Shape, Sizes, Within, require
from cbandit.learn.change import ALARM, EVIDENCE, ROWS, add_errors
from cbandit.learn.forest import Forest, Growth, fit_forest
from cbandit.learn.mixture import Mixture, leading_weights, reweigh
from cbandit.learn.nystrom import group_averages
from cbandit.learn.regression import RegressionTask
from cbandit.learn.scaling import Scaler
from cbandit.models.auto.model import fit_context_scaler
from cbandit.models.base import Setup
from cbandit.models.items.auto import directions
from cbandit.models.items.auto.bases import Points
from cbandit.models.items.auto.batches import Batched
from cbandit.models.items.auto.regression import (
    Estimates,
    Regression,
    Sample,
    estimate,
    fit_regression,
    kalman_update,
    posterior_sd,
)
from cbandit.models.items.auto.search import favour, identities, searched_items
from cbandit.models.items.keys import flagged_keys, keys_of, with_flags
from cbandit.models.items.shared import sample_offers

WINDOW = 1 << 16  # a refit uses at most this many of the latest rewards
_REFIT_GROWTH = 0.25  # the share by which the rewards grow between refits
_FEWEST_NEW_ROWS = 4  # the fewest rewards between refits, and before the first
_ERROR_DISCOUNT = 0.8  # each refit multiplies the experts' past squared errors by this
# The squared error that each expert starts with, in noise variances. The first weights are proportional to 1 / this.
_PRIOR_ERRORS = np.array([1.0, 5.0, 5.0])
_CAUTION = 0.1  # the weight of the Q-aggregation term: see `reweigh`
_SD_SCALE = 0.6  # multiplies the standard deviations that a rule is given, and so sets how much it explores
_FOREST_SD_SCALE = 0.2  # the share of its trees' standard deviation that counts as the forest's uncertainty
_SAMPLED_ROUNDS = 96  # the rounds on which a refit measures gradients and the features' scales
# Added to each regression's weight in the gradients, so that one that predicts worse can still suggest directions.
_EXTRA_SHARE = 0.1
_OBLIQUE_DIRECTIONS = 3  # how many leading directions the trees may split along, besides the features
_TREES = 24
_TREE_GROWTH = Growth(share=0.7, most_rows=WINDOW, most_leaves=2048, shrink=2.0, tries=8)
_OPTIONS_AT_ONCE = 512
_CHOSEN, _SAMPLED = range(2)  # the two options that the history keeps of each round
_PLAIN, _ADAPTED, _FOREST = range(3)  # the order of the experts


class History(NamedTuple):
    """The latest rounds, followed by empty rows for those that will arrive before the next refit.

    Contexts and options are scaled, and rewards are as they were given.
    """

    contexts: Annotated[Singles, Shape("capacity", "d")]
    # The chosen option, and an arbitrary one of those offered, which may be the same.
    options: Annotated[Singles, Shape("capacity", 2, "m")]
    average: Annotated[Singles, Shape("capacity", "m")]  # the round's mean option
    keys: Annotated[Ints, Shape("capacity")]  # the key of the chosen option's id
    rewards: Annotated[Floats, Shape("capacity")]
    weights: Annotated[Floats, Shape("capacity")]  # each row's `Logged.importance`

    def points(self, rows: slice | Ints, which: int | Ints = _CHOSEN) -> Points:
        """Return these rounds with one option each. `which` is _CHOSEN or _SAMPLED, for all the rows or for each."""
        return Points(self.contexts[rows], self.options[rows, which][:, None], self.average[rows])


def _forest_inputs(z: Singles, oblique_directions: Singles) -> Singles:
    """Extend the rows z = (x, a) with their projections onto some directions, so that trees can split along those."""
    return np.hstack([z, z @ oblique_directions])


class Experts(NamedTuple):
    """The three fitted experts. They work with scaled rewards, (reward - origin) / unit."""

    plain: Annotated[Regression, Sizes()]
    adapted: Annotated[Regression, Sizes()]
    # The oblique directions that the trees may split along, as well as the features.
    slants: Annotated[Singles, Shape("d + m", "slants")]
    # Predicts the reward minus what the adapted regression expects from the context and the id alone.
    forest: Annotated[Forest, Sizes(d="d + m + slants", K=1)]
    origin: float
    unit: float

    def predict(
        self, points: Points, keys: Ints, wanted: Bools, needs_sd: bool
    ) -> tuple[Floats, Floats, list[Estimates]]:
        """Return the experts' (3, options) means and standard deviations, and the regressions' estimates.

        Only the experts that `wanted` marks are evaluated, and the adapted regression if the forest needs it. The
        others have rows of zeros, and no entry in the list. Standard deviations are 0 unless `needs_sd` is set.
        """
        means, sds = np.zeros((2, len(wanted), len(keys)))
        all_estimates = []
        for expert, regression in ((_PLAIN, self.plain), (_ADAPTED, self.adapted)):
            if wanted[expert] or (expert == _ADAPTED and wanted[_FOREST]):
                estimates = estimate(regression, points, keys)
                all_estimates.append(estimates)
                means[expert] = regression.link(estimates.predictor)
                if needs_sd:
                    sds[expert] = posterior_sd(regression, estimates)
        if wanted[_FOREST]:
            adapted_estimates = all_estimates[-1]
            votes = self.forest.votes(_forest_inputs(points.paired(), self.slants))
            means[_FOREST] = self.adapted.link(adapted_estimates.baseline) + votes.mean(axis=0)
            if needs_sd:
                sds[_FOREST] = np.hypot(sds[_ADAPTED], _FOREST_SD_SCALE * votes.std(axis=0))
        return means, sds, all_estimates


@dataclass
class ItemAutoState:
    """All that `ItemAutoModel` has learned. Rows of the history from `learned` to `size` are the current batch."""

    seed: int  # with the number of rows, it seeds each refit
    context_scaler: Scaler
    option_scaler: Annotated[Scaler, Sizes(d="m")]
    flagged: Annotated[Ints, Shape("flags")]  # the keys of the ids that have a one-hot feature
    history: History
    mixture: Mixture  # the experts' weights and past errors
    change: Annotated[Floats, Shape(2)]  # the CUSUM detector of a fall in rewards: see learn/change.py
    size: Annotated[int, Within(0, "capacity")] = 0  # the rows of the history that are in use
    learned: Annotated[int, Within(0)] = 0  # the rows of the history whose batches have ended
    experts: Experts | None = None  # None until the first refit
    # While a search is due, the items that have had their share of it, and otherwise None: see search.py.
    searched: Annotated[Ints | None, Shape("searched")] = None


def item_auto_memory(d: int, m: int, rewards: int) -> float:
    """Estimate the model's peak bytes, for d context features, m option features and this many rewards."""
    n_squared = min(m, directions.MOST_SQUARED)
    # Roughly the most basis functions that a regression can have.
    p = d + 2 * m + min(d * m, directions.MOST_CROSSED) + n_squared**2 // 2 + directions.CENTRES
    row_bytes = 4.0 * (min(rewards, WINDOW) + 4096) * (3 * p + 4 * d + 8 * m)
    matrix_bytes = 8.0 * 10 * p * p
    return row_bytes + matrix_bytes


def _reward_scale(rewards: Floats) -> tuple[float, float, bool]:
    """Return the origin and the unit by which to scale these rewards, and whether they take exactly two values.

    Two values become 0 and 1, and more are standardised.
    """
    low, high = float(rewards.min()), float(rewards.max())
    if low == high:  # equal rewards have no spread to take a unit from
        return low, max(abs(low), 1.0), False
    if np.isin(rewards, (low, high)).all():
        return low, high - low, True
    return float(rewards.mean()), float(rewards.std()), False


class ItemAutoModel(Batched):
    """Predicts an option's reward from the context, its features and its id, by a weighted average of the experts."""

    state: ItemAutoState

    def __init__(self, setup: Setup, rng: np.random.Generator) -> None:
        super().__init__(setup.catalogue)
        self._watches_for_change = True
        flagged = flagged_keys(setup.catalogue)
        option_scaler = Scaler.fit(
            with_flags(sample_offers(setup), flagged)[:, 0], Layout.of(setup.catalogue.feature_names)
        )
        self._reset(int(rng.integers(2**62)), fit_context_scaler(setup), option_scaler, flagged)

    def _reset(self, seed: int, context_scaler: Scaler, option_scaler: Scaler, flagged: Ints) -> None:
        """Replace the state with one that has an empty history and no experts."""
        d, m = len(context_scaler.centre), len(option_scaler.centre)
        capacity = _FEWEST_NEW_ROWS
        history = History(
            contexts=np.zeros((capacity, d), np.float32),
            options=np.zeros((capacity, 2, m), np.float32),
            average=np.zeros((capacity, m), np.float32),
            keys=np.zeros(capacity, np.int64),
            rewards=np.zeros(capacity),
            weights=np.zeros(capacity),
        )
        n_experts = len(_PRIOR_ERRORS)
        weights = 1 / _PRIOR_ERRORS / (1 / _PRIOR_ERRORS).sum()
        mixture = Mixture(weights, np.zeros((n_experts, n_experts)), _PRIOR_ERRORS.copy(), _CAUTION)
        self.sizes |= {"d": d, "m": m, "flags": len(flagged), "experts": n_experts}
        self.state = ItemAutoState(
            seed, context_scaler, option_scaler, flagged, history, mixture, np.zeros(2)
        )

    def _points(self, offers: Offers) -> Points:
        """Add the ids' one-hot features to the options, and zeros to the mean option, and then scale everything."""
        state = self.state
        options = with_flags(offers, state.flagged)
        mean_option = np.hstack([offers.mean_option, np.zeros((len(offers), len(state.flagged)))])
        scaled = state.option_scaler(np.concatenate([options, mean_option[:, None]], axis=1))
        return Points(state.context_scaler(offers.contexts), scaled[:, :-1], scaled[:, -1])

    @property
    def until_batch_ends(self) -> int:
        state = self.state
        # A batch ends early if it fills the history, which is when a refit is due.
        batch_end = min(state.learned + self.batch_size(state.learned), len(state.history.keys))
        return batch_end - state.size

    def fit(self, logged: Logged) -> None:
        """Start again, and learn the latest rows as if they came one by one.

        Unlike a single refit, that refines the directions step by step and scores the experts on unseen rows.
        """
        state = self.state
        self._reset(state.seed, state.context_scaler, state.option_scaler, state.flagged)
        logged = logged[logged.weights > 0][-WINDOW:]
        if not len(logged):
            return
        self._watches_for_change = False  # a log's rows need not be in the order of time
        self.update(replace(logged, importance=logged.weights / logged.weights.mean()))
        self.learn_batch()
        self._watches_for_change = True

    def add_to_batch(self, logged: Logged) -> None:
        state = self.state
        history = state.history
        points = self._points(logged.offers)
        rows = np.arange(len(logged))
        new_rows = state.size + rows
        # The sampled option cycles through the slots, which needs no random draw.
        slots = np.column_stack([logged.slots, new_rows % logged.offers.counts])
        history.contexts[new_rows] = points.contexts
        history.options[new_rows] = points.options[rows[:, None], slots]
        history.average[new_rows] = points.mean_option
        history.keys[new_rows] = keys_of(logged.offers.catalogue)[logged.arms]
        history.rewards[new_rows] = logged.rewards
        history.weights[new_rows] = logged.weights
        state.size += len(logged)

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        experts = self.state.experts
        shape = offers.arms.shape
        if experts is None:
            return Prediction(np.zeros(shape), np.ones(shape))
        weights = leading_weights(self.state.mixture)
        mean, sd = np.zeros((2, *shape))
        rounds_at_once = max(_OPTIONS_AT_ONCE // offers.width, 1)
        for start in range(0, len(offers), rounds_at_once):
            rows = slice(start, start + rounds_at_once)
            chunk = offers[rows]
            keys = keys_of(offers.catalogue)[chunk.arms].ravel()
            means, sds, _ = experts.predict(self._points(chunk), keys, weights > 0, needs.sd)
            mean[rows], sd[rows] = (weights @ [means, sds]).reshape(2, len(chunk), -1)
        filled = offers.arms != NO_ARM
        unit = experts.unit
        mean = experts.origin + unit * mean
        sd *= _SD_SCALE * unit
        if needs.sd and self.state.searched is not None:
            items = identities(keys_of(offers.catalogue)[offers.arms], self._points(offers).options)
            favour(mean, sd, ~np.isin(items, self.state.searched), unit)
        return Prediction(mean * filled, sd * filled)

    def learn_batch(self) -> None:
        """Update the experts with the batch. Then restart if rewards have fallen, or refit if the history is full."""
        state = self.state
        rows = slice(state.learned, state.size)
        state.learned = state.size
        if state.experts and rows.start < rows.stop:
            state.experts = self._score_and_update(state.experts, rows)
        if state.change[EVIDENCE] > ALARM:
            self._restart_after_change()
        elif state.size == len(state.history.keys):
            self._refit()
        elif state.searched is not None and not np.isin(self._chosen_items(rows), state.searched).all():
            self._review_search()

    def _chosen_items(self, rows: slice) -> Ints:
        history = self.state.history
        return identities(history.keys[rows], history.options[rows, _CHOSEN])

    def _review_search(self) -> None:
        """Decide whether a search of the items is due. Fixed arms have guards of their own, in the other `auto`."""
        state = self.state
        if self.catalogue.items:
            rows = slice(state.size)
            state.searched = searched_items(
                self._chosen_items(rows), state.history.rewards[rows], len(self.catalogue)
            )

    def _score_and_update(self, experts: Experts, rows: slice) -> Experts:
        """Reweigh the experts by their errors on these rows of the history, and then update the regressions.

        The errors also go to the change detector. The forest learns only at a refit.
        """
        state = self.state
        history = state.history
        keys = history.keys[rows]
        importance = history.weights[rows]
        rewards = (history.rewards[rows] - experts.origin) / experts.unit
        means, sds, estimates = experts.predict(history.points(rows), keys, np.ones(3, bool), needs_sd=True)
        expected = state.mixture.weights @ means
        uncertainty = sds[:_FOREST].max(axis=0)  # the larger of the two regressions'
        if self._watches_for_change:
            # `_refit` sets the mixture's prior to _PRIOR_ERRORS times the noise variance.
            noise = state.mixture.prior[_PLAIN] / _PRIOR_ERRORS[_PLAIN]
            add_errors(state.change, (rewards - expected) / np.sqrt(noise + uncertainty**2))
        error_bound = min(experts.plain.reach, experts.adapted.reach)
        if error_bound:
            # Winsorise the errors. The bound is wider for an uncertain option, whose large error may be real.
            bounds = error_bound + 2 * uncertainty
            rewards = expected + (rewards - expected).clip(-bounds, bounds)
        for row_errors in np.ascontiguousarray(((rewards - means) * np.sqrt(importance)).T):
            reweigh(state.mixture, row_errors)
        return experts._replace(
            plain=kalman_update(experts.plain, estimates[_PLAIN], keys, rewards, importance),
            adapted=kalman_update(experts.adapted, estimates[_ADAPTED], keys, rewards, importance),
        )

    def _restart_after_change(self) -> None:
        """Forget everything but the rows since rewards began to fall short of the predictions, and refit on those."""
        old = self.state
        rows = slice(max(old.size - int(old.change[ROWS]), 0), old.size)
        self._reset(old.seed, old.context_scaler, old.option_scaler, old.flagged)
        self.state.history = History._make(column[rows] for column in old.history)
        self.state.size = rows.stop - rows.start
        self._refit()

    def _refit(self) -> None:
        """Fit new experts to the latest rows of the history, which must be full, and make space for more rows.

        The new bases follow the gradients of the previous regressions.
        """
        state = self.state
        previous = state.experts
        n = min(state.size, WINDOW)
        history = History._make(column[-n:] for column in state.history)
        rng = np.random.default_rng([state.seed, state.size])
        origin, unit, two_valued = _reward_scale(history.rewards)
        rewards = (history.rewards - origin) / unit
        chosen = history.points(slice(None))
        # The experts must also score options that the policy does not choose, so gradients and scales are measured on
        # both of the options that were kept of some rounds.
        rounds = rng.permutation(n)[:_SAMPLED_ROUNDS]
        offered = history.points(np.tile(rounds, 2), np.repeat([_CHOSEN, _SAMPLED], len(rounds)))

        regressions = [previous.plain, previous.adapted] if previous else []
        shares = state.mixture.weights + _EXTRA_SHARE
        products = directions.gradient_products(regressions, shares, offered, rng)
        plain_basis, adapted_basis = directions.new_bases(
            products, chosen, rewards - rewards.mean(), offered, rng
        )
        sample = Sample(chosen, history.keys, rewards, history.weights, two_valued, offered)
        plain, _ = fit_regression(plain_basis, sample, previous.plain if previous else None)
        adapted, residuals = fit_regression(adapted_basis, sample, previous.adapted if previous else None)
        oblique_directions = adapted_basis.joint[:, :_OBLIQUE_DIRECTIONS].copy()
        forest_inputs = _forest_inputs(chosen.paired(), oblique_directions)
        forest_task = RegressionTask.plain(forest_inputs, residuals, history.weights)
        forest = fit_forest(forest_task, rng, _TREES, _TREE_GROWTH).fitted
        state.experts = Experts(plain, adapted, oblique_directions, forest, origin, unit)

        # Discount the experts' past errors, and convert them to the new unit.
        state.mixture.products[:] *= _ERROR_DISCOUNT * (previous.unit / unit) ** 2 if previous else 0
        state.mixture.prior[:] = _PRIOR_ERRORS * (rewards.var() if two_valued else plain.noise)

        state.size = state.learned = n
        n_empty = max(int(_REFIT_GROWTH * n), _FEWEST_NEW_ROWS)
        padding = [(0, n_empty), (0, 0), (0, 0)]
        state.history = History._make(np.pad(column, padding[: column.ndim]) for column in history)
        self._review_search()

    def adopt(self, state: ItemAutoState) -> None:
        require(0 <= state.size - state.learned < self.batch_size(state.learned))
        self.state = state

    def inherit(self, smaller: Self, growth: PolicyGrowth) -> None:
        """Refit on the other model's history, with wider contexts."""
        old = smaller.state
        self._reset(old.seed, self.state.context_scaler, old.option_scaler, old.flagged)
        if old.size:
            history = History._make(column[: old.size] for column in old.history)
            contexts = self.state.context_scaler(growth.contexts(smaller.training_rows()))
            self.state.history = history._replace(contexts=contexts)
            self.state.size = old.size
            self._refit()

    def training_rows(self) -> Floats:
        return self.state.context_scaler.inverse(self.state.history.contexts[: self.state.size])

    def freeze(self) -> None:
        """Drop the history, and replace the kernels' centres, which are rows of it, with averages of rows."""
        old = self.state
        self._reset(old.seed, old.context_scaler, old.option_scaler, old.flagged)
        self.state.mixture = old.mixture
        experts = old.experts
        if experts:
            chosen = old.history.points(slice(old.size)).paired()
            sampled = old.history.points(slice(old.size), _SAMPLED).paired()
            averages = group_averages(chosen)
            # The policy also scores options that it would not have chosen, so the kernels must stay accurate there too.
            rows = np.vstack([chosen, sampled])
            self.state.experts = experts._replace(
                plain=experts.plain.without_rows(averages, rows),
                adapted=experts.adapted.without_rows(averages, rows),
            )
