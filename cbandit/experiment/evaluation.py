"""Runs a job on a log: one split into folds, and one replay."""

from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
from threadpoolctl import threadpool_limits

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.cache import Cache
from cbandit.core.errors import InputError
from cbandit.core.offers import Catalogue, Rounds
from cbandit.core.stopwatch import Stopwatch
from cbandit.core.streams import Streams
from cbandit.experiment.jobs import Entry, Job, Outcome
from cbandit.experiment.splitting import Split, split_log
from cbandit.models.base import Setup
from cbandit.offpolicy.estimators import replay_estimate, thin
from cbandit.offpolicy.folds import cross_fit_policy
from cbandit.offpolicy.study import ALWAYS, RANDOM, Report, Study, is_baseline
from cbandit.policies.agent import Agent
from cbandit.policies.driver import Driver
from cbandit.policies.kinds import AlwaysSpec, RandomSpec
from cbandit.policies.training import Trainer, sample_rows
from cbandit.problems.base import CHUNK
from cbandit.problems.log.record import Log
from cbandit.problems.log.settings import LogSpec
from cbandit.runs.records import JobRecord, PolicyRecord


def evaluate_job(job: Job, cache: Cache) -> Outcome:
    # scikit-learn's OpenMP loads with this module, too late for the run's own limit to reach it.
    with threadpool_limits(1):
        return _evaluate(job, cache)


def _evaluate(job: Job, cache: Cache) -> Outcome:
    """Each policy's record also holds the baselines, so that it stands alone when a run resumes."""
    spec, streams = cast(LogSpec, job.environment), job.streams
    log = spec.log(cache)
    split = split_log(log, spec.support(cache), spec.n_folds(log.size), streams)
    evaluator, times = split.evaluator, log.times
    study = Study(evaluator, log.arms, *((times.values[split.rows], times.label) if times else ()))
    trials = _Trials(log, split, cache, streams, Stopwatch())

    def report(entry: Entry) -> Report:
        if _is_its_baseline(entry):
            found = study.baselines[entry.name]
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
    shared = {"baselines": study.baselines, "log": _facts(spec, cache, split)}
    for entry in job.entries:
        with outcome.isolating(entry):
            results = {
                "report": report(entry),
                "contextual": entry.policy.contextual and bool(log.encoder.features),
                **shared,
            }
            seconds = trials.stopwatch.seconds(entry.key)
            outcome.record.policies[entry.key] = PolicyRecord(
                name=entry.name, seconds=seconds, results=results
            )
    return outcome


def _is_its_baseline(entry: Entry) -> bool:
    if isinstance(entry.policy, AlwaysSpec):
        return entry.name == ALWAYS + entry.policy.arm
    return entry.name == RANDOM and isinstance(entry.policy, RandomSpec)


@dataclass(frozen=True)
class _Trials:
    """Puts policies to a log's pieces, in a random order, as a file may be sorted by anything."""

    log: Log
    split: Split
    cache: Cache
    streams: Streams
    stopwatch: Stopwatch

    def choose(self, entry: Entry, train: Bools, asked: Bools) -> Floats:
        """The probabilities for the pieces that are asked, of a policy trained on others and then frozen."""
        pieces = self.split.single(train, oldest_first=entry.policy.forgets)
        with self.stopwatch.charging(entry.key):
            agent = self._agent(entry, pieces, trained=True)
            offers = self.split.offers(asked, agent.wants_raw)
            slots, chances, _ = agent.decide(offers)
        # The arm that a policy drew stands in, without bias, for probabilities that it does not tell.
        return offers.by_arm(np.where(np.isnan(chances), np.arange(offers.width) == slots[:, None], chances))

    def replay(self, entry: Entry) -> Ints:
        """The pieces in which a policy that starts cold chose the logged action. It learns from those alone."""
        log, split = self.log, self.split
        every = split.single(log.tried[split.evaluator.actions])
        pieces = every[thin(split.evaluator.propensities[every], self.streams("thinning"))]
        groups = None if log.groups is None else log.groups[split.rows[pieces]]
        places, scored, shown = replay_schedule(len(pieces), groups, self.streams("groups"))
        rows, chosen = split.rows[pieces[places]], []
        with self.stopwatch.charging(entry.key):
            driver = Driver(self._agent(entry, every, trained=False), entry.protocol.feedback(self.streams))
            for start in range(0, len(rows), CHUNK):
                part, visible = rows[start : start + CHUNK], shown[start : start + CHUNK]
                rewards = np.full((len(part), len(log.arms)), np.nan)
                rewards[np.arange(len(part)), log.actions[part]] = np.where(
                    visible, log.rewards[part], np.nan
                )
                chosen.append(driver.play(Rounds(log.offers(part, driver.agent.wants_raw), rewards))[0])
        return np.compress(scored & (np.concatenate(chosen) == log.actions[rows]), pieces[places])

    def _agent(self, entry: Entry, pieces: Ints, trained: bool) -> Agent:
        """Trained on these pieces, or else cold, with the first of them as its sample."""
        log, spec, rows = self.log, entry.policy, self.split.rows[pieces]
        training = self.split.shown(pieces, spec.wants_raw(self.cache)) if trained else None
        sample = log.contexts[rows[: max(sample_rows(spec, len(rows) * trained))]]
        setup = Setup(Catalogue(log.arms), sample, log.encoder.features, None, self.cache, self.streams)
        return Trainer(setup, self.stopwatch).agent(entry.name, spec, training, payer=entry.key)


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


def _facts(spec: LogSpec, cache: Cache, split: Split) -> dict[str, Any]:
    """What the findings say about the log itself."""
    log = spec.log(cache)
    commonest = np.bincount(np.unique(log.outcomes, return_inverse=True)[1], log.counts).max()
    return {
        "reward": spec.reward,
        "sign": log.sign,
        "costs": any(spec.costs.values()),
        "estimated": log.propensities is None,
        "rows": log.size,
        "events": log.size - int(commonest),
        "leaks": [leak._asdict() for leak in spec.leaks(cache)],
        "caveats": [*log.caveats, *split.caveats],
    }
