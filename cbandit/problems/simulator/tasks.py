"""Simulates related tasks: the rounds are cut into equal stretches, and each has its own reward function."""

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
    """Related tasks. Each one's reward function is `common` times a shared draw, plus `spread` times its own draw."""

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
        """Return the rounds, counted from 0, at which the second and later tasks begin."""
        return np.arange(1, self.count) * n_rounds // self.count

    def reward_function(
        self, reward: RelatedRewardSpec, inputs: RewardInputs, n_rounds: int
    ) -> RewardFunction:
        """Draw the reward function of a whole replication, which changes at the start of each task.

        A given θ and a random walk apply only to the common part. For clicks, the parts are added as log-odds.
        """
        task_reward = reward if isinstance(reward, GPRewardSpec) else reward.but(theta=None, random_walk=0.0)
        task_inputs = inputs._replace(rng=inputs.rng.spawn(1)[0])
        common = _predictor(reward, inputs)
        mixed = _RelatedRewards(self, n_rounds, common, lambda: _predictor(task_reward, task_inputs))
        if isinstance(reward, LogisticRewardSpec):
            return lambda uniforms, contexts: reward.click_probabilities(mixed(uniforms, contexts))
        return mixed


def _predictor(reward: RelatedRewardSpec, inputs: RewardInputs) -> RewardFunction:
    """Draw a reward function on the scale on which parts are added, which for clicks is before the sigmoid."""
    if isinstance(reward, LogisticRewardSpec):
        return reward.predictor(inputs)
    return reward.reward_function(inputs)


class _RelatedRewards:
    """The common function plus the current task's own. It counts rounds, so it must be called on them in order."""

    def __init__(
        self, tasks: TasksSpec, n_rounds: int, common: RewardFunction, draw: Callable[[], RewardFunction]
    ) -> None:
        self._tasks = tasks
        self._starts = tasks.starts(n_rounds)
        self._common = common
        self._draw = draw
        self._task_part = draw()
        self._n_drawn = 0

    def __call__(self, uniforms: Floats, contexts: Floats) -> Floats:
        first, last = self._starts.searchsorted([self._n_drawn, self._n_drawn + len(contexts)])
        starts_in_chunk = self._starts[first:last] - self._n_drawn
        expected = self._tasks.common * self._common(uniforms, contexts).astype(np.float64)
        for stretch, rows in enumerate(np.split(np.arange(len(contexts)), starts_in_chunk)):
            if stretch > 0:  # the first stretch continues the task of the previous chunk
                self._task_part = self._draw()
            if len(rows):
                expected[rows] += self._tasks.spread * self._task_part(uniforms[rows], contexts[rows])
        self._n_drawn += len(contexts)
        return expected
