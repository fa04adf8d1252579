"""The rows that `auto` remembers, and the units in which its experts see them."""

from typing import Annotated, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.core.compiling import inner
from cbandit.core.state import Shape, Within
from cbandit.learn.tails import reward_bounds


class History(NamedTuple):
    """The latest rows, then room for those that arrive before the next refit.

    Experts see a reward only as its payoff, (reward - low) / (high - low), so none depends on the rewards'
    origin or unit. A refit draws the payoffs of extreme rewards in to 0 or 1.
    """

    contexts: Annotated[Singles, Shape("room", "d")]  # scaled
    arms: Annotated[Ints, Shape("room"), Within(0, "K")]
    rewards: Annotated[Floats, Shape("room")]
    payoffs: Annotated[Floats, Shape("room")]
    weights: Annotated[Floats, Shape("room")]
    size: Annotated[Ints, Shape(1), Within(0, "room + 1")]  # the rows in use
    admitted: int  # the rows that the units were chosen for
    low: float
    high: float
    binary: bool  # whether every payoff is 0 or 1

    def emptied(self) -> History:
        """The same units, with no rows and no room."""
        empty = new_history(self.contexts[:0], self.arms[:0], self.rewards[:0], 0, [self.low, self.high])
        return empty._replace(admitted=self.admitted, low=self.low, high=self.high, binary=self.binary)


def new_history(
    contexts: Singles,
    arms: Ints,
    rewards: Floats,
    room: int,
    coming: list[float],
    weights: Floats | None = None,
) -> History:
    """These rows and room for more, in units that also suit the `coming` rewards."""
    every = np.append(rewards, coming)
    low, high = reward_bounds(every)
    return History(
        np.pad(contexts, ((0, room), (0, 0))),
        np.pad(arms, (0, room)),
        np.pad(rewards, (0, room)),
        np.pad((rewards.clip(low, high) - low) / (high - low or 1.0), (0, room)),
        np.pad(np.ones(len(arms)) if weights is None else weights, (0, room), constant_values=1),
        np.array([len(arms)]),
        len(every),
        low,
        high,
        bool(((every <= low) | (every >= high)).all()),
    )


def conversion(old: History, new: History) -> tuple[float, float]:
    """The factor and the shift that turn old payoffs into new ones."""
    span = new.high - new.low
    return ((old.high - old.low) / span, (old.low - new.low) / span) if span else (1.0, 0.0)


@inner
def remember(history: History, x: Singles, arm: int, reward: float) -> bool:
    """Append a row, unless there is no room or the units do not suit its reward."""
    row, low, high = history.size[0], history.low, history.high
    span = high - low
    suits = (reward == low) | (reward == high) if history.binary else low - span <= reward <= high + span
    if row == len(history.arms) or not (suits or row < history.admitted):
        return False
    for j in range(len(x)):
        history.contexts[row, j] = x[j]
    history.arms[row], history.rewards[row] = arm, reward
    if row < history.admitted:
        reward = min(max(reward, low), high)
    # Compiled division may round, and a win must be exactly 1.
    history.payoffs[row] = 1.0 if span and reward == high else (reward - low) / (span if span else 1.0)
    history.size[0] += 1
    return True
