"""Builds and trains agents, doing identical work once."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from cbandit.agents.agent import Agent
from cbandit.agents.kinds import ComposedSpec, PolicyBase
from cbandit.agents.transforms import Identity, Transform
from cbandit.copulas.vine import FEWEST_VINE_ROWS
from cbandit.core.arrays import Floats
from cbandit.core.offers import Logged, Offers, Rounds
from cbandit.core.prediction import Needs, Prediction
from cbandit.core.stopwatch import Stopwatch
from cbandit.models.base import Model, Setup

SAMPLE_ROWS = 500  # for a transform and for scales, when there are no training rounds
MOST_SAMPLE_ROWS = 5000


def sample_rows(spec: PolicyBase, n_training: int) -> tuple[int, int]:
    """How many of the first contexts fit the policy's transform, and how many its model may look at."""
    rows = min(n_training, MOST_SAMPLE_ROWS) if n_training >= FEWEST_VINE_ROWS else SAMPLE_ROWS
    return rows, max(rows, spec.sample_rows)


class Trainer:
    """Makes the agents of one replication, or of one fold of a log."""

    def __init__(self, setup: Setup, stopwatch: Stopwatch | None = None) -> None:
        """`setup.sample` has enough contexts for `sample_rows`, before any transform."""
        self._setup, self.stopwatch = setup, stopwatch or Stopwatch()
        self._shared: dict[Hashable, object] = {}

    def agent(
        self,
        name: str,
        spec: PolicyBase,
        training: Rounds | Logged | None = None,
        frozen: bool = False,
        payer: str = "",
        horizon: int | None = None,
    ) -> Agent:
        """Trained on rounds that show every reward, or on a log.

        Agents that are `frozen`, and so never shown another reward, may share a model. `payer` is the
        stopwatch's account. `horizon` is for an agent that plays only some of the rounds.
        """

        def shared[Made](account: Hashable, make: Callable[[], Made]) -> Made:
            self.stopwatch.share(account, payer)
            if account not in self._shared:
                with self.stopwatch.charging(account):
                    self._shared[account] = make()
            return cast(Made, self._shared[account])

        n_training, sample = len(training or ()), self._setup.sample
        transform_rows, model_rows = sample_rows(spec, n_training)
        account = (spec.transform, transform_rows)
        transform = shared(account, lambda: spec.transform.fit(sample[:transform_rows]))
        setup = replace(
            self._setup, sample=shared((account, model_rows), lambda: transform.training(sample[:model_rows]))
        )
        setup = replace(setup, horizon=horizon or setup.horizon)
        rng = setup.streams(f"policy {name}")

        agent: Agent
        if frozen and isinstance(spec, ComposedSpec) and spec.model.shareable and not setup.catalogue.items:
            own = (account, n_training, spec.model.model_dump_json())
            model = shared(own, lambda: _SharedModel(spec.model.build(setup, rng), self.stopwatch, own))
            agent = spec.with_model(model, setup.cache, rng)
        else:
            agent = spec.build(setup, rng)
        if training:
            rows = shared((account, "training", n_training), lambda: _prepared(training, transform))
            # A batch model allows for the logger by itself, and loses no row in doing so.
            agent.fit(rows if spec.batch else balanced(rows, setup.streams("balancing")), n_training)
        agent.transform = transform
        if not isinstance(transform, Identity):
            agent.map_contexts = shared((account, "map"), lambda: _Memo(transform, self.stopwatch, account))
        return agent


def _prepared(training: Rounds | Logged, transform: Transform) -> Logged:
    offers = replace(training.offers, contexts=transform.training(training.offers.contexts))
    return (
        Rounds(offers, training.rewards).revealed()
        if isinstance(training, Rounds)
        else replace(training, offers=offers)
    )


@dataclass
class _Memo:
    """Agents that share a function call it in turn on the very same contexts."""

    function: Callable[[Floats], Any]
    stopwatch: Stopwatch
    account: Hashable
    last: tuple[Floats, Any] | None = None

    def __call__(self, contexts: Floats) -> Any:
        if self.last is None or self.last[0] is not contexts:
            with self.stopwatch.charging(self.account):
                self.last = contexts, self.function(contexts)
        return self.last[1]


class _SharedModel(Model):
    """One fit and its predictions, for several rules."""

    def __init__(self, model: Model, stopwatch: Stopwatch, account: Hashable) -> None:
        super().__init__(model.catalogue)
        self._model, self._fitted = model, False
        self._stopwatch, self._account = stopwatch, account
        self._predict = _Memo(
            lambda x: model.predict(Offers(x, self.catalogue), Needs(sd=True)), stopwatch, account
        )

    def fit(self, logged: Logged) -> None:
        if not self._fitted:
            with self._stopwatch.charging(self._account):
                self._model.fit(logged)
            self._fitted = True

    def update(self, logged: Logged) -> None:
        raise TypeError("a shared model does not learn")

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        every = self._predict(offers.contexts)
        return Prediction(offers.by_slot(every.mean), offers.by_slot(every.sd))


def balanced(logged: Logged, rng: np.random.Generator) -> Logged:
    """Each arm's rows resampled in proportion to 1 / propensity, so that every arm has met the same contexts.

    Each arm keeps its number of rows, and the rows their order. The sample is systematic: a row is repeated or
    dropped no more than its weight requires, and a log that was already randomised is left as it is. No weight
    counts for more than √n times its arm's mean (Ionides 2008).
    """
    if logged.propensities is None or not len(logged):
        return logged
    arms, copies = logged.arms, np.ones(len(logged), np.int64)
    order = np.argsort(arms, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(arms[order])) + 1):
        weights = 1 / logged.propensities[rows]
        if np.ptp(weights) > 0:
            ends = np.minimum(weights / weights.mean(), np.sqrt(len(rows))).cumsum()
            drawn = ends.searchsorted((np.arange(len(rows)) + rng.random()) * (ends[-1] / len(rows)))
            copies[rows] = np.bincount(drawn.clip(max=len(rows) - 1), minlength=len(rows))
    if (copies == 1).all():
        return logged
    shares = np.bincount(arms)[arms] / len(arms)
    return replace(logged, propensities=shares)[np.repeat(np.arange(len(arms)), copies)]
