"""Runs a job of `kind: logged`: writes one log, and records each estimator's answer beside each policy's true value."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from cbandit.agents.agent import Agent
from cbandit.agents.driver import Driver
from cbandit.agents.training import Trainer, sample_rows
from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.cache import Cache
from cbandit.core.code import as_floats
from cbandit.core.errors import InputError, RunError
from cbandit.core.features import Layout
from cbandit.core.offers import NO_ARM, Logged, Offers, Rounds
from cbandit.core.own_code import describe_return
from cbandit.core.stopwatch import Stopwatch
from cbandit.experiment.execution.finished import greedy_probabilities, joined_with_means
from cbandit.experiment.execution.jobs import Entry, Job, Outcome, policy_errors
from cbandit.learn.nuisance.folds import instability_of, join_fold_outputs, probe_rows
from cbandit.logs.adaptive import assess_given_up, was_given_up
from cbandit.logs.estimators import Assessment
from cbandit.logs.splitting import Split, split_log
from cbandit.models.base import Setup
from cbandit.problems.log import LogSpec
from cbandit.problems.logged import EstimatorSpec, LoggedSpec
from cbandit.problems.sources import detach_frames, preload_frame
from cbandit.runs.records import JobRecord, PolicyRecord


@dataclass(frozen=True)
class LogView:
    """One log and one target policy, as a user's estimator is given them. Each round has up to K options.

    Attributes:
        contexts: The (n, d) contexts.
        actions: The (n,) logged choices, as columns of `target`.
        rewards: Their (n,) rewards.
        propensities: Their (n,) probabilities under the logging policy: true or estimated, as the config says.
        target: The (n, K) probabilities of the policy to be evaluated. They were set without the row's reward.
        predicted: The (n, K) expected rewards, from the cross-fitted model that `dr` and `dm` use.
        rng: A random generator, which is the same for every estimator.
    """

    contexts: Floats
    actions: Ints
    rewards: Floats
    propensities: Floats
    target: Floats
    predicted: Floats
    rng: np.random.Generator

    @property
    def weights(self) -> Floats:
        """The (n,) importance weights."""
        return np.asarray(self.target[np.arange(len(self.actions)), self.actions] / self.propensities)


def study_job(job: Job, cache: Cache) -> Outcome:
    """Write one log for each of the entries' protocols, and evaluate their policies on it."""
    outcome = Outcome(JobRecord(replication=job.replication, policies={}))
    # scikit-learn's OpenMP loads with this module, too late for the run's own limit to reach it.
    with threadpool_limits(1):
        for protocol in dict.fromkeys(entry.protocol for entry in job.entries):
            entries = tuple(entry for entry in job.entries if entry.protocol == protocol)
            log = _KnownLog(replace(job, entries=entries), cache)
            for entry in entries:
                stopwatch = Stopwatch()
                with outcome.isolating(entry):
                    with stopwatch.charging(""):
                        results = log.evaluate(entry)
                    record = PolicyRecord(name=entry.name, seconds=stopwatch.seconds(""), results=results)
                    outcome.record.policies[entry.key] = record
    return outcome


class _KnownLog:
    """A log, with the expected rewards of all the options that were and were not chosen."""

    def __init__(self, job: Job, cache: Cache) -> None:
        """Play the logging policy, and read what it logged as `evaluate` would. The job's entries share a protocol."""
        assert isinstance(job.environment, LoggedSpec)
        self._spec = spec = job.environment
        self._streams = streams = job.streams
        self._cache = cache
        protocol = job.entries[0].protocol
        outline = spec.outline(cache)
        self._features = outline.features
        wants_raw = any(
            policy.wants_raw(cache) for policy in (spec.logging, *(e.policy for e in job.entries))
        )
        rounds = joined_with_means(list(spec.problem.open(cache, streams, wants_raw, protocol.test).chunks))
        n_training = protocol.training_rounds(outline.rounds)
        self._rounds = rounds[n_training : outline.rounds]
        self._test = rounds[outline.rounds :]

        with policy_errors("that writes the logs"):
            first = rounds.offers[: min(max(sample_rows(spec.logging, n_training)), outline.rounds)]
            trainer = self._trainer(first, horizon=len(self._rounds))
            agent = trainer.agent("logging", spec.logging, rounds[:n_training], not protocol.learn)
            slots, probabilities = Driver(agent, protocol.feedback(streams), True).play(self._rounds)
        rows = np.arange(len(slots))
        propensities = probabilities[rows, slots]
        if spec.propensities == "known" and np.isnan(propensities).any():
            raise RunError(
                "the logging policy does not give its probabilities. Have it return them, or set "
                "environment.propensities to estimated."
            )
        logged = Logged(self._rounds.offers, slots, self._rounds.rewards[rows, slots], propensities)
        if rounds.offers.options is None and not np.ptp(logged.arms):
            raise RunError(
                f"in replication {job.replication} the logging policy only ever chose one arm, so its log cannot be "
                "evaluated. Use a logging policy that explores."
            )
        try:
            self._split, self._slots = self._read(logged)
        except InputError as error:
            raise RunError(
                f"the log of replication {job.replication} cannot be evaluated: {error}"
            ) from error
        self._logged = replace(logged, propensities=self._split.propensities)
        self._evaluator = self._split.evaluator  # this fits the reward model, which no policy is timed for

    def _trainer(self, first: Offers, horizon: int | None = None) -> Trainer:
        return Trainer(
            Setup(first.catalogue, first.contexts, self._features, horizon, self._cache, self._streams, first)
        )

    def _read(self, logged: Logged) -> tuple[Split, Ints]:
        """Read the outcomes as a user's log is read, and split it into folds.

        Also returns the slot in the played rounds, or NO_ARM, that each of the evaluator's columns stands for, (n, K).
        """
        offers = logged.offers
        n, width = offers.arms.shape
        # A log's items have fixed features, so an option whose features change gets a new id in each round.
        numbers = offers.arms if offers.options is None else np.arange(n * width).reshape(n, width)
        is_offered = offers.arms != NO_ARM
        ids = np.char.add("arm ", numbers.astype(str))
        frame = pd.DataFrame(offers.contexts).add_prefix("x")
        for column in frame.columns[list(Layout.of(self._features).coded)]:
            frame[column] = "level " + frame[column].astype(int).astype(str)
        frame["action"] = ids[np.arange(n), logged.slots]
        frame["reward"] = logged.rewards
        keys: dict[str, Any] = {
            "action": "action",
            "reward": "reward",
            "group": False,
            "folds": self._spec.folds,
        }
        if self._spec.propensities == "known":
            frame["propensity"] = logged.propensities
            keys["propensity"] = "propensity"
        if offers.offered is not None or offers.options is not None or frame["action"].nunique() < width:
            frame["available"] = [
                "|".join(row[offered]) for row, offered in zip(ids, is_offered, strict=True)
            ]
        if offers.catalogue.items and offers.catalogue.n_features:
            items = pd.DataFrame(offers.option_features[is_offered]).add_prefix("a")
            keys["items"] = items.assign(action=ids[is_offered]).drop_duplicates("action")

        content, grids = detach_frames(keys | {"data": frame})
        cache = Cache(self._cache.seed)  # the run's own would keep every log
        for digest, grid in grids.items():
            preload_frame(cache, digest, grid)
        spec = LogSpec.model_validate(content)
        log = spec.log(cache)
        split = split_log(log, spec.support(cache), spec.n_folds(n), self._streams)

        layout = log.on_offer.layout
        column_numbers = np.array([int(arm.removeprefix("arm ")) for arm in log.arms])[layout]
        slots = np.full(layout.shape, NO_ARM)
        for slot in range(width):
            slots[
                (column_numbers == numbers[:, slot, None]) & is_offered[:, slot, None] & (layout != NO_ARM)
            ] = slot
        return split, slots

    def _trained(self, entry: Entry, train: Bools) -> Agent:
        """Return the entry's agent, trained on these rows of the log."""
        rows = self._split.decisions(train, entry.policy.forgets)
        training = self._logged[rows]
        first = training.offers[: max(sample_rows(entry.policy, len(rows)))]
        return self._trainer(first).agent(entry.name, entry.policy, training)

    def _target(self, entry: Entry) -> tuple[Floats, float, Floats]:
        """Return a policy's probabilities in the log's rounds, its instability, and its true value in each round.

        Those are the test rounds, if there are any. A policy that learns is cross-fitted, as `evaluate` does it: each
        fold is chosen for by a fit to the others.
        """
        test = self._test
        if not entry.policy.learns:
            agent = self._trainer(self._rounds.offers).agent(entry.name, entry.policy)
            policy = _probabilities(entry, agent, self._rounds)
            values = (
                _values(_probabilities(entry, agent, test), test) if test else _values(policy, self._rounds)
            )
            return policy, 0.0, values
        folds = [self._split.folds == fold for fold in np.unique(self._split.folds)]
        probe = probe_rows(len(self._rounds))
        outputs = []
        values = np.zeros(len(test))
        for fold in folds:
            agent = self._trained(entry, ~fold)
            outputs.append(_probabilities(entry, agent, self._rounds[fold | probe]))
            if test:
                values += fold.mean() * _values(_probabilities(entry, agent, test), test)
        policy = join_fold_outputs(folds, probe, outputs)
        return (
            policy,
            instability_of(folds, probe, outputs),
            values if test else _values(policy, self._rounds),
        )

    def evaluate(self, entry: Entry) -> dict[str, Any]:
        """Return a policy's true value, each estimator's (value, low, high), and whether the overlap is poor."""
        by_slot, instability, values = self._target(entry)
        target = np.where(self._slots == NO_ARM, 0, np.take_along_axis(by_slot, self._slots, axis=1))
        evaluator = self._evaluator
        assessment = self._assess(target, instability)
        estimates = {each.estimator: [each.value, each.low, each.high] for each in assessment.estimates}
        for name, estimator in self._spec.estimators.items():
            view = LogView(
                self._logged.contexts.copy(),
                evaluator.actions.copy(),
                self._logged.rewards.copy(),
                evaluator.propensities.copy(),
                target.copy(),
                evaluator.expected.copy(),
                self._streams("estimator"),
            )
            estimates[name] = self._estimate(name, estimator, view)
        return {
            "truth": float(values.mean()),
            "truth_standard_error": float(values.std() / np.sqrt(len(values))) if self._test else 0.0,
            "estimates": estimates,
            "poor_overlap": bool(assessment.overlap.fault),
        }

    def _assess(self, target: Floats, instability: float) -> Assessment:
        """Apply the built-in estimators. As in `evaluate`, an arm that the log gave up gets adaptive weights."""
        evaluator = self._evaluator
        split = self._split
        assessment = evaluator.assess(target, instability)
        arm = int(target[0].argmax())
        is_one_fixed_arm = split.layout is None and (target[:, arm] == 1).all()
        lacks_rows = assessment.overlap.fault in ("few rows", "unseen actions")
        has_propensities = split.log.propensities is not None
        if (
            is_one_fixed_arm
            and lacks_rows
            and has_propensities
            and was_given_up(evaluator, arm, split.models.x)
        ):
            return assess_given_up(evaluator, arm)
        return assessment

    def _estimate(self, name: str, estimator: EstimatorSpec, view: LogView) -> list[float]:
        """Call a user's estimator. Returns its value and the ends of its interval, which are NaN if it gives none."""
        function = estimator.code(self._cache)
        try:
            returned = function(view, **estimator.params)
            answer = as_floats(returned)
            if answer is None or answer.shape not in ((), (3,)):
                expected = "one number, or (value, low, high) of shape (3,)"
                raise ValueError(describe_return(function, "it", returned, expected))
        except (Exception, SystemExit) as error:
            raise RunError(f"in the estimator {name}") from error
        return list(map(float, answer)) if answer.ndim else [float(answer), np.nan, np.nan]


def _probabilities(entry: Entry, agent: Agent, rounds: Rounds) -> Floats:
    """Return the (n, width) probabilities of an agent's choices."""
    if entry.policy.is_oracle:
        return greedy_probabilities(agent, rounds)
    return agent.decide(rounds.offers).known_probabilities()


def _values(probabilities: Floats, rounds: Rounds) -> Floats:
    """Return each round's expected reward from choosing with these probabilities."""
    return np.asarray((probabilities * np.where(rounds.offers.arms == NO_ARM, 0, rounds.means)).sum(axis=1))
