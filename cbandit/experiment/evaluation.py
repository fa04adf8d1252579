"""Runs a job on a log: one split into folds, and one replay."""

from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
from threadpoolctl import threadpool_limits

from cbandit.analysis.offpolicy.estimators import replay_estimate, thin
from cbandit.analysis.offpolicy.folds import SINGLE_ROWS, cross_fit_policy, single_rows
from cbandit.analysis.offpolicy.study import RANDOM, Report, Study, is_baseline
from cbandit.arrays import Bools, Floats, Ints
from cbandit.config.log import LogSpec
from cbandit.config.policies import ComposedSpec, PolicyBase, RandomSpec
from cbandit.config.shelf import Shelf
from cbandit.environments.base import CHUNK
from cbandit.environments.log import Log
from cbandit.errors import InputError
from cbandit.experiment.jobs import Entry, Job, Outcome
from cbandit.experiment.splitting import Split, split_log
from cbandit.experiment.stopwatch import Stopwatch
from cbandit.experiment.training import Bench, Player, Training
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
    split = split_log(log, spec.support(shelf), spec.n_folds(log.size), streams)
    evaluator, times = split.evaluator, log.times
    study = Study(evaluator, log.arms, *((times.values[split.rows], times.label) if times else ()))
    trials = _Trials(log, split, shelf, streams, Stopwatch())

    def report(entry: Entry) -> Report:
        if entry.name == RANDOM and isinstance(entry.policy, RandomSpec):
            found = study.baselines[RANDOM]
        elif is_baseline(entry.name):
            raise InputError("on a log that name belongs to a baseline. Give the policy another")
        else:
            found = study.trained(
                entry.name, *cross_fit_policy(split.folds, len(log.arms), partial(trials.choose, entry))
            )
        if not entry.protocol.learn:
            return found
        replayed = replay_estimate(evaluator.sample, *np.unique(trials.replay(entry), return_counts=True))
        return found | {"estimates": [*found["estimates"], replayed._asdict()]}

    outcome = Outcome(JobRecord(replication=job.replication, policies={}))
    shared = {"baselines": study.baselines, "log": _facts(spec, shelf, split)}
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
    """Puts policies to a log's pieces, in a random order, as a file may be sorted by anything."""

    log: Log
    split: Split
    shelf: Shelf
    streams: Streams
    stopwatch: Stopwatch

    def choose(self, entry: Entry, train: Bools, asked: Bools) -> Floats:
        """The probabilities for the pieces that are asked, of a policy trained on others and then frozen."""
        log, split = self.log, self.split
        rows = split.rows[self._single(train)]
        if isinstance(entry.policy, ComposedSpec) and entry.policy.model.remembered:
            rows = rows[np.argsort(np.argsort(log.order)[rows], kind="stable")]
        with self.stopwatch.charging(entry.key):
            player = self._player(entry, rows, Training(log.rewards[rows], log.actions[rows]))
            arms, probabilities = player.decide(log.contexts[split.rows[asked]], split.offered[asked])
        # The arm that a policy drew stands in, without bias, for probabilities that it does not tell.
        return np.where(np.isnan(probabilities), np.eye(len(log.arms))[arms], probabilities)

    def replay(self, entry: Entry) -> Ints:
        """The pieces in which a policy that starts cold chose the logged action. It learns from those alone."""
        log, split = self.log, self.split
        every = self._single(log.tried[split.evaluator.actions])
        pieces = every[thin(split.evaluator.propensities[every], self.streams("thinning"))]
        groups = None if log.groups is None else log.groups[split.rows[pieces]]
        places, scored, shown = replay_schedule(len(pieces), groups, self.streams("groups"))
        rows, chosen = split.rows[pieces[places]], []
        with self.stopwatch.charging(entry.key):
            player = self._player(entry, split.rows[every], None)
            for start in range(0, len(rows), CHUNK):
                part, visible = rows[start : start + CHUNK], shown[start : start + CHUNK]
                rewards = np.full((len(part), len(log.arms)), np.nan)
                rewards[np.arange(len(part)), log.actions[part]] = np.where(
                    visible, log.rewards[part], np.nan
                )
                chosen.append(player.play(log.contexts[part], rewards)[0])
        return np.compress(scored & (np.concatenate(chosen) == log.actions[rows]), pieces[places])

    def _single(self, wanted: Bools) -> Ints:
        """The wanted pieces as single decisions, shuffled."""
        pieces = np.flatnonzero(wanted)
        if self.split.counts is not None:
            most = max(SINGLE_ROWS, len(self.log.actions))
            pieces = pieces[single_rows(self.split.counts[wanted], most)]
        return self.streams("rows").permutation(pieces)

    def _player(self, entry: Entry, rows: Ints, training: Training | None) -> Player:
        """Trained and frozen, or else cold and learning."""
        bench = Bench(self.log.contexts[rows], self.log.arms, self.shelf, self.streams, None, self.stopwatch)
        feedback = Feedback(learn=False) if training else entry.protocol.feedback(self.streams)
        return bench.player(entry, training, feedback, probabilities=training is not None)


def replay_schedule(n: int, groups: Ints | None, rng: np.random.Generator) -> tuple[Ints, Bools, Bools]:
    """The rows to play in turn, whether each is scored, and whether its reward may be shown.

    A group is played twice: first to be scored, and then to be learned from. A policy that had seen one of a
    customer's rewards would otherwise pick the logged arm in the rest just when that customer does well.
    """
    if groups is None:
        return np.arange(n), np.ones(n, bool), np.ones(n, bool)
    turns = 2 * rng.permutation(groups.max() + 1)[groups]
    order = np.argsort(np.concatenate([turns, turns + 1]), kind="stable")
    return order % n, order < n, order >= n


def _contextual(policy: PolicyBase, log: Log) -> bool:
    """Whether its choice can depend on the row."""
    model = policy.model if isinstance(policy, ComposedSpec) else None
    blind = isinstance(policy, RandomSpec) or getattr(model, "features", None) == "arms"
    return bool(log.encoder.features) and not blind


def _facts(spec: LogSpec, shelf: Shelf, split: Split) -> dict[str, Any]:
    """What the findings say about the log itself."""
    log = spec.log(shelf)
    commonest = np.bincount(np.unique(log.outcomes, return_inverse=True)[1], log.counts).max()
    return {
        "reward": spec.reward,
        "sign": log.sign,
        "costs": any(spec.costs.values()),
        "estimated": log.propensities is None,
        "rows": log.size,
        "events": log.size - int(commonest),
        "leaks": [leak._asdict() for leak in spec.leaks(shelf)],
        "caveats": [*log.caveats, *split.caveats],
    }
