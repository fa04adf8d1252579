"""The settings that say which rewards policies are shown, and when: training rounds, batches and delays."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Discriminator, Field, NonNegativeFloat, Tag, model_validator

from cbandit.agents.driver import Feedback
from cbandit.core.arrays import Ints
from cbandit.core.settings import BareWord, Spec, count_of, refuse
from cbandit.core.streams import Streams

LONGEST = 10**12  # the most rounds that a setting may give
RoundCount = Annotated[int, Field(ge=0, le=LONGEST)]


class MeanDelaySpec(Spec):
    """Random delays from a geometric or a Poisson distribution."""

    kind: Literal["geometric", "poisson"]
    """The distribution of the delays."""
    mean: Annotated[float, Field(ge=0, le=LONGEST)] = 10.0
    """The mean delay, in rounds."""

    def draw(self, rng: np.random.Generator, n: int) -> Ints:
        if self.kind == "poisson":
            return rng.poisson(self.mean, n)
        return rng.geometric(1 / (1 + self.mean), n) - 1  # NumPy's starts at 1, and a delay may be 0


class UniformDelaySpec(Spec):
    """Random delays from a uniform distribution."""

    kind: Literal["uniform"] = "uniform"
    """Every delay from `low` to `high` is equally likely."""
    low: RoundCount = 0
    """The shortest delay, in rounds."""
    high: RoundCount = 20
    """The longest delay, in rounds."""

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.high < self.low:
            raise refuse("high", f"it must be at least `low`, which is {self.low}.")
        return self

    def draw(self, rng: np.random.Generator, n: int) -> Ints:
        return rng.integers(self.low, self.high + 1, n)


def _delay_tag(given: Any) -> str:
    """Tell a distribution of delays, given as a word or a mapping, from a fixed number of rounds."""
    is_word = isinstance(given, str) and given[:1].isalpha()
    return "random" if is_word or isinstance(given, dict | Spec) else "fixed"


class ProtocolSpec(Spec):
    """Which rewards the policies are shown, and when."""

    train: NonNegativeFloat = 0.0
    """The training rounds, as a share below 1 or a count. They come first, show every reward and are not scored."""
    learn: bool = True
    """Whether policies go on learning from their own choices."""
    batch: Annotated[int, Field(ge=1, le=LONGEST)] = 1
    """The number of rounds in a batch. Rewards are shown only at the end of a batch."""
    delay: Annotated[
        Annotated[RoundCount, Tag("fixed")]
        | Annotated[MeanDelaySpec | UniformDelaySpec, Field(discriminator="kind"), BareWord, Tag("random")],
        Discriminator(_delay_tag),
    ] = 0
    """The rounds that pass before a reward is shown: a count, or a distribution."""
    test: RoundCount = 0
    """New rounds on which each finished policy's greedy choices are scored, for `simple_regret`."""

    @model_validator(mode="after")
    def _check_train(self) -> Self:
        if self.train >= 1 and self.train % 1:
            raise refuse("train", "give a share below 1, or a whole number of rounds.")
        return self

    def unused_keys(self) -> dict[str, str]:
        if self.learn:
            return {}
        return dict.fromkeys(("batch", "delay"), "with `learn: false` no reward is shown.")

    def training_rounds(self, total: int) -> int:
        return count_of(self.train, total)

    def feedback(self, streams: Streams) -> Feedback:
        """Return the timing of rewards for one policy. Every policy in a replication gets the same delays."""
        delay = self.delay
        rng = streams("delays")
        if isinstance(delay, int):
            return Feedback(self.learn, self.batch, (lambda n: np.full(n, delay)) if delay else None)
        return Feedback(self.learn, self.batch, lambda n: delay.draw(rng, n))
