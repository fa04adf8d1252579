"""Measures a policy that has finished playing: its simple regret on test rounds, and the user's own metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cbandit.agents.agent import Agent
from cbandit.agents.oracle import OracleAgent
from cbandit.agents.tasks import innermost
from cbandit.agents.user_code.parts import UserModel
from cbandit.agents.user_code.policy import UserAgent
from cbandit.core.arrays import Floats, Ints
from cbandit.core.cache import Cache
from cbandit.core.errors import RunError
from cbandit.core.offers import NO_ARM, Offers, Rounds
from cbandit.core.own_code import describe_return
from cbandit.experiment.configs.metrics import MetricSpec

if TYPE_CHECKING:
    import pandas as pd


def joined_with_means(chunks: Sequence[Rounds]) -> Rounds:
    """Concatenate rounds, with their expected rewards."""
    means = Rounds.joined([Rounds(chunk.offers, chunk.means) for chunk in chunks])
    return replace(Rounds.joined(chunks), expected=means.rewards)


def greedy_probabilities(agent: Agent, rounds: Rounds) -> Floats:
    """Return the (n, width) probabilities of an agent's greedy choices. They are equal among tied options.

    The greedy option has the highest estimated reward. For an agent that estimates none, it is the likeliest choice.
    """
    offers = rounds.offers
    policy = innermost(agent)
    if isinstance(policy, OracleAgent):
        merits = rounds.means
    else:
        merits, _ = agent.predict(offers, sd=False)
        if np.isnan(merits).all():
            policy.clock = agent.clock
            merits = policy.decide_transformed(agent.transformed(offers)).known_probabilities()
    merits = np.where(offers.arms == NO_ARM, -np.inf, merits)
    is_best = merits == merits.max(axis=1, keepdims=True)
    return np.asarray(is_best / is_best.sum(axis=1, keepdims=True))


def greedy_regret(agent: Agent, rounds: Rounds) -> float:
    """Return the total regret of an agent's greedy choices in these rounds, by expected rewards if they are known."""
    gaps = np.where(rounds.offers.arms == NO_ARM, 0, rounds.best_expected[:, None] - rounds.means)
    return float((greedy_probabilities(agent, rounds) * gaps).sum())


@dataclass(frozen=True)
class ProblemView:
    """The problem, as a metric is given it. Its n rounds are the test rounds, or else the last that were played.

    Attributes:
        contexts: The (n, d) contexts, encoded as policies are given them.
        options: The (n, K, m) features of each round's options, or None if they have none.
        rewards: The (n, K) rewards that were drawn. They are NaN where a round has fewer options.
        expected: The (n, K) expected rewards where they are known, and otherwise `rewards`.
        arms: The arms' names.
        features: The names of the contexts' columns.
        settings: The config's `environment`, with every default filled in.
        world: The instance of your `world` class, or None.
        replication: The replication's number, from 1.
    """

    contexts: Floats
    options: Floats | None
    rewards: Floats
    expected: Floats
    arms: tuple[str, ...]
    features: tuple[str, ...]
    settings: dict[str, Any]
    world: Any
    replication: int

    @classmethod
    def of(cls, rounds: Rounds, **facts: Any) -> ProblemView:
        """Make a view with its own copies of the rounds' arrays, so that one metric cannot change another's."""
        offers = rounds.offers
        options = offers.option_features.copy() if offers.catalogue.n_features else None
        rewards, expected = (
            np.where(offers.arms == NO_ARM, np.nan, x) for x in (rounds.rewards, rounds.means)
        )
        return cls(offers.contexts.copy(), options, rewards, expected, offers.catalogue.ids, **facts)


class PolicyView:
    """A policy that has finished playing, as a metric is given it. Arrays are for the rounds of the `ProblemView`.

    Attributes:
        name: The policy's name in the config.
        pulls: How often it chose each arm.
        instance: The instance of your own policy or model class, or None.
    """

    def __init__(self, name: str, agent: Agent, pulls: Ints, rounds: Rounds, features: Sequence[str]) -> None:
        self.name = name
        self.pulls = pulls.copy()
        inner = innermost(agent)
        model = getattr(inner, "model", None)
        self.instance = inner.user if isinstance(inner, UserAgent) else None
        if isinstance(model, UserModel):
            self.instance = model.instance
        self._agent = agent
        self._rounds = rounds
        self._features = features

    @cached_property
    def _prediction(self) -> list[Floats]:
        offers = self._rounds.offers
        return [np.where(offers.arms == NO_ARM, np.nan, table) for table in self._agent.predict(offers)]

    @property
    def means(self) -> Floats:
        """Its (n, K) estimates of the expected rewards. They are NaN if it makes none."""
        return self._prediction[0]

    @property
    def sds(self) -> Floats:
        """The (n, K) standard deviations of `means`."""
        return self._prediction[1]

    @cached_property
    def greedy(self) -> Floats:
        """The (n, K) probabilities of its greedy choices: 1 for the best arm, or equal shares among those that tie."""
        return greedy_probabilities(self._agent, self._rounds)

    def predict(self, context: Mapping[str, float] | Sequence[float] = ()) -> pd.DataFrame:
        """Return each arm's `mean` and `sd` in one encoded context: a vector, or a dict from features to numbers."""
        import pandas as pd

        values = [context[name] for name in self._features] if isinstance(context, Mapping) else context
        row = np.array(values, dtype=float)
        catalogue = self._rounds.offers.catalogue
        if row.shape != (len(self._features),):
            raise ValueError(
                f"predict takes a context of shape {(len(self._features),)}, and got {row.shape}"
            )
        if catalogue.features is None and catalogue.n_features:
            raise ValueError("these options change every round, so use `means` and `sds` in place of predict")
        means, sds = self._agent.predict(Offers(row[None], catalogue))
        return pd.DataFrame({"mean": means[0], "sd": sds[0]}, pd.Index(catalogue.ids, name="arm"))


def measure(name: str, metric: MetricSpec, cache: Cache, policy: PolicyView, problem: ProblemView) -> float:
    """Call one of the user's metrics. None, for a policy that it does not apply to, becomes NaN."""
    function = metric.code(cache)
    try:
        value = function(policy, problem, **metric.params)
        if value is None:
            return np.nan
        if np.ndim(value) or np.asarray(value).dtype.kind not in "biuf":
            raise ValueError(describe_return(function, "it", value, "one number, of shape (), or None"))
    except (Exception, SystemExit) as error:
        raise RunError(f"in the metric {name}") from error
    return float(value)
