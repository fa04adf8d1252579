"""A policy on encoded contexts: what simulations play, logs evaluate, and `Policy` serves."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cbandit.agents.rules.basic import Generators
from cbandit.agents.transforms import Identity, Transform
from cbandit.core.arrays import Floats, Ints
from cbandit.core.blocks import Block, play_part
from cbandit.core.offers import Catalogue, Logged, Offers
from cbandit.core.prediction import Needs, Prediction, Rule, click_chances
from cbandit.core.state import Plain, plain, rebuilt, require
from cbandit.models.base import Model

_ROWS_AT_ONCE = 4096


class Choices(NamedTuple):
    """For n rounds, by slot."""

    slots: Ints
    probabilities: Floats  # NaN in a row where a user's class returned a bare arm
    scores: Floats  # expected rewards. NaN from a policy that does not estimate them

    def by_arm(self, offers: Offers) -> tuple[Floats, Floats]:
        """Probabilities and scores. A drawn arm stands in, without bias, for probabilities that are not told."""
        drawn = np.arange(offers.width) == self.slots[:, None]
        chances = np.where(np.isnan(self.probabilities), drawn, self.probabilities)
        return offers.by_arm(chances), offers.by_arm(self.scores, np.nan)


class Agent(ABC):
    """Asking for probabilities changes no choice, and choosing teaches it nothing."""

    block_size = 1 << 20
    """The most events that it wants in one block."""
    wants_raw = False
    """Whether its offers must carry their values from before encoding."""

    def __init__(self, catalogue: Catalogue, generators: Generators) -> None:
        self.catalogue, self.generators = catalogue, generators
        self.transform: Transform = Identity()
        self.map_contexts: Callable[[Floats], Floats] | None = (
            None  # the transform, where agents share its work
        )
        self.clock = 0  # the rounds that `fit` and `update` have shown it

    @property
    def rng(self) -> np.random.Generator:
        return self.generators[0]

    def transformed(self, offers: Offers) -> Offers:
        contexts = (self.map_contexts or self.transform)(offers.contexts)
        return offers if contexts is offers.contexts else replace(offers, contexts=contexts)

    @abstractmethod
    def play(self, offers: Offers, block: Block) -> None:
        """Carry out a block, on offers that are already transformed."""

    @abstractmethod
    def fit(self, logged: Logged, n_rounds: int) -> None:
        """Learn from training rounds or a log, already transformed, before anything else."""

    def update(self, logged: Logged) -> None:
        self._learn(replace(logged, offers=self.transformed(logged.offers)))
        self.clock += len(logged)

    @abstractmethod
    def _learn(self, logged: Logged) -> None: ...

    def decide(self, offers: Offers) -> Choices:
        """Every row is the next round, so none depends on its place among them."""
        n, shape = len(offers), (len(offers), offers.width)
        choices = Choices(np.zeros(n, np.int64), np.zeros(shape), np.full(shape, np.nan))
        for start in range(0, n, _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            part = self.transformed(offers[rows])
            self._decide(
                part, np.full(len(part), self.clock + 1), Choices._make(own[rows] for own in choices)
            )
        return choices

    @abstractmethod
    def _decide(self, offers: Offers, rounds: Ints, choices: Choices) -> None:
        """Fill in the choices."""

    def reseed(self, seed: int | None) -> None:
        for own, fresh in zip(self.generators, np.random.default_rng(seed).spawn(2), strict=True):
            own.bit_generator.state = fresh.bit_generator.state

    def saved(self) -> Plain:
        generators = [generator.bit_generator.state for generator in self.generators]
        return {"transform": plain(self.transform), "clock": self.clock, "generators": generators}

    def restore(self, saved: Plain) -> None:
        """Carry on from what `saved` gave, in an agent with the same settings. Bad data raises ValueError."""
        self.transform, self.clock = rebuilt(Transform, saved["transform"]), rebuilt(int, saved["clock"])
        for generator, state in zip(self.generators, saved["generators"], strict=True):
            generator.bit_generator.state = state


class ModelAgent(Agent):
    """A model and a rule."""

    def __init__(
        self, model: Model, rule: Rule, generators: Generators, trained_rule: Rule | None = None
    ) -> None:
        """`trained_rule` stands in from the end of training until the next reward is shown."""
        super().__init__(model.catalogue, generators)
        self.model, self.block_size = model, model.block_size
        self.rule = self._learning_rule = rule
        self._trained_rule = trained_rule or rule
        n_arms = len(model.catalogue)
        self._row = np.full(1, n_arms), np.ones(1, np.int64), np.zeros(1, np.int64), np.zeros((1, n_arms))

    def fit(self, logged: Logged, n_rounds: int) -> None:
        self.model.fit(logged)
        self.clock, self.rule = n_rounds, self._trained_rule

    def play(self, offers: Offers, block: Block) -> None:
        if self.rule is not self._learning_rule and (shown := block.events < 0).any():
            before, after = np.split(block.events, [shown.argmax()])
            play_part(offers, block, before, self.play)
            self.rule = self._learning_rule
            play_part(offers, block, after, self.play)
        else:
            self.model.play(offers, block, self.rule)

    def _learn(self, logged: Logged) -> None:
        if len(logged):
            self.model.update(logged)
            self.rule = self._learning_rule

    def _decide(self, offers: Offers, rounds: Ints, choices: Choices) -> None:
        prediction = self.model.predict(offers, self.rule.needs)
        self.rule.choose(prediction, offers.counts, rounds, choices.slots, choices.probabilities)
        choices.scores[:] = self._scores(prediction)

    def _scores(self, prediction: Prediction) -> Floats:
        if not self.model.estimates_rewards:
            return np.full(prediction.mean.shape, np.nan)
        return click_chances(prediction.mean) if prediction.log_odds else prediction.mean

    def decide_row(
        self, context: Floats, offered: list[int] | None = None
    ) -> tuple[int, list[float], list[float]]:
        """`decide` for one context and fixed arms, without the cost of making arrays. It answers by slot."""
        counts, rounds, slots, probabilities = self._row
        context, needs, rounds[0] = self.transform.row(context), self.rule.needs, self.clock + 1
        if offered is None:
            prediction = self.model.predict_row(context, needs)
        else:  # without the bonus, which lets a model neglect the arms that trail one that may not be offered
            mean, sd, root, ellipsoid, log_odds = self.model.predict_row(
                context, Needs(needs.sd, needs.joint, needs.ellipsoid)
            )
            own = np.array(offered)
            prediction = Prediction(
                mean.take(own, 1),
                sd.take(own, 1),
                root.take(own, 1) if len(root) else root,
                ellipsoid,
                log_odds,
            )
        scores = self._scores(prediction).tolist()[0]
        counts[0] = len(scores)
        self.rule.choose(prediction, counts, rounds, slots, probabilities)
        return slots.item(), probabilities.tolist()[0][: len(scores)], scores

    def update_row(self, context: Floats, arm: int, reward: float) -> None:
        self.model.update_row(self.transform.row(context), arm, reward)
        self.clock, self.rule = self.clock + 1, self._learning_rule

    def saved(self) -> Plain:
        rules = {"rule": self._learning_rule.numbers, "just_trained": self.rule is not self._learning_rule}
        return super().saved() | rules | {"model": self.model.saved()}

    def restore(self, saved: Plain) -> None:
        super().restore(saved)
        self.model.restore(saved["model"])
        numbers = rebuilt(Floats, saved["rule"])
        require(numbers.shape == self._learning_rule.numbers.shape)
        self._learning_rule.numbers[:] = numbers
        self.rule = self._trained_rule if saved["just_trained"] else self._learning_rule
