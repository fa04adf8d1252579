"""Says how a served policy explores: by a fixed share of random decisions, or as far as its uncertainty warrants."""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Literal

import numpy as np

from cbandit.agents.agent import Agent, Choices
from cbandit.agents.rules.basic import ThompsonSpec
from cbandit.core.arrays import Bools, Floats
from cbandit.core.errors import InputError
from cbandit.core.offers import NO_ARM, Offers
from cbandit.core.prediction import Prediction, Rule

Explore = float | Literal["auto"]

AUTO_RANDOM_SHARE = 0.02
"""The share of random decisions under `auto`. It keeps every arm in the log, so that a change in any can be seen."""
THOMPSON_SCALE = 0.3
"""Under `auto`, a greedy policy samples at this multiple of its standard deviations.

Full Thompson sampling explores too much where there are many contexts, since each teaches something about the others.
"""


def read_explore(given: object) -> Explore:
    """Check a value of `explore`, which a command gives as text."""
    if isinstance(given, str) and given.strip().lower() == "auto":
        return "auto"
    try:
        share = float(given) if isinstance(given, Real | str) else -1.0
    except ValueError:
        share = -1.0
    if not 0 <= share <= 1:
        raise InputError(f"explore = {given}: it should be from 0 to 1, or auto.")
    return share


def with_exploration[Chance: (float, Floats)](
    agent_chance: Chance, uniform_chance: Chance, explore: float
) -> Chance:
    """Return an arm's probability when a share `explore` of decisions is uniform over the available arms.

    Exploration also reaches unsupported arms, so that the next log can support them.
    """
    return (1 - explore) * agent_chance + explore * uniform_chance


@dataclass(frozen=True)
class Explorer:
    """An agent as it chooses when served, before a share of its decisions is made at random.

    An *untried* arm is one that a call offers and the agent does not know. It comes after the agent's own arms.
    """

    agent: Agent
    explore: Explore
    explores_by_itself: bool  # false for a batch model, and for a policy that always gives one arm

    @cached_property
    def random_share(self) -> float:
        return AUTO_RANDOM_SHARE if self.explore == "auto" else self.explore

    @property
    def samples(self) -> bool:
        """Whether Thompson sampling replaces the agent's rule. Any other rule than greedy explores as it is."""
        return self.explore == "auto" and self.agent.is_greedy

    @cached_property
    def _thompson(self) -> Rule:
        return ThompsonSpec(scale=THOMPSON_SCALE).build(self.agent.generators)

    def decide(self, offers: Offers) -> Choices:
        """Choose in each row, after setting aside a share for new arms."""
        known_offers, is_untried = self._split(offers)
        choices = self._decide_among_known(known_offers)
        novelty = self.agent.novelty if self.samples else None
        if not is_untried.any() and (novelty is None or not novelty.any()):
            return choices
        shares = self._new_arms_shares(offers, is_untried, novelty)
        rest = 1 - shares.sum(axis=1, keepdims=True)
        probabilities = shares + np.where(rest > 1e-9, rest * choices.probabilities, 0.0)
        is_passed = shares.cumsum(axis=1) > self.agent.rng.random((len(offers), 1)) * (1 - 1e-9)
        slots = np.where(is_passed.any(axis=1), is_passed.argmax(axis=1), choices.slots)
        return Choices(slots, probabilities, np.where(is_untried, np.nan, choices.scores))

    def _new_arms_shares(self, offers: Offers, is_untried: Bools, novelty: Floats | None) -> Floats:
        """Return the (n, width) probabilities that are set aside for new arms.

        An untried arm gets an even share if the policy explores, or has no other arm. An arm with few rows gets that
        times its novelty.
        """
        counts = offers.counts[:, None]
        has_no_other = is_untried.sum(axis=1, keepdims=True) == counts
        factors = np.zeros(offers.arms.shape)
        if novelty is not None:
            is_known = ~is_untried & (offers.arms != NO_ARM)
            factors = np.where(is_known, novelty[offers.arms * is_known], 0.0)
        tries = self.explores_by_itself or self.samples
        return np.asarray(np.where(is_untried, tries | has_no_other, factors) / counts)

    def predict(self, offers: Offers, sd: bool = True) -> tuple[Floats, Floats]:
        """Predict as `Agent.predict` does, with NaN for an untried arm and for an empty slot."""
        known_offers, is_untried = self._split(offers)
        means, sds = self.agent.predict(known_offers, sd)
        is_unknown = is_untried | (offers.arms == NO_ARM)
        return np.where(is_unknown, np.nan, means), np.where(is_unknown, np.nan, sds)

    def _split(self, offers: Offers) -> tuple[Offers, Bools]:
        """Return the offers without their untried arms, and an (n, width) mask of the slots that those had."""
        catalogue = self.agent.catalogue
        if catalogue.items or len(offers.catalogue) == len(catalogue):
            return offers, np.zeros((1, 1), bool)
        is_untried = offers.arms >= len(catalogue)
        known = np.where(is_untried, NO_ARM, offers.arms)
        known[:, 0] = np.maximum(
            known[:, 0], 0
        )  # an agent needs an arm in every row, though this one is not used
        return replace(offers, catalogue=catalogue, offered=known), is_untried

    def _decide_among_known(self, offers: Offers) -> Choices:
        if not self.samples:
            return self.agent.decide(offers)
        means, sds = self.agent.predict(offers)
        choices = Choices(np.zeros(len(offers), np.int64), np.zeros(means.shape), means)
        rounds = np.full(len(offers), self.agent.clock + 1)
        # The draws are independent, so quadrature gives their probabilities exactly.
        self._thompson.choose(
            Prediction(means, sds), offers.counts, rounds, choices.slots, choices.probabilities
        )
        return choices
