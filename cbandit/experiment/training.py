"""Builds and trains policies, doing identical work once."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

import numpy as np

from cbandit.arrays import Bools, Floats, Ints
from cbandit.config.models import Workshop
from cbandit.config.policies import ComposedSpec
from cbandit.config.shelf import Shelf
from cbandit.copulas.vine import FEWEST_VINE_ROWS
from cbandit.environments.base import CHUNK
from cbandit.experiment.jobs import Entry
from cbandit.experiment.stopwatch import Stopwatch
from cbandit.play import Driver, Feedback
from cbandit.policies.base import Observations, Policy, Problem
from cbandit.policies.composed import FrozenModel
from cbandit.policies.offered import choose_among
from cbandit.streams import Streams

Made = TypeVar("Made")

SAMPLE_ROWS = 500  # for a transform and for scales, when there are no training rounds
MOST_SAMPLE_ROWS = 5000


def sample_rows(entry: Entry, n_training: int) -> tuple[int, int]:
    """How many of the first contexts fit the policy's transform, and how many its model may look at."""
    rows = min(n_training, MOST_SAMPLE_ROWS) if n_training >= FEWEST_VINE_ROWS else SAMPLE_ROWS
    return rows, max(rows, entry.policy.model.sample_rows if isinstance(entry.policy, ComposedSpec) else 0)


@dataclass(frozen=True)
class Training:
    """The first rows of the bench's contexts, and what they show."""

    rewards: Floats  # (n, K) for every arm, or (n,) for `arms`
    arms: Ints | None = None

    def observations(self, contexts: Floats) -> Observations:
        if self.arms is None:
            return Observations.of_every_arm(contexts, self.rewards)
        return Observations(contexts, self.arms, self.rewards, np.ones(len(self.arms)))


@dataclass(frozen=True)
class Player:
    """A policy behind its transform and its driver."""

    transform: Callable[[Floats], Floats]
    driver: Driver
    n_arms: int
    fitted: dict[str, Any]

    def play(self, contexts: Floats, rewards: Floats) -> tuple[Ints, Floats]:
        return self.driver.play(self.transform(contexts), rewards)

    def decide(self, contexts: Floats, offered: Bools | None = None) -> tuple[Ints, Floats]:
        """Arms, and (n, K) probabilities if they were asked for, with no reward shown.

        `offered` is an (n, K) mask of the arms that may be chosen. A user's policy that returns a bare arm has probabilities of NaN.
        """
        parts = [contexts[start : start + CHUNK] for start in range(0, len(contexts), CHUNK)]
        arms, probabilities = zip(
            *(self.play(x, np.full((len(x), self.n_arms), np.nan)) for x in parts), strict=True
        )
        chosen, chances = np.concatenate(arms), np.concatenate(probabilities)
        if offered is not None and (rows := ~offered.all(axis=1)).any():
            known = np.where(np.isnan(chances), np.eye(self.n_arms)[chosen], chances)[rows]
            x = self.transform(contexts[rows])
            chosen[rows], chances[rows] = choose_among(self.driver.policy, x, offered[rows], known)
        return chosen, chances


class _Remembered(Generic[Made]):
    """Policies that share a function call it in turn on the very same array."""

    def __init__(self, function: Callable[[Floats], Made], stopwatch: Stopwatch, account: Hashable) -> None:
        self._function, self._stopwatch, self._account = function, stopwatch, account
        self._last: tuple[Floats, Made] | None = None

    def __call__(self, contexts: Floats) -> Made:
        if self._last is None or self._last[0] is not contexts:
            with self._stopwatch.charging(self._account):
                self._last = contexts, self._function(contexts)
        return self._last[1]


class Bench:
    """Makes the players of one replication, or of one fold of a log."""

    def __init__(
        self,
        contexts: Floats,
        arms: tuple[str, ...],
        shelf: Shelf,
        streams: Streams,
        arm_features: Floats | None = None,
        stopwatch: Stopwatch | None = None,
    ) -> None:
        """`contexts` are the first ones: the training rows, and enough for `sample_rows` if there are more."""
        self._contexts, self._arms, self._arm_features = contexts, arms, arm_features
        self._shelf, self._streams = shelf, streams
        self.stopwatch = stopwatch or Stopwatch()
        self._shared: dict[Hashable, object] = {}

    def _share(self, account: Hashable, entry: Entry, make: Callable[[], Made]) -> Made:
        self.stopwatch.share(account, entry.key)
        if account not in self._shared:
            with self.stopwatch.charging(account):
                self._shared[account] = make()
        return cast(Made, self._shared[account])

    def player(
        self, entry: Entry, training: Training | None, feedback: Feedback, probabilities: bool
    ) -> Player:
        spec, n_training = entry.policy, len(training.rewards) if training else 0
        transform_rows, model_rows = sample_rows(entry, n_training)
        account = (spec.transform, transform_rows)
        transform = self._share(account, entry, lambda: spec.transform.fit(self._contexts[:transform_rows]))

        def transformed(rows: int) -> Floats:
            own = (account, rows)
            return self._share(
                own, entry, lambda: np.ascontiguousarray(transform.training(self._contexts[:rows]))
            )

        problem = Problem(len(self._arms), transformed(model_rows), self._arm_features)
        workshop = Workshop(problem, self._arms, self._shelf, self._streams)
        rng = self._streams(f"policy {entry.name}")
        policy: Policy
        if isinstance(spec, ComposedSpec) and spec.model.costly and training and not feedback.learn:
            model_account = (account, n_training, spec.model.model_dump_json())

            def freeze() -> FrozenModel:
                model = spec.model.build(workshop)
                model.fit(training.observations(transformed(n_training)))
                return FrozenModel(_Remembered(model.predict, self.stopwatch, model_account))

            policy = spec.with_model(self._share(model_account, entry, freeze), rng)
        else:
            policy = spec.build(workshop, rng)
            if training:
                policy.fit(training.observations(transformed(n_training)))

        def apply(contexts: Floats) -> Floats:
            return np.ascontiguousarray(transform.apply(contexts))

        shared = self._share((account, "apply"), entry, lambda: _Remembered(apply, self.stopwatch, account))
        return Player(shared, Driver(policy, feedback, probabilities), len(self._arms), transform.fitted)
