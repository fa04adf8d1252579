"""Defines `Agent`, a policy on encoded contexts, which simulations play, logs evaluate and `Policy` serves."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Annotated, Any, NamedTuple, Self

import numpy as np

from cbandit.agents.rules.basic import Generators, Greedy
from cbandit.agents.transforms import Identity, Transform
from cbandit.core.arrays import Floats, Ints
from cbandit.core.blocks import Block, play_part
from cbandit.core.growth import CannotGrow, Growth
from cbandit.core.offers import Catalogue, Logged, Offers
from cbandit.core.prediction import Needs, Prediction, Rule, probabilities_from_log_odds
from cbandit.core.state import Plain, Shape, Sizes, Stateful, plain, rebuilt
from cbandit.models.base import Model

_ROWS_AT_ONCE = 4096  # the rows that `decide` transforms and predicts together, which bounds its memory


class Choices(NamedTuple):
    """An agent's choices in n rounds, with each slot's probability and score."""

    slots: Ints  # (n,)
    probabilities: Floats  # (n, width). NaN in a row where a user's class returned a bare arm
    scores: Floats  # (n, width) expected rewards. NaN from a policy that does not estimate them

    def known_probabilities(self) -> Floats:
        """Return the probabilities. Unknown ones become 1 for the drawn slot and 0 elsewhere, which is unbiased."""
        drawn = np.arange(self.probabilities.shape[1]) == self.slots[:, None]
        return np.where(np.isnan(self.probabilities), drawn, self.probabilities)

    def by_arm(self, offers: Offers) -> tuple[Floats, Floats]:
        """Return `known_probabilities` and the scores, each with a column for every arm in the catalogue."""
        return offers.by_arm(self.known_probabilities()), offers.by_arm(self.scores, np.nan)


class AgentState(NamedTuple):
    """What every agent saves."""

    transform: Annotated[Transform, Sizes()]
    clock: int  # the rounds that it has learned from
    generators: Annotated[list[dict[str, Any]], Shape(2)]  # the states of their bit generators
    own: Plain  # what this kind of agent saves besides: see `Agent.extra_state`


class Agent(Stateful, ABC):
    """A policy that chooses arms for encoded contexts, and learns from their rewards.

    Asking for probabilities never changes a choice, and choosing teaches the agent nothing.
    """

    block_size = 1 << 20
    """The most events that the driver should give it in one block."""
    wants_raw = False
    """Whether its offers must carry their values from before encoding."""
    decides_by_row = False
    """Whether `decide_row` can be used."""
    learns_by_row = False
    """Whether `update_row` can be used."""

    def __init__(self, catalogue: Catalogue, generators: Generators) -> None:
        self.catalogue = catalogue
        self.generators = generators
        self.sizes = {}
        self.transform: Transform = Identity()
        # If set, this is called in place of `transform`, so that agents with the same transform share its results.
        self.map_contexts: Callable[[Floats], Floats] | None = None
        self.clock = 0  # the rounds that `fit` and `update` have shown it

    @property
    def rng(self) -> np.random.Generator:
        """The generator that choices are drawn from."""
        return self.generators[0]

    def transformed(self, offers: Offers) -> Offers:
        """Return the offers with the agent's transform applied to their contexts."""
        contexts = (self.map_contexts or self.transform)(offers.contexts)
        return offers if contexts is offers.contexts else replace(offers, contexts=contexts)

    @abstractmethod
    def play(self, offers: Offers, block: Block) -> None:
        """Carry out a block's events, on offers that are already transformed."""

    @abstractmethod
    def fit(self, logged: Logged, n_rounds: int) -> None:
        """Learn from training rounds or a log, before any other call. The contexts are already transformed.

        `n_rounds` is the number of rounds that the rows came from. A training round gives a row for every arm.
        """

    def update(self, logged: Logged) -> None:
        """Learn from outcomes whose contexts are not yet transformed, and advance the clock."""
        self._learn(replace(logged, offers=self.transformed(logged.offers)))
        self.clock += len(logged)

    @abstractmethod
    def _learn(self, logged: Logged) -> None:
        """Learn from outcomes whose contexts are already transformed."""

    def decide(self, offers: Offers) -> Choices:
        """Choose in each row as if it were the next round, so that no choice depends on its row's position."""
        return self._decide_in_chunks(offers, self.transformed)

    def decide_transformed(self, offers: Offers) -> Choices:
        """Choose as `decide` does, on offers that are already transformed."""
        return self._decide_in_chunks(offers, lambda offers: offers)

    def _decide_in_chunks(self, offers: Offers, transformed: Callable[[Offers], Offers]) -> Choices:
        n = len(offers)
        shape = (n, offers.width)
        choices = Choices(np.zeros(n, np.int64), np.zeros(shape), np.full(shape, np.nan))
        for start in range(0, n, _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            part = transformed(offers[rows])
            rounds = np.full(len(part), self.clock + 1)
            self._decide(part, rounds, Choices._make(array[rows] for array in choices))
        return choices

    @property
    def kept_share(self) -> float | None:
        """See `Model.kept_share`."""
        return None

    @property
    def novelty(self) -> Floats | None:
        """See `Model.novelty`."""
        return None

    @property
    def is_greedy(self) -> bool:
        """Whether it would now choose the highest expected reward, and never explore."""
        return False

    def predict(self, offers: Offers, sd: bool = True) -> tuple[Floats, Floats]:
        """Return each slot's expected reward and that estimate's standard deviation, or NaN if it has none.

        Unless `sd` is set, the standard deviations are meaningless.
        """
        unknown = np.full((len(offers), offers.width), np.nan)
        return unknown, unknown.copy()

    def inherit(self, smaller: Self, growth: Growth) -> None:
        """Take over from an agent with the same settings, but fewer arms or features. See `Model.inherit`.

        `growth` is in terms of transformed contexts, and the caller sets the transform.
        """
        raise CannotGrow("your class is made for a fixed number of arms and features.")

    def _inherit_common(self, smaller: Agent) -> None:
        self.clock = smaller.clock
        self.set_generators(smaller.generator_states())

    def decide_row(
        self, context: Floats, offered: list[int] | None = None
    ) -> tuple[int, list[float], list[float]]:
        """Choose for one context, among fixed arms. Returns the slot, and each slot's probability and score."""
        offers = Offers(context[None], self.catalogue, None if offered is None else np.array([offered]))
        slots, probabilities, scores = self.decide(offers)
        return slots.item(), probabilities[0].tolist(), scores[0].tolist()

    def update_row(self, context: Floats, arm: int, reward: float) -> None:
        """Learn from one outcome, with fixed arms."""
        self.update(Logged(Offers(context[None], self.catalogue), np.array([arm]), np.array([reward])))

    def refit(self, only_if_stale: bool = False) -> None:
        """Make a batch model learn from the rows that `update` has only stored. See `Model.refit`."""

    def next_task(self) -> None:
        """End the current task, for a model that carries a prior between tasks."""

    @abstractmethod
    def _decide(self, offers: Offers, rounds: Ints, choices: Choices) -> None:
        """Fill in `choices`, for offers that are already transformed."""

    def reseed(self, seed: int | None) -> None:
        """Restart both generators from a seed."""
        self.set_generators([fresh.bit_generator.state for fresh in np.random.default_rng(seed).spawn(2)])

    def generator_states(self) -> list[Any]:
        return [dict(generator.bit_generator.state) for generator in self.generators]

    def set_generators(self, states: list[Any]) -> None:
        """Set the generators' states in place, since rules and models hold the same generator objects."""
        for generator, state in zip(self.generators, states, strict=True):
            generator.bit_generator.state = state

    def extra_state(self) -> Plain:
        """Return, as plain data, what this kind of agent saves besides its transform, clock and generators."""
        return None

    def adopt_extra(self, saved: Plain) -> None:
        """Load what `extra_state` returned."""

    def to_state(self) -> AgentState:
        return AgentState(self.transform, self.clock, self.generator_states(), self.extra_state())

    def adopt(self, state: AgentState) -> None:
        self.transform = state.transform
        self.clock = state.clock
        self.set_generators(state.generators)
        self.adopt_extra(state.own)

    def restore(self, saved: Plain) -> None:
        super().restore(saved)
        # A model that builds others as it is restored draws from the generators, so they are set again.
        self.set_generators(saved["state"]["generators"])


class RuleState(NamedTuple):
    """What a `ModelAgent` saves about its rule."""

    numbers: Annotated[Floats, Shape("numbers")]  # the rule's settings and state
    just_trained: bool  # no reward has come since training


class ModelAgent(Agent):
    """An agent made of a reward model and a decision rule.

    `trained_rule`, if given, replaces `rule` from the end of training until the next reward is shown.
    """

    subtracts_costs = False
    """Whether it subtracts the offers' costs from its predictions. If not, its model learns the rewards net of them."""

    def __init__(
        self, model: Model, rule: Rule, generators: Generators, trained_rule: Rule | None = None
    ) -> None:
        super().__init__(model.catalogue, generators)
        self.model = model
        self.block_size = model.block_size
        self.rule = self._learning_rule = rule
        self._trained_rule = trained_rule or rule
        self.decides_by_row = not model.catalogue.items
        self.learns_by_row = self.decides_by_row and not model.reads_propensities
        n_arms = len(model.catalogue)
        # The counts, rounds, slots and probabilities that `decide_row` passes to the rule.
        self._row_buffers = (
            np.full(1, n_arms),
            np.ones(1, np.int64),
            np.zeros(1, np.int64),
            np.zeros((1, n_arms)),
        )

    def fit(self, logged: Logged, n_rounds: int) -> None:
        self.model.fit(logged.before_costs() if self.subtracts_costs else logged)
        self.clock = n_rounds
        self.rule = self._trained_rule

    def play(self, offers: Offers, block: Block) -> None:
        just_trained = self.rule is not self._learning_rule
        if just_trained and (block.events < 0).any():
            first_reward = (block.events < 0).argmax()
            before, after = np.split(block.events, [first_reward])
            play_part(offers, block, before, self.play)
            self.rule = self._learning_rule
            play_part(offers, block, after, self.play)
        else:
            self.model.play(offers, block, self.rule)

    def _learn(self, logged: Logged) -> None:
        if len(logged):
            self.model.update(logged.before_costs() if self.subtracts_costs else logged)
            self.rule = self._learning_rule

    def _predict(self, offers: Offers, needs: Needs) -> Prediction:
        if offers.costs is None or not self.subtracts_costs:
            return self.model.predict(offers, needs)
        # With `needs.bonus` a model may be exact only for the arm that leads before costs.
        return self.model.predict(offers, needs._replace(bonus=np.nan)).less(offers.by_slot(offers.costs))

    def _decide(self, offers: Offers, rounds: Ints, choices: Choices) -> None:
        prediction = self._predict(offers, self.rule.needs)
        self.rule.choose(prediction, offers.counts, rounds, choices.slots, choices.probabilities)
        choices.scores[:] = self._scores(prediction)

    @property
    def kept_share(self) -> float | None:
        return self.model.kept_share

    @property
    def novelty(self) -> Floats | None:
        return self.model.novelty

    @property
    def is_greedy(self) -> bool:
        return isinstance(self.rule, Greedy) and self.model.estimates_rewards

    def predict(self, offers: Offers, sd: bool = True) -> tuple[Floats, Floats]:
        means, sds = super().predict(offers)
        if not self.model.estimates_rewards:
            return means, sds
        for start in range(0, len(offers), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            prediction = self._predict(self.transformed(offers[rows]), Needs(sd))
            means[rows], sds[rows] = prediction.as_rewards()
        return means, sds

    def inherit(self, smaller: Self, growth: Growth) -> None:
        self.model.inherit(smaller.model, growth)
        self.adopt_extra(smaller.extra_state())
        self._inherit_common(smaller)

    def _scores(self, prediction: Prediction) -> Floats:
        """Return the expected rewards on the reward's own scale, or NaN if the model does not estimate them."""
        if not self.model.estimates_rewards:
            return np.full(prediction.mean.shape, np.nan)
        return probabilities_from_log_odds(prediction.mean) if prediction.log_odds else prediction.mean

    def decide_row(
        self, context: Floats, offered: list[int] | None = None
    ) -> tuple[int, list[float], list[float]]:
        """Choose for one context, reusing arrays because allocating them would take longer than the choice."""
        counts, rounds, slots, probabilities = self._row_buffers
        context = self.transform.row(context)
        needs = self.rule.needs
        rounds[0] = self.clock + 1
        if offered is None:
            prediction = self.model.predict_row(context, needs)
        else:
            # Leave out `needs.bonus`. It lets a model be exact only for the leading arm, which may not be offered.
            mean, sd, root, ellipsoid, log_odds, statistics = self.model.predict_row(
                context, Needs(needs.sd, needs.joint, needs.ellipsoid)
            )
            arms = np.array(offered)
            prediction = Prediction(
                mean.take(arms, 1),
                sd.take(arms, 1),
                root.take(arms, 1) if len(root) else root,
                ellipsoid,
                log_odds,
                statistics.take(arms, 1) if len(statistics) else statistics,
            )
        scores = self._scores(prediction).tolist()[0]
        counts[0] = len(scores)
        self.rule.choose(prediction, counts, rounds, slots, probabilities)
        return slots.item(), probabilities.tolist()[0][: len(scores)], scores

    def update_row(self, context: Floats, arm: int, reward: float) -> None:
        self.model.update_row(self.transform.row(context), arm, reward)
        self.clock += 1
        self.rule = self._learning_rule

    def refit(self, only_if_stale: bool = False) -> None:
        self.model.refit(only_if_stale)

    def next_task(self) -> None:
        self.model.next_task()

    @property
    def parts(self) -> Mapping[str, Stateful]:
        return {"model": self.model}

    def extra_state(self) -> Plain:
        return plain(RuleState(self._learning_rule.numbers, self.rule is not self._learning_rule))

    def adopt_extra(self, saved: Plain) -> None:
        numbers, just_trained = rebuilt(RuleState, saved, numbers=len(self._learning_rule.numbers))
        self._learning_rule.numbers[:] = numbers
        self.rule = self._trained_rule if just_trained else self._learning_rule
