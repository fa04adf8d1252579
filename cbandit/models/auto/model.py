"""Defines the `auto` model, and decides when and how its experts are refitted.

The compiled loops in rounds.py update the experts with each reward. They hand back to this module when the history is
full, when a reward lies far outside the known range, or when a change is detected. It then refits the experts, or
starts again from the rows since the change, and resumes the loops.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.core.blocks import Block, reward_block
from cbandit.core.features import Layout
from cbandit.core.offers import Logged, Offers
from cbandit.core.outline import Outline
from cbandit.core.prediction import NO_CHOOSER, Chooser, Needs, Prediction, Rule
from cbandit.core.state import Shape, Sizes, Within
from cbandit.learn.change import ALARM, EVIDENCE, ROWS, is_sorted_by_reward, shared_fall
from cbandit.learn.mixture import Mixture
from cbandit.learn.scaling import Scaler
from cbandit.learn.season import CURRENT, FLOOR, accept_fall, new_season
from cbandit.models.auto.categories import CODE_UNIT, new_categories
from cbandit.models.auto.columns import MOST_COLUMNS, screened_columns, split_features
from cbandit.models.auto.forest import forest_bytes, forest_without_rows, new_forest, next_forest_size
from cbandit.models.auto.gp import gp_capacity, gp_without_rows, new_gp, refitted_gp
from cbandit.models.auto.history import History, new_history, payoff_conversion, usual_context
from cbandit.models.auto.linear import MEMORIES, Moments, new_ridge
from cbandit.models.auto.rounds import N_EXPERTS, Experts, play_events, predict_rows, season_to_subtract
from cbandit.models.auto.tails import new_tails, searched_pulls
from cbandit.models.base import Model, ModelSpec, Setup, fast_chooser
from cbandit.models.tally import HIGH, LOW, NOISE, add_all_to_tally, new_tally

_WINDOW = 1 << 15  # the most rows that a refit keeps in the history, unless `fit` was given more
_GROWTH = 0.7  # the share by which the rows grow between refits
_FADING = 0.8  # the discount on the experts' past errors at a refit. One that comes early discounts less
_FEWEST_SCORED = 4096  # `fit` learns at least this many rows one by one, or all of them if there are fewer
_LONGEST_TRIAL = 500  # the rows after a change for which the experts from before it are kept
_LARGEST_SD = 0.5  # the largest standard deviation that payoffs in [0, 1] can have
# With binary payoffs: how often an untried arm is expected to win, relative to one chosen in an unfamiliar context.
_BINARY_PRIOR_MEAN_FACTOR = 0.6
_LENGTHSCALE = 0.85  # the GP's length scale, as a multiple of the root mean square distance between contexts
_IMPORTANCE_POWER = 0.7  # the GP weights a feature by this power of its importance to the forest

# The prior variance of each expert's weight in the mixture: the leaf, the small node, the large node, the root, the GP,
# the linear expert that never forgets, and the one that forgets. A linear model fits 0s and 1s badly.
_BINARY_PRIOR = np.array([1.5, 0.3, 0.07, 0.07, 1.1, 0.25, 0.03])
_NON_BINARY_PRIOR = np.array([0.7, 0.15, 0.07, 0.1, 0.7, 3.0, 0.03])
_CAUTION = 0.35  # how much each expert's own squared error counts in Q-aggregation: see `reweigh`


class AutoSpec(ModelSpec):
    """A forest, a Gaussian process and a linear model, mixed by how well each has predicted."""

    kind: Literal["auto"] = "auto"

    def build(self, setup: Setup, rng: np.random.Generator) -> Model:
        return AutoModel(setup, rng)

    def reads_codes(self, on_items: bool) -> bool:
        return not on_items

    def memory(self, outline: Outline, rewards: int, trained: int) -> float:
        """Estimate the peak memory in bytes. The peak is at a refit, when both the old experts and the new are held."""
        d = len(outline.features)
        n_arms = len(outline.arms)
        rows = 1.5 * max(min(rewards, _WINDOW), trained * n_arms) + 4
        linear = 8 * (7 + 3 * len(MEMORIES)) * n_arms * (min(d, MOST_COLUMNS) + 2) ** 2
        points = gp_capacity(n_arms)
        gp = 2 * 4 * n_arms * points * (d + points)
        forest = 2 * forest_bytes(int(rows), n_arms)
        history = 2 * rows * (4 * d + 32) + 2 * 8 * rows * min(d, MOST_COLUMNS)
        codes = [feature.n_codes for feature in Layout.of(outline.features).features if feature.n_codes]
        categories = 8 * 3 * n_arms * (len(codes) + 3) * max(codes, default=0)
        return float(linear + gp + forest + history + categories)


def fit_context_scaler(setup: Setup) -> Scaler:
    """Fit the scaler of the contexts. It shrinks the codes of many-levelled categories to almost 0."""
    layout = Layout.of(setup.feature_names)
    scaler = Scaler.fit(setup.sample, layout)
    scaler.centre[list(layout.coded)] = 0
    scaler.spread[list(layout.coded)] = CODE_UNIT
    return scaler


class Suspended(NamedTuple):
    """The state from before a change, which is taken up again if the change turns out to be shared by all arms."""

    dropped: Moments
    experts: Experts
    window: int
    refitted: int
    scored: float
    n_learned: Annotated[int, Within(0)]  # how many rows of the new history these experts have learned too


@dataclass
class AutoState:
    """What an `AutoModel` has learned."""

    scaler: Scaler  # for the contexts
    variances: Annotated[Floats, Shape("d")]  # of the scaled features
    dropped: Moments  # the sufficient statistics of the rows that have left the history
    experts: Annotated[Experts, Sizes()]
    window: int  # the most rows that a refit keeps in the history
    refitted: int = 0  # the number of rows in the history just after the last refit
    scored: float = 0.0  # the number of rounds in the mixture's sums of errors, discounted as those are
    suspended: Annotated[Suspended | None, Sizes()] = None


class AutoModel(Model):
    """Predicts each arm's reward by a weighted mixture of experts: four from a forest, a GP and two linear models."""

    state: AutoState

    def __init__(self, setup: Setup, rng: np.random.Generator) -> None:
        d = setup.n_features
        points = gp_capacity(setup.n_arms)
        super().__init__(
            setup.catalogue, d=d, p=min(d, MOST_COLUMNS), points=points, M=len(MEMORIES), experts=N_EXPERTS
        )
        self._rng = rng
        self._layout = Layout.of(setup.feature_names)
        scaler = fit_context_scaler(setup)
        variances = scaler(setup.sample).var(axis=0, dtype=np.float64)
        variances[list(self._layout.coded)] = 0
        self._reset(scaler, variances)
        # `predict_row` and `update_row` reuse these, to save allocating them on every call.
        one_row = Offers(setup.sample[:1], setup.catalogue)
        self._every_arm = np.array(one_row.arms, order="C")
        self._row_prediction = Prediction(*np.zeros((2, 1, setup.n_arms)))
        self._row_block = reward_block(Logged(one_row, np.zeros(1, np.int64), np.zeros(1)))

    def _reset(self, scaler: Scaler, variances: Floats) -> None:
        """Set the state to that of a model that has seen no rewards."""
        n_arms = len(self.catalogue)
        d = len(variances)
        history = new_history(np.zeros((0, d), np.float32), np.empty(0, np.int64), np.empty(0), 0, [0.0])
        columns = screened_columns(history)
        dropped = Moments(np.zeros((n_arms, len(columns) + 2, len(columns) + 2)))
        experts = Experts(
            history=history,
            forest=new_forest(history, n_arms, split_features(history, self._layout), self._rng),
            gp=new_gp(n_arms, np.zeros(d), 0.0, np.zeros(d, np.float32)),
            linear=new_ridge(history, dropped, columns, 0.0),
            mixture=Mixture(
                _BINARY_PRIOR / _BINARY_PRIOR.sum(),
                np.zeros((N_EXPERTS, N_EXPERTS)),
                1 / _BINARY_PRIOR,
                _CAUTION,
            ),
            tally=new_tally(n_arms),
            tails=new_tails(history.arms, history.payoffs, 0, np.zeros(n_arms)),
            scale=_LARGEST_SD,
            noise=_LARGEST_SD,
            novel=np.zeros(2),
            change=np.zeros(2),
            season=new_season(),
            categories=new_categories(np.array(self._layout.coded, np.int64), n_arms),
        )
        self.state = AutoState(scaler, variances, dropped, experts, _WINDOW)

    def fit(self, logged: Logged) -> None:
        """Fit to a log from scratch, in random order.

        Up to three quarters of the rows are fitted at once. The rest are learned one by one, which scores the experts
        on rows that they have not seen and so sets the mixture's weights.
        """
        if self.state.experts.history.size[0]:
            self._reset(self.state.scaler, self.state.variances)
        logged = logged[logged.weights > 0]
        if not len(logged):
            return
        state = self.state
        total = len(logged)
        logged = logged[self._rng.permutation(total)]
        weights = logged.weights / logged.weights.mean()
        state.window = max(_WINDOW, total)
        n = max(min(total * 3 // 4, total - _FEWEST_SCORED), 0)  # the rows that are fitted at once
        if self._layout.coded:
            n = 0  # a category's levels learn only from errors of prediction
        if n > 0:
            batch = logged[:n]
            next_rewards = logged.rewards[n:].tolist()
            history = new_history(
                state.scaler(batch.contexts), batch.arms, batch.rewards, total - n, next_rewards, weights[:n]
            )
            add_all_to_tally(state.experts.tally, batch.arms, batch.rewards, np.zeros(n), weights)
            self._refit(history, logged.arms, logged.rewards)
        self._learn(state.scaler(logged.contexts[n:]), logged[n:], weights[n:])

    def update(self, logged: Logged) -> None:
        if is_sorted_by_reward(logged.rewards):
            logged = logged[np.random.default_rng(0).permutation(len(logged))]
        self._learn(self.state.scaler(logged.contexts), logged)

    def _learn(self, scaled: Singles, logged: Logged, weights: Floats | None = None) -> None:
        """Learn logged rows one by one. `scaled` holds their scaled contexts, and `weights` is as in `_play`."""
        for start in range(0, len(logged), self.block_size):
            rows = slice(start, start + self.block_size)
            self._play(
                scaled[rows],
                reward_block(logged[rows]),
                NO_CHOOSER,
                None if weights is None else weights[rows],
            )

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        mean, sd = np.zeros((2, len(offers), offers.width))
        contexts = self.state.scaler(offers.contexts)
        arms = np.array(offers.arms, order="C")
        predict_rows(self.state.experts, contexts, arms, needs, mean, sd)
        return Prediction(mean, sd)

    def predict_row(self, context: Floats, needs: Needs) -> Prediction:
        row = self._row_prediction
        predict_rows(
            self.state.experts, self.state.scaler(context[None]), self._every_arm, needs, row.mean, row.sd
        )
        return row

    def update_row(self, context: Floats, arm: int, reward: float) -> None:
        block = self._row_block
        block.slots[0] = arm
        block.rewards[0, arm] = reward
        self._play(self.state.scaler(context[None]), block, NO_CHOOSER)

    def play(self, offers: Offers, block: Block, rule: Rule) -> None:
        if chooser := fast_chooser(offers, block, rule):
            self._play(self.state.scaler(offers.contexts), block, chooser)
        else:
            super().play(offers, block, rule)

    def _play(self, scaled: Singles, block: Block, chooser: Chooser, weights: Floats | None = None) -> None:
        """Play a block's events in the compiled loop, and refit or restart whenever that stops early.

        `weights` is given only by `fit`, whose blocks hold one reward for each row, in order. Its rows are shuffled and
        so cannot show a change over time, which is why an alarm is then ignored.
        """
        index = 0
        while True:
            experts = self.state.experts
            if self._layout.coded:
                categories = experts.categories.with_space_for(scaled)
                experts = self.state.experts = experts._replace(categories=categories)
            if weights is not None:
                # The loop reads a row's weight from the history, so write the next rows' weights there in advance.
                next_weights = experts.history.weights[experts.history.size[0] :][: len(weights) - index]
                next_weights[:] = weights[index : index + len(next_weights)]
            index = play_events(experts, block, scaled, index, chooser)
            if index == len(block.events):
                return
            if experts.change[EVIDENCE] <= ALARM:
                if not self._resume_if_fall_is_shared():
                    row = ~block.events[index]
                    arm = block.slots[row]
                    self._refit_to_admit(arm, block.rewards[row, arm] - season_to_subtract(experts, arm))
            elif weights is None:
                self._restart_after_change()
            else:
                experts.change[:] = 0

    def _restart_after_change(self) -> None:
        """Suspend the experts, and teach new ones the rows since payoffs began to fall short of their predictions."""
        old = self.state
        history = old.experts.history
        first = max(history.size[0] - int(old.experts.change[ROWS]), 0)
        levels = old.experts.season.levels
        levels[CURRENT] = max(history.seasons[first], levels[FLOOR])  # as it was before the change
        old.experts.change[:] = 0
        suspended = old.suspended or Suspended(
            old.dropped, old.experts, old.window, old.refitted, old.scored, 0
        )
        self._reset(old.scaler, old.variances)
        # Relearning may raise the alarm again. Leaving out the first row makes each restart shorter, so that this ends.
        self._relearn(history, first + 1)
        self.state.suspended = suspended._replace(n_learned=int(self.state.experts.history.size[0]))
        self._resume_if_fall_is_shared()

    def _resume_if_fall_is_shared(self) -> bool:
        """Go back to the suspended experts if the rows since the change prove it shared. Returns whether it did.

        New experts explore, which supplies the rows of other arms that the proof needs.
        """
        state = self.state
        old = state.suspended
        history = state.experts.history
        n = history.size[0]
        if old is None or n > _LONGEST_TRIAL:
            state.suspended = None
            return False
        means = np.zeros((n, len(self.catalogue)))
        predict_rows(
            old.experts, history.contexts[:n], self._every_arm.repeat(n, 0), Needs(), means, means.copy()
        )
        arms = history.arms[:n]
        errors = history.rewards[:n] + history.seasons[:n] - means[np.arange(n), arms]
        sd = old.experts.noise * (old.experts.history.high - old.experts.history.low)
        fall = shared_fall(errors, arms == means.argmax(axis=1), sd)
        if not fall:
            return False
        accept_fall(old.experts.season, fall)
        self.state = AutoState(
            state.scaler, state.variances, old.dropped, old.experts, old.window, old.refitted, old.scored
        )
        self._relearn(history, old.n_learned)
        return True

    def _relearn(self, history: History, first: int) -> None:
        """Learn the rows of another history from this index on, with their rewards as they were given."""
        rows = slice(first, history.size[0])
        scaled = history.contexts[rows]
        rewards = history.rewards[rows] + history.seasons[rows]
        self._learn(scaled, Logged(Offers(scaled.astype(float), self.catalogue), history.arms[rows], rewards))

    def _refit_to_admit(self, arm: int, reward: float) -> None:
        """Refit on a new history that can take this reward: it has spare rows, and a range computed with the reward.

        Rows beyond the window are moved into `dropped`. Sums that outlast a refit are converted to the new payoffs.
        """
        state = self.state
        experts = state.experts
        old = experts.history
        n = int(old.size[0])
        kept = slice(max(n - state.window, 0), n)
        spare_rows = int(_GROWTH * min(n, state.window)) + 4
        new = new_history(
            old.contexts[kept],
            old.arms[kept],
            old.rewards[kept],
            spare_rows,
            [reward],
            old.weights[kept],
            old.seasons[kept],
        )

        factor, shift = payoff_conversion(old, new)
        state.dropped.add(old, slice(kept.start), experts.linear.columns).convert(factor, shift)
        fading = _FADING ** ((n - state.refitted) / max(len(old.arms) - state.refitted, 1))
        state.scored = fading * (state.scored + n - state.refitted)
        # The range narrows (factor > 1) when an extreme reward is winsorised. The errors that it caused must not grow.
        experts.mixture.products[:] *= fading * min(factor, 1) ** 2
        experts.gp.payoffs[:] = factor * experts.gp.payoffs + shift
        experts.novel[1] = np.clip(factor * experts.novel[1] + shift * experts.novel[0], 0, experts.novel[0])
        experts.tally[:-1, NOISE] *= min(factor, 1) ** 2
        experts.categories.refit(min(factor, 1))
        self._refit(new, np.append(old.arms[kept], arm), np.append(old.rewards[kept], reward))

    def _refit(self, history: History, arms: Ints, rewards: Floats) -> None:
        """Refit every expert to this history. The mixture keeps its weights and its sums of errors.

        `arms` and `rewards` cover all the rows that the history's range was computed from, including those that are
        yet to be appended.
        """
        state = self.state
        old = state.experts
        n_arms = len(self.catalogue)
        n = state.refitted = int(history.size[0])
        # An extra payoff at each end of the range keeps the prior mean and the scale away from zero.
        payoffs = np.append(history.payoffs[:n], [0.0, 1.0])
        # An untried arm is expected to pay about what arms have paid in contexts where they had few pulls.
        prior_mean = float((old.novel[1] + payoffs.mean()) / (old.novel[0] + 1))
        if history.high == history.low:
            prior_mean = 0.0
        elif history.binary:
            prior_mean *= _BINARY_PRIOR_MEAN_FACTOR
        scale = min(float(np.sqrt(np.mean((payoffs - prior_mean) ** 2))), _LARGEST_SD)
        squared_error = max(float(old.mixture.weights @ old.mixture.products @ old.mixture.weights), 0.0)
        pool = split_features(history, self._layout)
        forest = new_forest(history, n_arms, pool, self._rng, next_forest_size(old.forest))
        forest.dropped[:] = state.dropped.sums[:, -2, -2:].T  # each arm's Σ w and Σ w × payoff
        # Once rows have been dropped the columns must stay the same, since `dropped` has sums for no others.
        columns = old.linear.columns if forest.dropped.any() else screened_columns(history)
        excess = (rewards - rewards.clip(history.low, history.high)) / (history.high - history.low or 1.0)
        rounds = len(arms) + forest.dropped[0].sum()
        least_pulls = searched_pulls(old.tally[:-1, HIGH] - old.tally[:-1, LOW], rounds, payoffs.mean())
        prior = _BINARY_PRIOR if history.binary else _NON_BINARY_PRIOR
        state.experts = old._replace(
            history=history,
            forest=forest,
            gp=refitted_gp(old.gp, self._gp_metric(forest.gains, n), prior_mean, usual_context(history)),
            linear=new_ridge(history, state.dropped, columns, prior_mean),
            mixture=old.mixture._replace(prior=scale**2 / prior),
            tails=new_tails(arms, excess, rounds, least_pulls),
            scale=scale,
            noise=math.sqrt((squared_error + scale**2) / (state.scored + 1)),
        )

    def _gp_metric(self, gains: Floats, n: int) -> Floats:
        """Return the GP's 1 / ℓ² for each feature, from the forest's `gains` on `n` rows.

        The features start with equal weights. As the rows grow, those whose splits removed more error get more.
        """
        # The first term averages n over the features, so the 20 acts as a prior of 20 rows on equal importance.
        importance = (n * len(gains) * gains / (gains.sum() or 1.0) + 20) ** _IMPORTANCE_POWER
        # The mean of the weighted squared distance between two contexts is 2 × importance · variances.
        return np.asarray(importance / (2 * _LENGTHSCALE**2 * importance @ self.state.variances or 1.0))

    def held_rows(self) -> Logged:
        history = self.state.experts.history
        n = history.size[0]
        contexts = self.training_rows()
        rewards = history.rewards[:n] + self.state.experts.season.levels[CURRENT] * (not history.binary)
        return Logged(Offers(contexts, self.catalogue), history.arms[:n], rewards)

    def training_rows(self) -> Floats:
        history = self.state.experts.history
        return self.state.scaler.inverse(history.contexts[: history.size[0]])

    def freeze(self) -> None:
        experts = self.state.experts
        history = experts.history
        self.state.suspended = None
        self.state.experts = experts._replace(
            history=history.emptied(),
            forest=forest_without_rows(experts.forest),
            gp=gp_without_rows(experts.gp, history.contexts[: history.size[0]]),
        )
