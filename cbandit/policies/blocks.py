"""Taking blocks apart."""

from collections.abc import Callable

import numpy as np

from cbandit.arrays import Ints
from cbandit.policies.base import Block, Observations


def play_part(block: Block, events: Ints, play: Callable[[Block], None]) -> None:
    """Play some of a block's events as a block of their own, which holds only the rows that they touch."""
    if len(events) == len(block.events):
        play(block)
        return
    shown = events < 0
    rows, renumbered = np.unique(np.where(shown, ~events, events), return_inverse=True)
    asked = rows if len(block.probabilities) else rows[:0]
    part = Block(
        np.where(shown, ~renumbered, renumbered),
        block.contexts[rows],
        block.rewards[rows],
        block.rounds[rows],
        block.arms[rows],
        block.probabilities[asked],
    )
    play(part)
    block.arms[rows], block.probabilities[asked] = part.arms, part.probabilities


def shown_by(block: Block, events: Ints) -> Observations:
    """The rewards that these events showed, once they have been played."""
    rows = ~events[events < 0]
    rewards = block.rewards[rows, block.arms[rows]]
    seen = Observations(block.contexts[rows], block.arms[rows], rewards, np.ones(len(rows)))
    return seen.take(np.flatnonzero(~np.isnan(rewards)))
