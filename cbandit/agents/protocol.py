"""What policies are shown, and when."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Discriminator, Field, NonNegativeFloat, Tag, model_validator

from cbandit.agents.driver import Feedback
from cbandit.core.arrays import Ints
from cbandit.core.settings import BareWord, Spec, count_of, refuse
from cbandit.core.streams import Streams

LONGEST = 10**12
RoundCount = Annotated[int, Field(ge=0, le=LONGEST)]


class MeanDelaySpec(Spec):
    kind: Literal["geometric", "poisson"]
    """The distribution of the delays."""
    mean: Annotated[float, Field(ge=0, le=LONGEST)] = 10.0
    """The mean delay, in rounds."""

    def draw(self, rng: np.random.Generator, n: int) -> Ints:
        return (
            rng.poisson(self.mean, n) if self.kind == "poisson" else rng.geometric(1 / (1 + self.mean), n) - 1
        )


class UniformDelaySpec(Spec):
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


def _form(given: Any) -> str:
    is_word = isinstance(given, str) and given[:1].isalpha()
    return "random" if is_word or isinstance(given, dict | Spec) else "fixed"


class ProtocolSpec(Spec):
    train: NonNegativeFloat = 0.0
    """First rounds that show every arm's reward and are not scored: a share below 1, or a count."""
    learn: bool = True
    """Whether policies go on learning from their own choices."""
    batch: Annotated[int, Field(ge=1, le=LONGEST)] = 1
    """Rewards are shown only after every this many rounds."""
    delay: Annotated[
        Annotated[RoundCount, Tag("fixed")]
        | Annotated[MeanDelaySpec | UniformDelaySpec, Field(discriminator="kind"), BareWord, Tag("random")],
        Discriminator(_form),
    ] = 0
    """The rounds that pass before a reward is shown: a count, or a distribution."""

    @model_validator(mode="after")
    def _check_train(self) -> Self:
        if self.train >= 1 and self.train % 1:
            raise refuse("train", "give a share below 1, or a whole number of rounds.")
        return self

    def unused_keys(self) -> dict[str, str]:
        return (
            {} if self.learn else dict.fromkeys(("batch", "delay"), "with `learn: false` no reward is shown.")
        )

    def training_rounds(self, total: int) -> int:
        return count_of(self.train, total)

    def feedback(self, streams: Streams) -> Feedback:
        """Every policy meets the same delays."""
        delay, rng = self.delay, streams("delays")
        if isinstance(delay, int):
            return Feedback(self.learn, self.batch, (lambda n: np.full(n, delay)) if delay else None)
        return Feedback(self.learn, self.batch, lambda n: delay.draw(rng, n))
