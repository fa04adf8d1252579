"""`carry: learned` for any model: three experts, stacked by how well each predicted rewards before they came.

    fresh     the model, on this task alone
    pooled    the model, on every task so far, each less its own level
    adapted   the pooled model as it stood when this task began, plus this task's departure from it

A task starts from the experts' record at the start of earlier tasks, and its own rewards then take over.
"""

import math
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.blocks import Block, shown_by
from cbandit.core.offers import Logged, Offers
from cbandit.core.outline import Outline
from cbandit.core.prediction import Needs, Prediction, Rule, click_chances
from cbandit.core.state import Plain, Shape, Stateful
from cbandit.learn.mixture import Mixture, reweigh
from cbandit.models.base import Model, Setup
from cbandit.models.carried.departure import FADING, Departure

FRESH, POOLED, ADAPTED = range(3)
_CLICKS = (-1, 0, 1)
_OPENING = 200  # the rewards at the start of a task whose record is carried
_CARRIED = 0.5  # what that record counts for in a new task. More would be slower to notice an unlike one
_EVEN_ROWS = 0.25  # what equal weights are worth, as a prior
_SWEEPS = 20  # of `reweigh`, to settle the weights on the carried record


@dataclass
class CarriedState:
    mixture: Mixture
    openings: Annotated[
        Floats, Shape(3, 3)
    ]  # the earlier tasks' Σ e eᵀ over their openings, as a fading average
    opening: Annotated[Floats, Shape(3, 3)]  # this task's
    rows: int = 0  # learned in this task
    pooled_rows: int = 0
    has_prior: bool = False  # whether anything was learned before this task
    origin: float = 0.0  # with no prior, residuals are measured from the first reward
    clicks: bool = True  # whether every reward so far was 0 or ±1
    last_level: float = 0.0  # of the task before this one
    cold: Plain = None  # the saved state of a model that has learned nothing


class _Settled(NamedTuple):
    """What no reward of this task changes, for n rounds."""

    prior: Floats  # (n, K): the adapted expert's means, without the departure
    prior_sd: Floats
    features: Floats  # (n, d + 1): the departure's


class _Answers(NamedTuple):
    """The experts', for every arm in n rounds."""

    both: Floats  # (2, 3, n, K): means and standard deviations
    settled: _Settled


def _as_rewards(prediction: Prediction) -> tuple[Floats, Floats]:
    """Means and standard deviations. Those of log-odds are converted to first order."""
    if not prediction.log_odds:
        return prediction.mean, prediction.sd
    p = click_chances(prediction.mean)
    return p, p * (1 - p) * prediction.sd


class CarriedModel(Model):
    state: CarriedState

    def __init__(
        self, build: Callable[[], Model], setup: Setup, contextual: bool, rng: np.random.Generator
    ) -> None:
        """`build` makes a cold model."""
        super().__init__(setup.catalogue, experts=3)
        self._build, self._new_departure = build, partial(Departure, setup, contextual, rng)
        self._start()
        self.block_size = max(self._fresh.block_size // 2, 1) * 2  # so that a choice stays with its reward

    @staticmethod
    def memory(of_one_model: float, outline: Outline) -> float:
        """Three models, a cold copy, and the departure's moments with their eigenvectors."""
        return 4 * of_one_model + 8.0 * 6 * len(outline.arms) * (len(outline.features) + 2) ** 2

    def _start(self) -> None:
        self._fresh, self._pooled, self._prior = self._build(), self._build(), self._build()
        self._departure = self._new_departure()
        mixture = Mixture(np.full(3, 1 / 3), np.zeros((3, 3)), np.ones(3))
        self.state = CarriedState(
            mixture, np.zeros((3, 3)), np.zeros((3, 3)), cold=deepcopy(self._fresh.saved())
        )

    @property
    def _level(self) -> float:
        """What this task pays above the others, whatever the arm. The pooled model is kept clear of it, or it
        would credit the arms that were chosen in generous tasks. Clicks stay as they are, as models need."""
        return self._departure.state.level if self.state.has_prior and not self.state.clicks else 0.0

    def next_task(self) -> None:
        state = self.state
        if state.rows:
            state.last_level = self._level
        if state.opening.any():
            share = 1 - FADING if state.openings.any() else 1.0
            state.openings += share * (state.opening - state.openings)
        self._departure.next_task(state.has_prior)
        self._prior, self._fresh = self._copy(self._pooled.saved()), self._copy(state.cold)
        state.rows, state.has_prior, state.opening[:] = 0, state.pooled_rows > 0, 0
        state.mixture.products[:] = _CARRIED * state.openings
        state.mixture.prior[:] = _EVEN_ROWS * self._departure.state.noise
        for _ in range(_SWEEPS):
            reweigh(state.mixture, np.zeros(3))

    def _copy(self, saved: Plain) -> Model:
        model = self._build()
        model.restore(deepcopy(saved))
        return model

    def fit(self, logged: Logged) -> None:
        """As one first task."""
        self._start()
        self._fresh.fit(logged)
        self._pooled = self._copy(self._fresh.saved())
        self._count_unpredicted(logged)

    def update(self, logged: Logged) -> None:
        if self.state.has_prior:
            for row in zip(logged.contexts, logged.arms.tolist(), logged.rewards.tolist(), strict=True):
                self.update_row(*row)
        else:
            self._fresh.update(logged)
            self._pooled.update(logged)
            self._count_unpredicted(logged)

    def update_earlier(self, logged: Logged) -> None:
        """Learn rewards that belong to tasks that have ended."""
        self._pooled.update(replace(logged, rewards=logged.rewards - self.state.last_level))
        self.state.pooled_rows += len(logged)

    def _count_unpredicted(self, logged: Logged) -> None:
        state = self.state
        if logged and not state.rows:
            state.origin = float(logged.rewards[0])
        state.clicks = state.clicks and bool(np.isin(logged.rewards, _CLICKS).all())
        features = self._departure.features(logged.contexts)
        self._departure.tally(features, logged.arms, logged.rewards - state.origin)
        state.rows, state.pooled_rows = state.rows + len(logged), state.pooled_rows + len(logged)

    def update_row(self, context: Floats, arm: int, reward: float) -> None:
        if self.state.has_prior:
            self._learn(context, self._ask(context[None], Needs()), arm, reward)
        else:
            super().update_row(context, arm, reward)

    def _learn(self, context: Floats, asked: _Answers, arm: int, reward: float) -> None:
        state = self.state
        if state.rows:  # before its first reward, the fresh model does not even know their origin
            errors = reward - asked.both[0, :, 0, arm]
            reweigh(state.mixture, errors)
            if state.rows <= _OPENING:
                state.opening += errors[:, None] * errors
        self._departure.update(asked.settled.features[0], arm, reward - asked.settled.prior.item(0, arm))
        self._fresh.update_row(context, arm, reward)
        state.clicks = state.clicks and reward in _CLICKS
        self._pooled.update_row(context, arm, reward - self._level)
        state.rows, state.pooled_rows = state.rows + 1, state.pooled_rows + 1

    def _answers(self, model: Model, contexts: Floats, needs: Needs) -> tuple[Floats, Floats]:
        if len(contexts) == 1:
            return _as_rewards(model.predict_row(contexts[0], needs))
        return _as_rewards(model.predict(Offers(contexts, self.catalogue), needs))

    def _settled(self, contexts: Floats, needs: Needs) -> _Settled:
        return _Settled(*self._answers(self._prior, contexts, needs), self._departure.features(contexts))

    def _ask(self, contexts: Floats, needs: Needs, settled: _Settled | None = None) -> _Answers:
        needs = Needs(needs.sd)
        prior, prior_sd, features = settled = settled or self._settled(contexts, needs)
        means, sds = both = np.empty((2, 3, *prior.shape))
        means[FRESH], sds[FRESH] = self._answers(self._fresh, contexts, needs)
        means[POOLED], sds[POOLED] = self._answers(self._pooled, contexts, needs)
        mean, sd = self._departure.predict(features)
        if level := self._level:
            means[POOLED] += level
        np.add(prior, mean, means[ADAPTED])
        np.hypot(prior_sd, sd, sds[ADAPTED])
        return _Answers(both, settled)

    def _mixed(self, asked: _Answers) -> Prediction:
        _, _, n, n_arms = asked.both.shape
        mixed = (self.state.mixture.weights @ asked.both.reshape(2, 3, -1)).reshape(2, n, n_arms)
        return Prediction(mixed[0], mixed[1])

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        if not self.state.has_prior:
            return self._fresh.predict(offers, needs)
        mixed = self._mixed(self._ask(offers.contexts, needs))
        return Prediction(offers.by_slot(mixed.mean), offers.by_slot(mixed.sd))

    def predict_row(self, context: Floats, needs: Needs) -> Prediction:
        if not self.state.has_prior:
            return self._fresh.predict_row(context, needs)
        return self._mixed(self._ask(context[None], needs))

    def play(self, offers: Offers, block: Block, rule: Rule) -> None:
        if not self.state.has_prior:
            self._fresh.play(offers, block, rule)
            self._pooled.update(shown := shown_by(offers, block, block.events))
            self._count_unpredicted(shown)
        elif offers.offered is None and np.array_equal(block.events[1::2], ~block.events[::2]):
            self._play_in_turn(offers, block, rule)
        else:
            super().play(offers, block, rule)

    def _play_in_turn(self, offers: Offers, block: Block, rule: Rule) -> None:
        """Where each choice is followed by its reward, the experts need be asked only once for both."""
        counts, rows = offers.counts, block.events[::2]
        settled = self._settled(offers.contexts[rows], Needs(rule.needs.sd))
        for row, own in zip(
            rows.tolist(), zip(*(part[:, None] for part in settled), strict=True), strict=True
        ):
            at = slice(row, row + 1)
            asked = self._ask(offers.contexts[at], rule.needs, _Settled(*own))
            rule.choose(
                self._mixed(asked), counts[at], block.rounds[at], block.slots[at], block.probabilities[at]
            )
            if not math.isnan(reward := block.rewards.item(row, arm := block.slots.item(row))):
                self._learn(offers.contexts[row], asked, arm, reward)

    @property
    def parts(self) -> Mapping[str, Stateful]:
        return {
            "fresh": self._fresh,
            "pooled": self._pooled,
            "prior": self._prior,
            "departure": self._departure,
        }

    def adopt(self, state: CarriedState) -> None:
        if state.cold is not None:
            self._copy(state.cold)  # only to check it
        self.state = state

    def freeze(self) -> None:
        super().freeze()
        self.state.cold = None
