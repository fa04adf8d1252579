"""Runs a job on a log: one split into folds, and one replay."""

from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
from threadpoolctl import threadpool_limits

from cbandit.analysis.offpolicy.estimators import Evaluator, replay_estimate, thin
from cbandit.analysis.offpolicy.folds import assign_folds, cross_fit_policy
from cbandit.analysis.offpolicy.intervals import Sample
from cbandit.analysis.offpolicy.models import Models
from cbandit.analysis.offpolicy.study import RANDOM, Report, Study, is_baseline
from cbandit.arrays import Bools, Floats, Ints
from cbandit.config.log import LogSpec
from cbandit.config.policies import ComposedSpec, PolicyBase, RandomSpec
from cbandit.config.shelf import Shelf
from cbandit.environments.base import CHUNK
from cbandit.environments.log import Log
from cbandit.errors import InputError
from cbandit.experiment.jobs import Entry, Job, Outcome
from cbandit.experiment.stopwatch import Stopwatch
from cbandit.experiment.training import Bench, Training
from cbandit.play import Feedback
from cbandit.results.records import JobRecord, PolicyRecord
from cbandit.streams import Streams


def evaluate_job(job: Job, shelf: Shelf) -> Outcome:
    # scikit-learn's OpenMP loads with this module, too late for the run's own limit to reach it.
    with threadpool_limits(1):
        return _evaluate(job, shelf)


def _evaluate(job: Job, shelf: Shelf) -> Outcome:
    """Each policy's record also holds the baselines, so that it stands alone when a run resumes."""
    spec, streams = cast(LogSpec, job.environment), job.streams
    log = spec.log(shelf)
    folds = assign_folds(log.actions, log.groups, spec.n_folds(len(log.actions)), streams("folds"))
    models = Models(log.contexts, log.actions, len(log.arms), log.groups, folds)
    propensities = (
        models.propensities(streams("propensities")) if log.propensities is None else log.propensities
    )
    expected = models.expected_rewards(log.rewards, streams("reward model"))
    sample = Sample(log.rewards, log.groups)
    study = Study(Evaluator(sample, log.actions, propensities, expected), log.arms)
    trials = _Trials(log, shelf, streams, streams("rows").permutation(len(folds)), Stopwatch())
    thinned = thin(propensities, streams("thinning"))

    def report(entry: Entry) -> Report:
        if entry.name == RANDOM and isinstance(entry.policy, RandomSpec):
            found = study.baselines[RANDOM]
        elif is_baseline(entry.name):
            raise InputError("on a log that name belongs to a baseline. Give the policy another")
        else:
            found = study.trained(
                entry.name, *cross_fit_policy(folds, len(log.arms), partial(trials.choose, entry))
            )
        if not entry.protocol.learn:
            return found
        replayed = replay_estimate(sample, trials.replay(entry, thinned))
        return found | {"estimates": [*found["estimates"], replayed._asdict()]}

    outcome = Outcome(JobRecord(replication=job.replication, policies={}))
    shared = {"baselines": study.baselines, "log": _facts(spec, shelf)}
    for entry in job.entries:
        with outcome.isolating(entry):
            results = {"report": report(entry), "contextual": _contextual(entry.policy, log), **shared}
            seconds = trials.stopwatch.seconds(entry.key)
            outcome.record.policies[entry.key] = PolicyRecord(
                name=entry.name, seconds=seconds, results=results
            )
    return outcome


@dataclass(frozen=True)
class _Trials:
    """Puts policies to a log's rows, in a random order, as a file may be sorted by anything."""

    log: Log
    shelf: Shelf
    streams: Streams
    order: Ints
    stopwatch: Stopwatch

    def choose(self, entry: Entry, train: Bools, asked: Bools) -> Floats:
        """The probabilities for the rows that are asked, of a policy trained on others and then frozen."""
        log, rows = self.log, self.order[train[self.order]]
        with self.stopwatch.charging(entry.key):
            training = Training(log.rewards[rows], log.actions[rows])
            player = self._bench(rows).player(entry, training, Feedback(learn=False), probabilities=True)
            arms, probabilities = player.decide(log.contexts[asked])
        # The arm that a policy drew stands in, without bias, for probabilities that it does not tell.
        return np.where(np.isnan(probabilities), np.eye(len(log.arms))[arms], probabilities)

    def replay(self, entry: Entry, thinned: Bools) -> Ints:
        """The rows in which a policy that starts cold chose the logged action. It learns from those alone."""
        log, rows = self.log, self.order[thinned[self.order]]
        kept = []
        with self.stopwatch.charging(entry.key):
            player = self._bench(self.order).player(entry, None, entry.protocol.feedback(self.streams), False)
            for part in np.split(rows, range(CHUNK, len(rows), CHUNK)):
                rewards = np.full((len(part), len(log.arms)), np.nan)
                rewards[np.arange(len(part)), log.actions[part]] = log.rewards[part]
                kept.append(part[player.play(log.contexts[part], rewards)[0] == log.actions[part]])
        return np.concatenate(kept)

    def _bench(self, rows: Ints) -> Bench:
        return Bench(self.log.contexts[rows], self.log.arms, self.shelf, self.streams, None, self.stopwatch)


def _contextual(policy: PolicyBase, log: Log) -> bool:
    """Whether its choice can depend on the row."""
    model = policy.model if isinstance(policy, ComposedSpec) else None
    blind = isinstance(policy, RandomSpec) or getattr(model, "features", None) == "arms"
    return bool(log.encoder.features) and not blind


def _facts(spec: LogSpec, shelf: Shelf) -> dict[str, Any]:
    """What the findings say about the log itself."""
    log = spec.log(shelf)
    return {
        "reward": spec.reward,
        "sign": log.sign,
        "costs": any(spec.costs.values()),
        "estimated": log.propensities is None,
        "events": len(log.outcomes) - int(np.unique(log.outcomes, return_counts=True)[1].max()),
        "leaks": [leak._asdict() for leak in spec.leaks(shelf)],
    }
