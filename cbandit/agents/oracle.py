"""The oracle baseline, which picks the best expected reward in every round. No policy can beat it on average."""

from typing import NoReturn

import numpy as np

from cbandit.agents.agent import Agent, Choices
from cbandit.core.arrays import Ints
from cbandit.core.blocks import Block
from cbandit.core.draws import draw_marked
from cbandit.core.errors import InputError
from cbandit.core.offers import NO_ARM, Logged, Offers

ORACLE_ONLY_IN_PLAY = (
    "oracle reads the environment's expected rewards, so it is only a mark for simulations and tables"
)


class OracleAgent(Agent):
    """The only agent that reads its block's rewards before choosing. It is given the expected rewards, if known."""

    def play(self, offers: Offers, block: Block) -> None:
        rows = block.events[block.events >= 0]
        expected = np.where(offers.arms[rows] == NO_ARM, -np.inf, block.rewards[rows])
        best = expected == expected.max(axis=1, keepdims=True)
        block.slots[rows] = draw_marked(best, self.rng)
        if len(block.probabilities):
            block.probabilities[rows] = best / best.sum(axis=1, keepdims=True)

    def fit(self, logged: Logged, n_rounds: int) -> None:
        """Do nothing, since the oracle has nothing to learn."""

    def _learn(self, logged: Logged) -> None:
        """Do nothing, since the oracle has nothing to learn."""

    def _decide(self, offers: Offers, rounds: Ints, choices: Choices) -> NoReturn:
        raise InputError(f"{ORACLE_ONLY_IN_PLAY}.")
