"""Stores the latest rows that `auto` has learned from, and rescales their rewards to the payoffs its experts see."""

from typing import Annotated, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.core.compiling import borrowing
from cbandit.core.state import Shape, Within
from cbandit.learn.tails import reward_bounds


class History(NamedTuple):
    """The latest rows, in arrays with spare capacity for those that arrive before the next refit.

    The experts see a reward only as its payoff, (reward - low) / (high - low), so none of them depends on the
    rewards' origin or unit. A refit winsorises extreme rewards to `low` or `high`, which makes their payoffs 0 or 1.
    Until then, a new row's payoff may lie anywhere in [-1, 2].
    """

    contexts: Annotated[Singles, Shape("capacity", "d")]  # after scaling
    arms: Annotated[Ints, Shape("capacity"), Within(0, "K")]
    rewards: Annotated[Floats, Shape("capacity")]  # less `seasons`, and without winsorising
    seasons: Annotated[Floats, Shape("capacity")]  # what was subtracted from each reward: see learn/season.py
    payoffs: Annotated[Floats, Shape("capacity")]
    weights: Annotated[Floats, Shape("capacity")]
    size: Annotated[Ints, Shape(1), Within(0, "capacity + 1")]  # the number of rows in use
    # The number of leading rows whose rewards `low` and `high` were computed from. Some may be yet to be appended.
    admitted: int
    low: float
    high: float
    binary: bool  # whether every payoff is 0 or 1

    def emptied(self) -> History:
        """Return a history with the same range of rewards, but no rows and no capacity."""
        empty = new_history(self.contexts[:0], self.arms[:0], self.rewards[:0], 0, [self.low, self.high])
        return empty._replace(admitted=self.admitted, low=self.low, high=self.high, binary=self.binary)


def new_history(
    contexts: Singles,
    arms: Ints,
    rewards: Floats,
    spare_rows: int,
    next_rewards: list[float],
    weights: Floats | None = None,
    seasons: Floats | None = None,
) -> History:
    """Return a history of these rows, with capacity for `spare_rows` more.

    `next_rewards` are those of the rows that will be appended next. They count towards `low` and `high`.
    """
    all_rewards = np.append(rewards, next_rewards)
    low, high = reward_bounds(all_rewards)
    return History(
        np.pad(contexts, ((0, spare_rows), (0, 0))),
        np.pad(arms, (0, spare_rows)),
        np.pad(rewards, (0, spare_rows)),
        np.pad(np.zeros(len(arms)) if seasons is None else seasons, (0, spare_rows)),
        np.pad((rewards.clip(low, high) - low) / (high - low or 1.0), (0, spare_rows)),
        np.pad(np.ones(len(arms)) if weights is None else weights, (0, spare_rows), constant_values=1),
        np.array([len(arms)]),
        len(all_rewards),
        low,
        high,
        bool(((all_rewards <= low) | (all_rewards >= high)).all()),
    )


def usual_context(history: History) -> Singles:
    """Return each feature's median over some of the rows. For a 0/1 flag that is its commoner value."""
    rows = np.sort(history.contexts[: max(min(history.size[0], 64), 1)], axis=0)
    return np.array(rows[len(rows) // 2])


def payoff_conversion(old: History, new: History) -> tuple[float, float]:
    """Return the factor and the shift for which a reward's new payoff is factor × its old payoff + shift."""
    span = new.high - new.low
    return ((old.high - old.low) / span, (old.low - new.low) / span) if span else (1.0, 0.0)


@borrowing
def remember(history: History, x: Singles, arm: int, reward: float) -> bool:
    """Append a row and return True, or return False if a refit must come first.

    A refit is needed when the history is full, or when the reward calls for a new range: it is a third value among
    binary rewards, or lies further outside the range than the range is wide. A reward that the range was computed
    from needs no new one, and is winsorised. The row keeps the weight that is already in its place.
    """
    row = history.size[0]
    low, high = history.low, history.high
    span = high - low
    fits_range = (reward == low) | (reward == high) if history.binary else low - span <= reward <= high + span
    if row == len(history.arms) or not (fits_range or row < history.admitted):
        return False
    for j in range(len(x)):
        history.contexts[row, j] = x[j]
    history.arms[row] = arm
    history.rewards[row] = reward
    if row < history.admitted:
        reward = min(max(reward, low), high)
    # Under fast-math span / span may not come to 1, and other code recognises a win by a payoff of exactly 1.
    history.payoffs[row] = 1.0 if span and reward == high else (reward - low) / (span if span else 1.0)
    history.size[0] += 1
    return True
