"""Implements `carry: learned` for any model: it stacks three experts by how well each predicted unseen rewards.

    fresh     the model, trained on this task alone
    pooled    the model, trained on every task so far, with each task's level subtracted from its rewards
    adapted   the pooled model as it stood when this task began, plus this task's departure from it

A task's level is what it pays above the other tasks, whatever the arm. The stacking weights start from the experts'
errors early in the earlier tasks, and the new task's own rewards then take over.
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
from cbandit.core.prediction import Needs, Prediction, Rule
from cbandit.core.state import Plain, Shape, Stateful
from cbandit.learn.mixture import Mixture, reweigh
from cbandit.models.base import Model, Setup
from cbandit.models.carried.departure import FADING, Departure

FRESH, POOLED, ADAPTED = range(3)
_CLICKS = (-1, 0, 1)  # the values of a binary reward, in either sign
# A task's opening is this many of its first rewards. The experts' errors on them are carried into later tasks.
_OPENING = 200
# The weight of those errors in a new task. More would be slower to notice an unlike task.
_CARRIED_WEIGHT = 0.5
_EQUAL_WEIGHT_ROWS = 0.25  # the strength, in rows, of the prior that the experts have equal weights
_SWEEPS = 20  # the calls to `reweigh` that let the weights converge on the carried errors


@dataclass
class CarriedState:
    mixture: Mixture
    # Σ e eᵀ over a task's opening, where e holds the three experts' errors: a discounted average over earlier tasks.
    openings: Annotated[Floats, Shape(3, 3)]
    opening: Annotated[Floats, Shape(3, 3)]  # the same sum in this task
    rows: int = 0  # the rewards learned in this task
    pooled_rows: int = 0  # the rewards learned in all tasks
    has_prior: bool = False  # whether anything was learned before this task
    origin: float = 0.0  # the task's first reward, from which residuals are measured if there is no prior
    clicks: bool = True  # whether every reward so far was 0 or ±1
    last_level: float = 0.0  # the level of the task before this one
    cold: Plain = None  # the saved state of a model that has learned nothing


class _FixedInTask(NamedTuple):
    """The inputs to the adapted expert, for n rounds, that no reward of the current task can change."""

    prior: Floats  # (n, K): the adapted expert's means, without the departure
    prior_sd: Floats
    features: Floats  # (n, d + 1): the features of the departure's regression


class _ExpertPredictions(NamedTuple):
    """The three experts' predictions for every arm in n rounds."""

    means_and_sds: Floats  # (2, 3, n, K)
    fixed_part: _FixedInTask


class CarriedModel(Model):
    """Stacks the fresh, pooled and adapted experts. Until a task has ended, it predicts with the fresh one alone."""

    state: CarriedState

    def __init__(
        self, build: Callable[[], Model], setup: Setup, contextual: bool, rng: np.random.Generator
    ) -> None:
        """`build` makes a model that has learned nothing."""
        super().__init__(setup.catalogue, experts=3)
        self._build = build
        self._new_departure = partial(Departure, setup, contextual, rng)
        self._start()
        # An even size keeps each choice in the same block as its reward.
        self.block_size = max(self._fresh.block_size // 2, 1) * 2

    @staticmethod
    def memory(of_one_model: float, outline: Outline) -> float:
        """Estimate the bytes for three models, an untrained copy, and the departure's moments and eigenvectors."""
        return 4 * of_one_model + 8.0 * 6 * len(outline.arms) * (len(outline.features) + 2) ** 2

    def _start(self) -> None:
        self._fresh = self._build()
        self._pooled = self._build()
        self._prior = self._build()
        self._departure = self._new_departure()
        mixture = Mixture(np.full(3, 1 / 3), np.zeros((3, 3)), np.ones(3))
        self.state = CarriedState(
            mixture, np.zeros((3, 3)), np.zeros((3, 3)), cold=deepcopy(self._fresh.saved())
        )

    @property
    def _level(self) -> float:
        """What this task pays above the others, whatever the arm.

        It is subtracted from the rewards that the pooled model learns, which would otherwise credit the arms that
        were chosen in generous tasks. For clicks it is 0, since models of clicks need them unchanged.
        """
        return self._departure.state.level if self.state.has_prior and not self.state.clicks else 0.0

    def next_task(self) -> None:
        state = self.state
        if state.rows:
            state.last_level = self._level
        if state.opening.any():
            share = 1 - FADING if state.openings.any() else 1.0
            state.openings += share * (state.opening - state.openings)
        self._departure.next_task(state.has_prior)
        self._prior = self._copy(self._pooled.saved())
        self._fresh = self._copy(state.cold)
        state.rows = 0
        state.has_prior = state.pooled_rows > 0
        state.opening[:] = 0
        state.mixture.products[:] = _CARRIED_WEIGHT * state.openings
        state.mixture.prior[:] = _EQUAL_WEIGHT_ROWS * self._departure.state.noise
        for _ in range(_SWEEPS):
            reweigh(state.mixture, np.zeros(3))

    def _copy(self, saved: Plain) -> Model:
        """Build a model with a copy of this saved state."""
        model = self._build()
        model.restore(deepcopy(saved))
        return model

    def fit(self, logged: Logged) -> None:
        """Forget all tasks, and learn these rows as the first one."""
        self._start()
        self._fresh.fit(logged)
        self._pooled = self._copy(self._fresh.saved())
        self._count_without_prior(logged)

    def update(self, logged: Logged) -> None:
        if self.state.has_prior:
            for row in zip(logged.contexts, logged.arms.tolist(), logged.rewards.tolist(), strict=True):
                self.update_row(*row)
        else:
            self._fresh.update(logged)
            self._pooled.update(logged)
            self._count_without_prior(logged)

    def update_earlier(self, logged: Logged) -> None:
        """Learn rewards that belong to tasks that have ended."""
        self._pooled.update(replace(logged, rewards=logged.rewards - self.state.last_level))
        self.state.pooled_rows += len(logged)

    def _count_without_prior(self, logged: Logged) -> None:
        """Record rows of a task that has no prior, which the fresh and pooled models have already learned."""
        state = self.state
        if logged and not state.rows:
            state.origin = float(logged.rewards[0])
        state.clicks = state.clicks and bool(np.isin(logged.rewards, _CLICKS).all())
        features = self._departure.features(logged.contexts)
        self._departure.tally(features, logged.arms, logged.rewards - state.origin)
        state.rows += len(logged)
        state.pooled_rows += len(logged)

    def update_row(self, context: Floats, arm: int, reward: float) -> None:
        if self.state.has_prior:
            self._learn(context, self._predict_experts(context[None], Needs()), arm, reward)
        else:
            super().update_row(context, arm, reward)

    def _learn(self, context: Floats, experts: _ExpertPredictions, arm: int, reward: float) -> None:
        """Learn one reward in a task that has a prior. `experts` holds their predictions from before it was shown."""
        state = self.state
        if state.rows:  # before its first reward, the fresh model knows nothing of the rewards' level
            errors = reward - experts.means_and_sds[0, :, 0, arm]
            reweigh(state.mixture, errors)
            if state.rows <= _OPENING:
                state.opening += errors[:, None] * errors
        self._departure.update(
            experts.fixed_part.features[0], arm, reward - experts.fixed_part.prior.item(0, arm)
        )
        self._fresh.update_row(context, arm, reward)
        state.clicks = state.clicks and reward in _CLICKS
        self._pooled.update_row(context, arm, reward - self._level)
        state.rows += 1
        state.pooled_rows += 1

    def _predict_with(self, model: Model, contexts: Floats, needs: Needs) -> tuple[Floats, Floats]:
        """Return one model's (n, K) means and standard deviations, as rewards."""
        if len(contexts) == 1:
            return model.predict_row(contexts[0], needs).as_rewards()
        return model.predict(Offers(contexts, self.catalogue), needs).as_rewards()

    def _fixed_in_task(self, contexts: Floats, needs: Needs) -> _FixedInTask:
        return _FixedInTask(
            *self._predict_with(self._prior, contexts, needs), self._departure.features(contexts)
        )

    def _predict_experts(
        self, contexts: Floats, needs: Needs, fixed_part: _FixedInTask | None = None
    ) -> _ExpertPredictions:
        needs = Needs(needs.sd)
        fixed_part = fixed_part or self._fixed_in_task(contexts, needs)
        prior, prior_sd, features = fixed_part
        means, sds = means_and_sds = np.empty((2, 3, *prior.shape))
        means[FRESH], sds[FRESH] = self._predict_with(self._fresh, contexts, needs)
        means[POOLED], sds[POOLED] = self._predict_with(self._pooled, contexts, needs)
        mean, sd = self._departure.predict(features)
        if level := self._level:
            means[POOLED] += level
        np.add(prior, mean, means[ADAPTED])
        np.hypot(prior_sd, sd, sds[ADAPTED])
        return _ExpertPredictions(means_and_sds, fixed_part)

    def _stacked(self, experts: _ExpertPredictions) -> Prediction:
        """Average the experts' means, and their standard deviations, with the stacking weights."""
        _, _, n, n_arms = experts.means_and_sds.shape
        mixed = (self.state.mixture.weights @ experts.means_and_sds.reshape(2, 3, -1)).reshape(2, n, n_arms)
        return Prediction(mixed[0], mixed[1])

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        if not self.state.has_prior:
            return self._fresh.predict(offers, needs)
        mixed = self._stacked(self._predict_experts(offers.contexts, needs))
        return Prediction(offers.by_slot(mixed.mean), offers.by_slot(mixed.sd))

    def predict_row(self, context: Floats, needs: Needs) -> Prediction:
        if not self.state.has_prior:
            return self._fresh.predict_row(context, needs)
        return self._stacked(self._predict_experts(context[None], needs))

    def play(self, offers: Offers, block: Block, rule: Rule) -> None:
        if not self.state.has_prior:
            self._fresh.play(offers, block, rule)
            shown = shown_by(offers, block, block.events)
            self._pooled.update(shown)
            self._count_without_prior(shown)
        elif offers.offered is None and np.array_equal(block.events[1::2], ~block.events[::2]):
            self._play_in_turn(offers, block, rule)
        else:
            super().play(offers, block, rule)

    def _play_in_turn(self, offers: Offers, block: Block, rule: Rule) -> None:
        """Play a block in which each choice is followed at once by its reward, so that one prediction serves both."""
        counts = offers.counts
        rows = block.events[::2]
        fixed_part = self._fixed_in_task(offers.contexts[rows], Needs(rule.needs.sd))
        fixed_by_row = zip(*(part[:, None] for part in fixed_part), strict=True)
        for row, fixed_in_row in zip(rows.tolist(), fixed_by_row, strict=True):
            this_row = slice(row, row + 1)
            experts = self._predict_experts(
                offers.contexts[this_row], rule.needs, _FixedInTask(*fixed_in_row)
            )
            rule.choose(
                self._stacked(experts),
                counts[this_row],
                block.rounds[this_row],
                block.slots[this_row],
                block.probabilities[this_row],
            )
            arm = block.slots.item(row)
            reward = block.rewards.item(row, arm)
            if not math.isnan(reward):
                self._learn(offers.contexts[row], experts, arm, reward)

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
