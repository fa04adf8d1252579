"""Builds and trains agents, sharing any transform, training rows or model that several of them have in common."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from cbandit.agents.agent import Agent
from cbandit.agents.kinds import ComposedSpec, PolicyBase
from cbandit.agents.transforms import Identity, OneHotFirst, Transform, fit_transform
from cbandit.copulas.vine import FEWEST_VINE_ROWS
from cbandit.core.arrays import Floats
from cbandit.core.features import Layout, OneHot
from cbandit.core.offers import Logged, Offers, Rounds
from cbandit.core.prediction import Needs, Prediction
from cbandit.core.stopwatch import Stopwatch, timed
from cbandit.models.base import Model, Setup

SAMPLE_ROWS = 500  # the contexts that fit a transform and a model's scales, if training rounds are too few
MOST_SAMPLE_ROWS = 5000  # the most training contexts that are used for the same purpose


def sample_rows(spec: PolicyBase, n_training: int) -> tuple[int, int]:
    """Return how many of the first contexts fit the policy's transform, and how many its model may look at."""
    rows = min(n_training, MOST_SAMPLE_ROWS) if n_training >= FEWEST_VINE_ROWS else SAMPLE_ROWS
    return rows, max(rows, spec.sample_rows)


class Trainer:
    """Makes the agents of one replication, or of one fold of a log.

    `setup.sample` must hold as many untransformed contexts as `sample_rows` asks for.
    """

    def __init__(self, setup: Setup, stopwatch: Stopwatch | None = None) -> None:
        self._setup = setup
        self.stopwatch = stopwatch or Stopwatch()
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
        """Build an agent, and train it on `training`: rounds that show every reward, or a log.

        `name` selects its random stream. Agents that are `frozen` are never shown another reward, so they may share a
        model. `payer` is the agent's account on the stopwatch. `horizon` replaces the setup's, for an agent that
        plays only some of the rounds.
        """

        def shared[Value](account: Hashable, make: Callable[[], Value]) -> Value:
            """Call `make` once for all agents that use this account, and split its time among them."""
            self.stopwatch.share(account, payer)
            if account not in self._shared:
                with self.stopwatch.charging(account):
                    self._shared[account] = make()
            return cast(Value, self._shared[account])

        n_training = len(training or ())
        sample = self._setup.sample
        transform_rows, model_rows = sample_rows(spec, n_training)
        features = spec.features_seen(self._setup.feature_names, self._setup.catalogue.items)
        account = (spec.transform, transform_rows, features)
        transform = shared(account, lambda: self._fit_transform(spec, sample[:transform_rows], features))
        model_sample = shared((account, model_rows), lambda: _transformed(transform, sample[:model_rows]))
        setup = replace(
            self._setup,
            sample=model_sample,
            feature_names=transform.output_names(features),
            horizon=horizon or self._setup.horizon,
        )
        rng = setup.streams(f"policy {name}")

        agent: Agent
        if frozen and isinstance(spec, ComposedSpec) and spec.model.shareable and not setup.catalogue.items:
            model_account = (account, n_training, spec.model.model_dump_json())
            model = shared(
                model_account,
                lambda: _SharedModel(spec.model.build(setup, rng), self.stopwatch, model_account),
            )
            agent = spec.with_model(model, setup, rng)
        else:
            agent = spec.build(setup, rng)
        if training:
            rows = shared((account, "training", n_training), lambda: _training_log(training, transform))
            # A batch model corrects for the logging policy by itself, without dropping rows as resampling does.
            agent.fit(rows if spec.batch else balanced(rows, setup.streams("balancing")), n_training)
        agent.transform = transform
        if not isinstance(transform, Identity):
            agent.map_contexts = shared(
                (account, "map"), lambda: _Memo(timed("transform")(transform), self.stopwatch, account)
            )
        return agent

    @timed("transform")
    def _fit_transform(self, spec: PolicyBase, sample: Floats, features_seen: tuple[str, ...]) -> Transform:
        if features_seen == self._setup.feature_names:
            return fit_transform(spec.transform, sample, self._setup.cache)
        one_hot = OneHot.of(Layout.of(self._setup.feature_names))
        return OneHotFirst(one_hot, fit_transform(spec.transform, one_hot(sample), self._setup.cache))


@timed("transform")
def _transformed(transform: Transform, training_contexts: Floats) -> Floats:
    return transform.training(training_contexts)


def _training_log(training: Rounds | Logged, transform: Transform) -> Logged:
    """Transform the training contexts, and turn rounds that show every reward into a log."""
    offers = replace(training.offers, contexts=_transformed(transform, training.offers.contexts))
    if isinstance(training, Rounds):
        return Rounds(offers, training.rewards).revealed()
    return replace(training, offers=offers)


@dataclass
class _Memo:
    """Remembers a function's latest result, since agents that share it call it in turn on the very same array."""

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
    """A model that is fitted once, and predicts once for each chunk, for several frozen agents with different rules."""

    def __init__(self, model: Model, stopwatch: Stopwatch, account: Hashable) -> None:
        super().__init__(model.catalogue)
        self._model = model
        self._fitted = False
        self._stopwatch = stopwatch
        self._account = account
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
        all_arms = self._predict(offers.contexts)
        return Prediction(offers.by_slot(all_arms.mean), offers.by_slot(all_arms.sd))


def balanced(logged: Logged, rng: np.random.Generator) -> Logged:
    """Resample each arm's rows with weights 1 / propensity, so that every arm has the same distribution of contexts.

    Each arm keeps its number of rows, and the rows keep their order. This is systematic resampling: a row is repeated
    or dropped no more than its weight requires, and a log whose propensities are constant for each arm is left as it
    is. Weights are truncated at √n times their mean, for an arm with n rows (Ionides 2008).
    """
    if logged.propensities is None or not len(logged):
        return logged
    arms = logged.arms
    copies = np.ones(len(logged), np.int64)
    order = np.argsort(arms, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(arms[order])) + 1):
        weights = 1 / logged.propensities[rows]
        if np.ptp(weights) > 0:
            cumulative = np.minimum(weights / weights.mean(), np.sqrt(len(rows))).cumsum()
            drawn = cumulative.searchsorted(
                (np.arange(len(rows)) + rng.random()) * (cumulative[-1] / len(rows))
            )
            copies[rows] = np.bincount(drawn.clip(max=len(rows) - 1), minlength=len(rows))
    if (copies == 1).all():
        return logged
    # After resampling, it is as if each arm had been chosen with its overall share, whatever the context.
    shares = np.bincount(arms)[arms] / len(arms)
    return replace(logged, propensities=shares)[np.repeat(np.arange(len(arms)), copies)]
