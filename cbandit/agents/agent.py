"""A policy on encoded contexts: what simulations play, logs evaluate, and `Policy` serves."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

import numpy as np

from cbandit.agents.rules.basic import Generators
from cbandit.agents.transforms import Identity, Transform
from cbandit.core.arrays import Floats, Ints
from cbandit.core.blocks import Block, play_part
from cbandit.core.offers import Catalogue, Logged, Offers
from cbandit.core.prediction import Needs, Prediction, Rule, click_chances
from cbandit.core.state import Plain, Shape, Sizes, Stateful, plain, rebuilt
from cbandit.models.base import Model

_ROWS_AT_ONCE = 4096


class Choices(NamedTuple):
    """For n rounds, by slot."""

    slots: Ints
    probabilities: Floats  # NaN in a row where a user's class returned a bare arm
    scores: Floats  # expected rewards. NaN from a policy that does not estimate them

    def known_probabilities(self) -> Floats:
        """The probabilities. Where they are not known, the drawn arm stands in for them without bias."""
        drawn = np.arange(self.probabilities.shape[1]) == self.slots[:, None]
        return np.where(np.isnan(self.probabilities), drawn, self.probabilities)

    def by_arm(self, offers: Offers) -> tuple[Floats, Floats]:
        """`known_probabilities` and the scores, with a column for each arm."""
        return offers.by_arm(self.known_probabilities()), offers.by_arm(self.scores, np.nan)


class AgentState(NamedTuple):
    transform: Annotated[Transform, Sizes()]
    clock: int
    generators: Annotated[list[dict[str, Any]], Shape(2)]
    own: Plain  # what `Agent.own_state` gives


class Agent(Stateful, ABC):
    """Asking for probabilities changes no choice, and choosing teaches it nothing."""

    block_size = 1 << 20
    """The most events that it wants in one block."""
    wants_raw = False
    """Whether its offers must carry their values from before encoding."""
    decides_by_row = False
    """Whether `decide_row` can be used."""
    learns_by_row = False
    """Whether `update_row` can be used."""

    def __init__(self, catalogue: Catalogue, generators: Generators) -> None:
        self.catalogue, self.generators = catalogue, generators
        self.sizes = {}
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
        """Choose in each row as if it were the next round, so that none depends on its place among them."""
        return self._decide_in_chunks(offers, self.transformed)

    def decide_transformed(self, offers: Offers) -> Choices:
        return self._decide_in_chunks(offers, lambda offers: offers)

    def _decide_in_chunks(self, offers: Offers, transformed: Callable[[Offers], Offers]) -> Choices:
        n, shape = len(offers), (len(offers), offers.width)
        choices = Choices(np.zeros(n, np.int64), np.zeros(shape), np.full(shape, np.nan))
        for start in range(0, n, _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            part = transformed(offers[rows])
            self._decide(
                part, np.full(len(part), self.clock + 1), Choices._make(own[rows] for own in choices)
            )
        return choices

    def decide_row(
        self, context: Floats, offered: list[int] | None = None
    ) -> tuple[int, list[float], list[float]]:
        """`decide` for one context and fixed arms. Returns a slot, and each slot's probability and score."""
        offers = Offers(context[None], self.catalogue, None if offered is None else np.array([offered]))
        slots, probabilities, scores = self.decide(offers)
        return slots.item(), probabilities[0].tolist(), scores[0].tolist()

    def update_row(self, context: Floats, arm: int, reward: float) -> None:
        """`update` for one outcome with fixed arms."""
        self.update(Logged(Offers(context[None], self.catalogue), np.array([arm]), np.array([reward])))

    def refit(self, only_if_stale: bool = False) -> None:
        """See `Model.refit`."""

    def next_task(self) -> None:
        """See `Model.next_task`."""

    @abstractmethod
    def _decide(self, offers: Offers, rounds: Ints, choices: Choices) -> None:
        """Fill in the choices."""

    def reseed(self, seed: int | None) -> None:
        self.set_generators([fresh.bit_generator.state for fresh in np.random.default_rng(seed).spawn(2)])

    def set_generators(self, states: list[Any]) -> None:
        for generator, state in zip(self.generators, states, strict=True):
            generator.bit_generator.state = state

    def own_state(self) -> Plain:
        """What this kind of agent saves besides, as plain data."""
        return None

    def adopt_own(self, saved: Plain) -> None:
        """Carry on from what `own_state` gave."""

    def to_state(self) -> AgentState:
        generators = [dict(generator.bit_generator.state) for generator in self.generators]
        return AgentState(self.transform, self.clock, generators, self.own_state())

    def adopt(self, state: AgentState) -> None:
        self.transform, self.clock = state.transform, state.clock
        self.set_generators(state.generators)
        self.adopt_own(state.own)


class RuleState(NamedTuple):
    numbers: Annotated[Floats, Shape("numbers")]
    just_trained: bool  # no reward has come since training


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
        self.decides_by_row = not model.catalogue.items
        self.learns_by_row = self.decides_by_row and not model.reads_propensities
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
        """It reuses its arrays, since making them would take longer than the choice."""
        counts, rounds, slots, probabilities = self._row
        context, needs, rounds[0] = self.transform.row(context), self.rule.needs, self.clock + 1
        if offered is None:
            prediction = self.model.predict_row(context, needs)
        else:  # without the bonus, which lets a model neglect the arms that trail one that may not be offered
            mean, sd, root, ellipsoid, log_odds, statistics = self.model.predict_row(
                context, Needs(needs.sd, needs.joint, needs.ellipsoid)
            )
            own = np.array(offered)
            prediction = Prediction(
                mean.take(own, 1),
                sd.take(own, 1),
                root.take(own, 1) if len(root) else root,
                ellipsoid,
                log_odds,
                statistics.take(own, 1) if len(statistics) else statistics,
            )
        scores = self._scores(prediction).tolist()[0]
        counts[0] = len(scores)
        self.rule.choose(prediction, counts, rounds, slots, probabilities)
        return slots.item(), probabilities.tolist()[0][: len(scores)], scores

    def update_row(self, context: Floats, arm: int, reward: float) -> None:
        self.model.update_row(self.transform.row(context), arm, reward)
        self.clock, self.rule = self.clock + 1, self._learning_rule

    def refit(self, only_if_stale: bool = False) -> None:
        self.model.refit(only_if_stale)

    def next_task(self) -> None:
        self.model.next_task()

    @property
    def parts(self) -> Mapping[str, Stateful]:
        return {"model": self.model}

    def own_state(self) -> Plain:
        return plain(RuleState(self._learning_rule.numbers, self.rule is not self._learning_rule))

    def adopt_own(self, saved: Plain) -> None:
        numbers, just_trained = rebuilt(RuleState, saved, numbers=len(self._learning_rule.numbers))
        self._learning_rule.numbers[:] = numbers
        self.rule = self._trained_rule if just_trained else self._learning_rule
