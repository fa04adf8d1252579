"""Describes a run of rounds as a block: an ordered list of "choose an arm" and "show a reward" events."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.compiling import inlined
from cbandit.core.offers import Logged, Offers


class Block(NamedTuple):
    """The events to carry out on n rounds of offers, and the arrays that they read and write.

    Compiled loops take a block as it is. There are two kinds of event:

    - `i >= 0` asks for a choice in row i. Write `slots[i]`, and `probabilities[i]` unless that array has no rows.
    - `~i` shows the reward `rewards[i, slots[i]]`. Skip it if that is NaN, as it is when a log recorded another
      arm. No other entry of `rewards` may be read.

    A policy that learns after every round gets `0, ~0, 1, ~1, ...`. Under batches and delays rewards come later, so a
    block may hold only a row's choice, or only its reward with the slot already filled in. A frozen policy is shown
    no rewards.
    """

    events: Ints
    rewards: Floats  # (n, width)
    rounds: Ints  # (n,): each row's round, counted from 1 at the first scored round
    slots: Ints  # (n,)
    probabilities: Floats  # (n, width), or (0, width) if probabilities are not wanted


def reward_block(logged: Logged) -> Block:
    """Return a block that shows these logged rewards and asks for no choice. Its slots are places in the catalogue."""
    rows = np.arange(len(logged))
    n_arms = len(logged.offers.catalogue)
    rewards = np.repeat(logged.rewards[:, None], n_arms, axis=1)
    return Block(~rows, rewards, rows, np.ascontiguousarray(logged.arms), np.empty((0, n_arms)))


def shown_by(offers: Offers, block: Block, events: Ints) -> Logged:
    """Return the rewards that these events show, as a log. The slots of their rows must already be chosen."""
    rows = ~events[events < 0]
    rows = rows[~np.isnan(block.rewards[rows, block.slots[rows]])]
    return Logged(offers[rows], block.slots[rows], block.rewards[rows, block.slots[rows]])


def runs_of(events: Ints) -> list[Ints]:
    """Split events into runs that are all choices or all rewards."""
    return np.split(events, np.flatnonzero(np.diff(events < 0)) + 1)


def play_part(offers: Offers, block: Block, events: Ints, play: Callable[[Offers, Block], None]) -> None:
    """Play some of a block's events, and copy the choices back into the block.

    `play` is given a smaller block that holds only the rows that those events touch.
    """
    if len(events) == len(block.events):
        play(offers, block)
    elif len(events):
        is_reward = events < 0
        rows, renumbered = np.unique(np.where(is_reward, ~events, events), return_inverse=True)
        probability_rows = rows if len(block.probabilities) else rows[:0]
        part_events = np.where(is_reward, ~renumbered, renumbered)
        part = Block(
            part_events,
            block.rewards[rows],
            block.rounds[rows],
            block.slots[rows],
            block.probabilities[probability_rows],
        )
        play(offers[rows], part)
        block.slots[rows], block.probabilities[probability_rows] = part.slots, part.probabilities


@inlined
def record(block: Block, row: int, slot: int, p: Floats) -> None:
    """Write a row's chosen slot into the block, and the probabilities `p` if the block wants them."""
    block.slots[row] = slot
    if len(block.probabilities):
        for a in range(len(p)):  # the slots after a round's options stay at 0
            block.probabilities[row, a] = p[a]
