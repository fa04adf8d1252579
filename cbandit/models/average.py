"""Each arm's average reward, whatever the context: the model of the classic bandit algorithms."""

import math
from typing import Annotated, ClassVar, Literal, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.blocks import Block, record
from cbandit.core.compiling import compiled, inlined
from cbandit.core.errors import InputError
from cbandit.core.offers import NO_ARM, Catalogue, Logged, Offers
from cbandit.core.outline import Outline
from cbandit.core.prediction import Beliefs, Chooser, Needs, Prediction, Rule, choose
from cbandit.core.roster import Roster
from cbandit.core.state import Shape, require
from cbandit.models.base import Model, Setup
from cbandit.models.refitting import ForgettingSpec

SUCCESSES, FAILURES = range(2)
"""An arm's statistics, in `Beliefs.statistics`: the sums of r and of 1 - r, with rewards rescaled to [0, 1]."""

_UNTRIED_SD = 1e6  # in ranges of the rewards. An infinite one would give NaN where the bonus's factor is 0
_EVERY_ARM = np.zeros((0, 0), np.int64)


class AverageSpec(ForgettingSpec):
    """Each arm's average reward."""

    kind: Literal["average"] = "average"
    importance_weighted: bool = False
    """Count each reward 1 / propensity times, as the rule exp3 needs."""

    handles_items: ClassVar[bool] = True

    def unused_keys(self) -> dict[str, str]:
        keys = ("window", "discount") if self.importance_weighted else ()
        return dict.fromkeys(keys, "importance-weighted averages do not forget.")

    def memory(self, outline: Outline, rewards: int, trained: int) -> float:
        return 0.0

    def plain_model(self, setup: Setup, rng: np.random.Generator) -> Model:
        return (WeightedAverageModel if self.importance_weighted else AverageModel)(setup.catalogue)


class Tally(NamedTuple):
    counts: Annotated[Floats, Shape("ids")]
    totals: Annotated[Floats, Shape("ids")]
    bounds: Annotated[Floats, Shape(2)]  # 0 and 1, widened to take in every reward so far


class AverageState(NamedTuple):
    ids: Annotated[tuple[str, ...], Shape("ids")]
    tally: Tally


@inlined
def _add(tally: Tally, arm: int, reward: float, weight: float) -> None:
    tally.counts[arm] += weight
    tally.totals[arm] += weight * reward
    tally.bounds[0], tally.bounds[1] = min(tally.bounds[0], reward), max(tally.bounds[1], reward)


@compiled
def _add_all(tally: Tally, arms: Ints, rewards: Floats, weights: Floats) -> None:
    for row in range(len(arms)):
        _add(tally, arms[row], rewards[row], weights[row])


@inlined
def _describe(tally: Tally, arm: int, slot: int, mean: Floats, sd: Floats, statistics: Floats) -> None:
    n, total, low, span = (
        tally.counts[arm],
        tally.totals[arm],
        tally.bounds[0],
        tally.bounds[1] - tally.bounds[0],
    )
    mean[slot] = total / n if n else 0.0
    sd[slot] = 1 / math.sqrt(n) if n else _UNTRIED_SD * span
    successes = min(max((total - low * n) / span, 0.0), n)
    statistics[slot, SUCCESSES], statistics[slot, FAILURES] = successes, n - successes


@compiled
def _describe_all(tally: Tally, arms: Ints, mean: Floats, sd: Floats, statistics: Floats) -> None:
    for slot in range(len(arms)):
        _describe(tally, arms[slot], slot, mean, sd, statistics)


@compiled
def _play(tally: Tally, offered: Ints, block: Block, chooser: Chooser, propensities: Floats) -> None:
    """`propensities`, unless it is empty, gets each choice's probability, whose inverse weights its reward."""
    width, weighted = block.rewards.shape[1], len(propensities) > 0
    fill = weighted or len(block.probabilities) > 0
    mean, sd, statistics, p = np.empty(width), np.empty(width), np.empty((width, 2)), np.empty(width)
    root, ellipsoid = np.zeros((0, 0)), np.zeros(2)
    for event in block.events:
        if event >= 0:
            count = 0
            while count < width:
                arm = offered[event, count] if len(offered) else count
                if arm == NO_ARM:
                    break
                _describe(tally, arm, count, mean, sd, statistics)
                count += 1
            beliefs, chances = (
                Beliefs(mean[:count], sd[:count], root, ellipsoid, statistics[:count]),
                p[:count],
            )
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
            _add(tally, arm, reward, 1 / propensities[row] if weighted else 1.0)


class AverageModel(Model):
    """The mean is 0 before an arm's first reward. The standard deviation is 1 / √n, as for noise of variance 1."""

    state: Tally

    def __init__(self, catalogue: Catalogue) -> None:
        super().__init__(catalogue)
        self._reset()

    def _reset(self) -> None:
        self._roster = Roster(self.catalogue.ids)
        self.state = Tally(np.zeros(len(self.catalogue)), np.zeros(len(self.catalogue)), np.array([0.0, 1.0]))

    def _places(self, offers: Offers, arms: Ints) -> Ints:
        """Where these arms are tallied. It may replace the state, to make room for new items."""
        places = self._roster.places(offers.catalogue, arms)
        if new := len(self._roster) - len(self.state.counts):
            counts, totals, bounds = self.state
            self.state = Tally(np.pad(counts, (0, new)), np.pad(totals, (0, new)), bounds)
        return places

    def _offered(self, offers: Offers) -> Ints:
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
        _add_all(self.state, arms, logged.rewards, weights)

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        arms = self._places(offers, offers.arms)
        mean, sd, statistics = np.empty(arms.shape), np.empty(arms.shape), np.empty((*arms.shape, 2))
        _describe_all(self.state, arms.flatten(), mean.ravel(), sd.ravel(), statistics.reshape(-1, 2))
        return Prediction(mean, sd, statistics=statistics)

    def play(self, offers: Offers, block: Block, rule: Rule) -> None:
        if chooser := rule.chooser(block.probabilities):
            self._play(offers, block, chooser)
        else:
            super().play(offers, block, rule)

    def _play(self, offers: Offers, block: Block, chooser: Chooser) -> None:
        offered = self._offered(offers)
        _play(self.state, offered, block, chooser, np.zeros(0))

    def to_state(self) -> AverageState:
        return AverageState(self._roster.ids, self.state)

    def adopt(self, state: AverageState) -> None:
        require(self.catalogue.items or state.ids == self.catalogue.ids)
        self._roster, self.state = Roster(state.ids), state.tally
        require(len(self._roster) == len(state.ids))


class WeightedAverageModel(AverageModel):
    """Its sums are unbiased estimates of what each arm would have earned, had it been played in every round."""

    reads_propensities = True

    def __init__(self, catalogue: Catalogue) -> None:
        super().__init__(catalogue)
        self._unshown: dict[
            int, float
        ] = {}  # the propensities of choices whose rewards are to come, by round

    def fit(self, logged: Logged) -> None:
        """Training rounds have no propensities: they show every arm."""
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
        propensities, late, early = np.ones(len(offers)), shown & ~chosen, chosen & ~shown
        # Initial pulls are not its own choices. They try all arms alike, so they count once, as training does.
        propensities[late] = [self._unshown.pop(t, 1.0) for t in block.rounds[late].tolist()]
        offered = self._offered(offers)
        _play(self.state, offered, block, chooser, propensities)
        self._unshown.update(zip(block.rounds[early].tolist(), propensities[early].tolist(), strict=True))
