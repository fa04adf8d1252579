"""A policy made of a model and a rule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from cbandit.arrays import Floats
from cbandit.policies.base import Block, Observations
from cbandit.policies.rules import Rule, choose_rows


class Chooser(NamedTuple):
    rule: Rule
    rng: np.random.Generator
    spare_rng: np.random.Generator  # for estimating probabilities, which must not disturb the choices


class Model(Protocol):
    """Beliefs about each arm's expected reward."""

    @property
    def block_size(self) -> int: ...

    def fit(self, seen: Observations) -> None:
        """Forget everything, and learn from these rows."""

    def predict(self, contexts: Floats) -> tuple[Floats, Floats]:
        """The (n, K) means and standard deviations, without observation noise. Changes nothing."""

    def play(self, block: Block, chooser: Chooser) -> None:
        """Carry out a block. The model runs the loop, so that it can learn between two choices."""


@dataclass(frozen=True)
class FrozenModel:
    """A trained model's predictions, which several rules can share."""

    predict: Callable[[Floats], tuple[Floats, Floats]]
    block_size: int = 1 << 20

    def fit(self, seen: Observations) -> None:
        raise TypeError("a frozen model does not learn")

    def play(self, block: Block, chooser: Chooser) -> None:
        choose_rows(block, *self.predict(block.contexts), chooser.rule, chooser.rng)


@dataclass(frozen=True)
class ComposedPolicy:
    model: Model
    chooser: Chooser

    @property
    def block_size(self) -> int:
        return self.model.block_size

    def fit(self, seen: Observations) -> None:
        self.model.fit(seen)

    def play(self, block: Block) -> None:
        self.model.play(block, self.chooser)
