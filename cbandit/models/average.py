"""Models each arm by its average reward, whatever the context, as the classic bandit algorithms do."""

import math
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.blocks import Block, record
from cbandit.core.compiling import compiled, inlined
from cbandit.core.errors import InputError
from cbandit.core.growth import Growth
from cbandit.core.offers import NO_ARM, Catalogue, Logged, Offers
from cbandit.core.outline import Outline
from cbandit.core.prediction import Beliefs, Chooser, Needs, Prediction, Rule, choose
from cbandit.core.roster import Roster
from cbandit.core.state import Shape, require
from cbandit.models.base import Model, Setup
from cbandit.models.refitting import ForgettingSpec

SUCCESSES, FAILURES = range(2)
"""The columns of `Beliefs.statistics`: an arm's sums of r and of 1 - r, with rewards rescaled to [0, 1]."""

# An untried arm's standard deviation, as a multiple of the rewards' range. An infinite one would give NaN where a
# rule multiplies it by 0.
_UNTRIED_SD = 1e6
_EVERY_ARM = np.zeros((0, 0), np.int64)  # tells the compiled loop that each round offers every arm


class AverageSpec(ForgettingSpec):
    """Each arm's average reward."""

    kind: Literal["average"] = "average"
    importance_weighted: bool = False
    """Weight each reward by 1 / propensity, as the rule exp3 needs."""

    handles_items: ClassVar[bool] = True

    def unused_keys(self) -> dict[str, str]:
        keys = ("window", "discount") if self.importance_weighted else ()
        return dict.fromkeys(keys, "importance-weighted averages do not forget.")

    def memory(self, outline: Outline, rewards: int, trained: int) -> float:
        return 0.0

    def plain_model(self, setup: Setup, rng: np.random.Generator) -> Model:
        return (WeightedAverageModel if self.importance_weighted else AverageModel)(setup.catalogue)


class Tally(NamedTuple):
    """The weighted count and sum of each arm's rewards."""

    counts: Annotated[Floats, Shape("ids")]
    totals: Annotated[Floats, Shape("ids")]
    bounds: Annotated[Floats, Shape(2)]  # the range [0, 1], widened to cover every reward so far


class AverageState(NamedTuple):
    """What is saved: the tally, and the id of the arm in each of its entries."""

    ids: Annotated[tuple[str, ...], Shape("ids")]
    tally: Tally


@inlined
def _add_reward(tally: Tally, arm: int, reward: float, weight: float) -> None:
    tally.counts[arm] += weight
    tally.totals[arm] += weight * reward
    tally.bounds[0], tally.bounds[1] = min(tally.bounds[0], reward), max(tally.bounds[1], reward)


@compiled
def _add_rewards(tally: Tally, arms: Ints, rewards: Floats, weights: Floats) -> None:
    for row in range(len(arms)):
        _add_reward(tally, arms[row], rewards[row], weights[row])


@inlined
def _predict_arm(tally: Tally, arm: int, slot: int, mean: Floats, sd: Floats, statistics: Floats) -> None:
    """Write an arm's mean, standard deviation and statistics into its slot of the three arrays."""
    n = tally.counts[arm]
    total = tally.totals[arm]
    low = tally.bounds[0]
    span = tally.bounds[1] - tally.bounds[0]
    mean[slot] = total / n if n else 0.0
    sd[slot] = 1 / math.sqrt(n) if n else _UNTRIED_SD * span
    successes = min(max((total - low * n) / span, 0.0), n)
    statistics[slot, SUCCESSES] = successes
    statistics[slot, FAILURES] = n - successes


@compiled
def _predict_arms(tally: Tally, arms: Ints, mean: Floats, sd: Floats, statistics: Floats) -> None:
    for slot in range(len(arms)):
        _predict_arm(tally, arms[slot], slot, mean, sd, statistics)


@compiled
def _play(tally: Tally, offered: Ints, block: Block, chooser: Chooser, propensities: Floats) -> None:
    """Play a block's events: make each choice, and add each reward to the tally.

    Unless `propensities` is empty, each choice's probability is written to it, and the reward is weighted by the
    inverse of that probability.
    """
    width = block.rewards.shape[1]
    weighted = len(propensities) > 0
    fill = weighted or len(block.probabilities) > 0
    mean = np.empty(width)
    sd = np.empty(width)
    statistics = np.empty((width, 2))
    p = np.empty(width)
    root = np.zeros((0, 0))
    ellipsoid = np.zeros(2)
    for event in block.events:
        if event >= 0:
            count = 0
            while count < width:
                arm = offered[event, count] if len(offered) else count
                if arm == NO_ARM:
                    break
                _predict_arm(tally, arm, count, mean, sd, statistics)
                count += 1
            beliefs = Beliefs(mean[:count], sd[:count], root, ellipsoid, statistics[:count])
            chances = p[:count]
            slot = choose(chooser, beliefs, block.rounds[event], chances, fill)
            record(block, event, slot, chances)
            if weighted:
                propensities[event] = chances[slot]
            continue
        row = ~event
        slot = block.slots[row]
        reward = block.rewards[row, slot]
        if not math.isnan(reward):
            arm = offered[row, slot] if len(offered) else slot
            _add_reward(tally, arm, reward, 1 / propensities[row] if weighted else 1.0)


class AverageModel(Model):
    """Predicts each arm's average reward, or 0 before its first.

    After n rewards the standard deviation is 1 / √n, as it would be for noise of variance 1.
    """

    state: Tally

    def __init__(self, catalogue: Catalogue) -> None:
        super().__init__(catalogue)
        self._reset()

    def _reset(self) -> None:
        self._roster = Roster(self.catalogue.ids)
        self.state = Tally(np.zeros(len(self.catalogue)), np.zeros(len(self.catalogue)), np.array([0.0, 1.0]))

    def _places(self, offers: Offers, arms: Ints) -> Ints:
        """Return these arms' indices in the tally. New items make it grow, which replaces `self.state`."""
        places = self._roster.places(offers.catalogue, arms)
        if n_new := len(self._roster) - len(self.state.counts):
            counts, totals, bounds = self.state
            self.state = Tally(np.pad(counts, (0, n_new)), np.pad(totals, (0, n_new)), bounds)
        return places

    def _offered(self, offers: Offers) -> Ints:
        """Return each round's offered arms as indices in the tally, or `_EVERY_ARM`."""
        if offers.offered is None and not offers.catalogue.items:
            return _EVERY_ARM
        return np.ascontiguousarray(self._places(offers, offers.arms))

    def fit(self, logged: Logged) -> None:
        self._reset()
        self.update(logged)

    def update(self, logged: Logged) -> None:
        self._learn(logged, logged.weights)

    def _learn(self, logged: Logged, weights: Floats) -> None:
        arms = self._places(logged.offers, logged.arms)
        _add_rewards(self.state, arms, logged.rewards, weights)

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        arms = self._places(offers, offers.arms)
        mean = np.empty(arms.shape)
        sd = np.empty(arms.shape)
        statistics = np.empty((*arms.shape, 2))
        _predict_arms(self.state, arms.flatten(), mean.ravel(), sd.ravel(), statistics.reshape(-1, 2))
        return Prediction(mean, sd, statistics=statistics)

    def play(self, offers: Offers, block: Block, rule: Rule) -> None:
        if chooser := rule.chooser(block.probabilities):
            self._play(offers, block, chooser)
        else:
            super().play(offers, block, rule)

    def _play(self, offers: Offers, block: Block, chooser: Chooser) -> None:
        offered = self._offered(offers)
        _play(self.state, offered, block, chooser, np.zeros(0))

    def inherit(self, smaller: Self, growth: Growth) -> None:
        if self.catalogue.items:
            self._roster = Roster(smaller._roster.ids)
        counts, totals, bounds = smaller.state
        new_arms = (0, len(self._roster) - len(counts))
        self.state = Tally(np.pad(counts, new_arms), np.pad(totals, new_arms), bounds.copy())

    def to_state(self) -> AverageState:
        return AverageState(self._roster.ids, self.state)

    def adopt(self, state: AverageState) -> None:
        require(self.catalogue.items or state.ids == self.catalogue.ids)
        self._roster = Roster(state.ids)
        self.state = state.tally
        require(len(self._roster) == len(state.ids))


class WeightedAverageModel(AverageModel):
    """Weights each reward by the inverse of its propensity, as Exp3 does (Auer et al. 2002).

    Its sums are unbiased estimates of what each arm would have earned, had it been played in every round.
    """

    reads_propensities = True

    def __init__(self, catalogue: Catalogue) -> None:
        super().__init__(catalogue)
        # By round, the propensities of the choices whose rewards have not come yet.
        self._pending_propensities: dict[int, float] = {}

    def fit(self, logged: Logged) -> None:
        """Learn from scratch. Training rounds show every arm and have no propensities, so they count once."""
        self._reset()
        self._learn(logged, logged.weights / (1 if logged.propensities is None else logged.propensities))

    def update(self, logged: Logged) -> None:
        if logged.propensities is None or np.isnan(logged.propensities).any():
            raise InputError(
                "exp3 weights each reward by its propensity. Give the one that its decision had."
            )
        self._learn(logged, logged.weights / logged.propensities)

    def _play(self, offers: Offers, block: Block, chooser: Chooser) -> None:
        chosen, shown = np.zeros((2, len(offers)), bool)
        chosen[block.events[block.events >= 0]] = shown[~block.events[block.events < 0]] = True
        propensities = np.ones(len(offers))
        chosen_earlier = shown & ~chosen
        shown_later = chosen & ~shown
        # Initial pulls are not this model's choices, and have no propensity here. They try all arms alike, so they
        # count once, as training rounds do.
        propensities[chosen_earlier] = [
            self._pending_propensities.pop(t, 1.0) for t in block.rounds[chosen_earlier].tolist()
        ]
        offered = self._offered(offers)
        _play(self.state, offered, block, chooser, propensities)
        self._pending_propensities.update(
            zip(block.rounds[shown_later].tolist(), propensities[shown_later].tolist(), strict=True)
        )
