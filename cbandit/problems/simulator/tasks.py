"""Related tasks: the rounds are cut into stretches, and each has a reward function of its own."""

from collections.abc import Callable
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from cbandit.core.arrays import Floats, Ints
from cbandit.core.settings import Spec, refuse
from cbandit.problems.simulator.rewards import (
    GPRewardSpec,
    LinearRewardSpec,
    LogisticRewardSpec,
    RewardInputs,
)
from cbandit.problems.simulator.rounds import RewardFunction

RelatedRewardSpec = LinearRewardSpec | LogisticRewardSpec | GPRewardSpec


class TasksSpec(Spec):
    """A task's reward function is `common` times one that all share, plus `spread` times a draw of its own."""

    count: Annotated[int, Field(ge=2, le=1_000_000)] = 20
    """How many tasks the T rounds are cut into."""
    spread: Annotated[float, Field(ge=0, le=1e6)] = 0.3
    """The size of each task's own part."""
    common: Annotated[float, Field(ge=0, le=1e6)] = 1.0
    """The size of the part that all tasks share. 0 makes them unrelated."""

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if not (self.spread or self.common):
            raise refuse("spread", "with `common: 0` too, every arm would pay the same.")
        return self

    def starts(self, n_rounds: int) -> Ints:
        """The rounds, counted from 0, at which the second and later tasks begin."""
        return np.arange(1, self.count) * n_rounds // self.count

    def reward_function(
        self, reward: RelatedRewardSpec, inputs: RewardInputs, n_rounds: int
    ) -> RewardFunction:
        """A given θ, and a random walk, belong to the common part. Clicks are mixed as log-odds."""
        own = reward if isinstance(reward, GPRewardSpec) else reward.but(theta=None, random_walk=0.0)
        own_inputs = inputs._replace(rng=inputs.rng.spawn(1)[0])
        mixed = _Related(self, n_rounds, _predictor(reward, inputs), lambda: _predictor(own, own_inputs))
        if isinstance(reward, LogisticRewardSpec):
            return lambda uniforms, contexts: reward.chances(mixed(uniforms, contexts))
        return mixed


def _predictor(reward: RelatedRewardSpec, inputs: RewardInputs) -> RewardFunction:
    return (
        reward.predictor(inputs) if isinstance(reward, LogisticRewardSpec) else reward.reward_function(inputs)
    )


class _Related:
    """A reward function that is called on consecutive rounds."""

    def __init__(
        self, tasks: TasksSpec, n_rounds: int, common: RewardFunction, draw: Callable[[], RewardFunction]
    ) -> None:
        self._tasks, self._starts, self._common, self._draw = tasks, tasks.starts(n_rounds), common, draw
        self._own, self._drawn = draw(), 0

    def __call__(self, uniforms: Floats, contexts: Floats) -> Floats:
        cuts = self._starts[slice(*self._starts.searchsorted([self._drawn, self._drawn + len(contexts)]))]
        expected = self._tasks.common * self._common(uniforms, contexts).astype(np.float64)
        for task, rows in enumerate(np.split(np.arange(len(contexts)), cuts - self._drawn)):
            if task:
                self._own = self._draw()
            if len(rows):
                expected[rows] += self._tasks.spread * self._own(uniforms[rows], contexts[rows])
        self._drawn += len(contexts)
        return expected
