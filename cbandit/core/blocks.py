"""A stretch of play, as events to carry out in order."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.compiling import inlined
from cbandit.core.offers import Logged, Offers


class Block(NamedTuple):
    """It goes with n offers, and compiled loops take it as it is.

    An event `i >= 0` asks for a choice in row i: write `slots[i]`, and `probabilities[i]` unless that array
    has no rows. An event `~i` shows the reward `rewards[i, slots[i]]`; skip it if that is NaN, as in a log
    that holds another arm. No other entry of `rewards` may be read.

    Learning every round is `0, ~0, 1, ~1, ...`. Under batches and delays rewards come later, so a row may
    be only chosen, or only shown with its slot already filled in. A frozen policy is shown nothing.
    """

    events: Ints
    rewards: Floats  # (n, width)
    rounds: Ints  # (n,): each row's round, counted from 1 at the first scored round
    slots: Ints  # (n,)
    probabilities: Floats  # (n, width), or (0, width) when nobody asked


def showing(logged: Logged) -> Block:
    """The block that only shows these rewards, with every arm in its own slot."""
    rows, n_arms = np.arange(len(logged)), len(logged.offers.catalogue)
    rewards = np.repeat(logged.rewards[:, None], n_arms, axis=1)
    return Block(~rows, rewards, rows, np.ascontiguousarray(logged.arms), np.empty((0, n_arms)))


def shown_by(offers: Offers, block: Block, events: Ints) -> Logged:
    """The rewards that these events show, once their rows have been chosen."""
    rows = ~events[events < 0]
    rows = rows[~np.isnan(block.rewards[rows, block.slots[rows]])]
    return Logged(offers[rows], block.slots[rows], block.rewards[rows, block.slots[rows]])


def play_part(offers: Offers, block: Block, events: Ints, play: Callable[[Offers, Block], None]) -> None:
    """Play some of a block's events as a block of their own, which holds only the rows that they touch."""
    if len(events) == len(block.events):
        play(offers, block)
    elif len(events):
        shown = events < 0
        rows, renumbered = np.unique(np.where(shown, ~events, events), return_inverse=True)
        asked = rows if len(block.probabilities) else rows[:0]
        own = np.where(shown, ~renumbered, renumbered)
        part = Block(
            own, block.rewards[rows], block.rounds[rows], block.slots[rows], block.probabilities[asked]
        )
        play(offers[rows], part)
        block.slots[rows], block.probabilities[asked] = part.slots, part.probabilities


@inlined
def record(block: Block, row: int, slot: int, p: Floats) -> None:
    """Write a choice into its block."""
    block.slots[row] = slot
    if len(block.probabilities):
        for a in range(len(p)):  # the slots after a round's options stay at 0
            block.probabilities[row, a] = p[a]
