"""Runs a job on a log: one split into folds, and every policy's trials on it."""

from collections.abc import Callable, Hashable
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
from threadpoolctl import threadpool_limits

from cbandit.agents.kinds import AlwaysSpec, RandomSpec
from cbandit.core.arrays import Bools, Floats
from cbandit.core.cache import Cache
from cbandit.core.errors import InputError
from cbandit.core.policy_names import ALWAYS, CONTEXT_FREE, RANDOM, is_baseline
from cbandit.core.stopwatch import Stopwatch
from cbandit.experiment.execution.jobs import Entry, Job, Outcome
from cbandit.experiment.execution.sharing import SharedTasks
from cbandit.experiment.execution.trials import Answer, Trials
from cbandit.learn.nuisance.folds import gathered, instability_of, probe_rows
from cbandit.logs import breakdown
from cbandit.logs.comparisons import Study
from cbandit.logs.estimators import replay_estimate
from cbandit.logs.records import LogFacts, Report
from cbandit.logs.splitting import Split, split_log
from cbandit.problems.log import LogSpec
from cbandit.runs.records import JobRecord, PolicyRecord

_ROWS_FOR_SPARE_CORES = 5000  # a shorter log is done before a worker has started

Task = Callable[[Stopwatch], Any]


def evaluate_job(job: Job, cache: Cache) -> Outcome:
    # scikit-learn's OpenMP loads with this module, too late for the run's own limit to reach it.
    with threadpool_limits(1):
        return _evaluate(job, cache)


def _evaluate(job: Job, cache: Cache) -> Outcome:
    """Each policy's record also holds the baselines, so that it stands alone when a run resumes."""
    spec = cast(LogSpec, job.environment)
    log = spec.log(cache)
    split = split_log(log, spec.support(cache), spec.n_folds(log.size), job.streams)
    evaluation = _Evaluation(split, cache)
    # The reference and the default come first, as the others are set against them.
    entries = sorted(job.entries, key=lambda entry: (not entry.policy.is_uplift, entry.name))
    first = entries[0]
    entries.sort(key=lambda entry: not evaluation.is_reference(entry))
    tasks = {entry.key: evaluation.tasks(entry) for entry in entries}
    timed: dict[Hashable, Any] = {
        (key, name): partial(_timed, task) for key, own in tasks.items() for name, task in own.items()
    }
    outcome = Outcome(JobRecord(replication=job.replication, policies={}))
    with SharedTasks(timed, job.spare_cores * (len(split.rows) >= _ROWS_FOR_SPARE_CORES)) as shared:
        common = {"baselines": evaluation.baselines(), "log": _facts(spec, cache, split)}
        for entry in entries:
            with outcome.isolating(entry):
                done = {name: shared.result((entry.key, name)) for name in tasks[entry.key]}
                default = entry is first and entry.policy.is_uplift
                results = {
                    "report": evaluation.report(
                        entry, {name: made for name, (made, _) in done.items()}, default
                    ),
                    "contextual": entry.policy.contextual and bool(log.encoder.features),
                    **common,
                }
                outcome.record.policies[entry.key] = PolicyRecord(
                    name=entry.name, seconds=sum(seconds for _, seconds in done.values()), results=results
                )
    return outcome


def _timed(task: Task) -> tuple[Any, float]:
    stopwatch = Stopwatch()
    with stopwatch.charging(""):
        made = task(stopwatch)
    return made, stopwatch.seconds("")


class _Evaluation:
    """What is asked of each policy, and what is made of its answers."""

    def __init__(self, split: Split, cache: Cache) -> None:
        self._split, self._log, self._cache = split, split.log, cache.copy()
        self._cache.forget_rows()  # it goes to workers, and the split has the rows that they need
        self._folds = [split.folds == fold for fold in np.unique(split.folds)]
        self._probe = probe_rows(len(split.rows))
        self._times = split.log.times.values[split.rows] if split.log.times else None
        self._later = None if self._times is None else breakdown.latest_rows(self._times, split.sample.counts)

    @cached_property
    def _study(self) -> Study:
        log = self._log
        candidates = {name: chances[self._split.rows] for name, chances in log.candidates.items()}
        label = log.times.label if log.times else str
        return Study(
            self._split.evaluator, log.arms, self._times, label, candidates, log.budget, self._split.layout
        )

    def is_reference(self, entry: Entry) -> bool:
        """Where arms come and go, the best that ignores the row is a ranking of them, and not one arm."""
        return self._split.layout is not None and entry.name == CONTEXT_FREE and not entry.policy.contextual

    @cached_property
    def _futures(self) -> list[tuple[Bools, Bools]]:
        """The earlier pieces to train on, and the later ones to score. No group is in both."""
        if self._later is None:
            return []
        if self._log.groups is None:
            return [(~self._later, self._later)]
        pairs = [(~self._later & ~fold, self._later & fold) for fold in self._folds]
        pairs = [(past, future) for past, future in pairs if future.any()]
        return pairs if all(past.any() for past, _ in pairs) else []

    def tasks(self, entry: Entry) -> dict[Hashable, Task]:
        """They need no reward model, so other cores can start on them while it is fitted."""
        trials, budget = Trials(self._split, self._cache, entry), self._log.budget
        tasks: dict[Hashable, Task] = {}
        if not is_baseline(entry.name):
            for number, fold in enumerate(self._folds):
                tasks["fold", number] = partial(trials.answer, train=~fold, scored=fold, probe=self._probe)
            for number, (past, future) in enumerate(self._futures):
                tasks["future", number] = partial(trials.answer, train=past, scored=future, probe=future)
            if entry.policy.is_tree:
                tasks["rules"] = trials.rules
        has_choice = (self._split.offered.sum(axis=1) > 1).any()
        if entry.protocol.learn and has_choice and not entry.policy.batch and not (budget and budget.binds):
            tasks["replay"] = trials.replay
        return tasks

    def baselines(self) -> dict[str, Report]:
        reports = self._study.baselines
        for name, policy in self._study.fixed.items():
            every = np.broadcast_to(policy, self._split.evaluator.expected.shape)
            if name in self._log.candidates or not reports[name]["overlap"]["fault"]:
                self._break_down(reports[name], every, every, 0.0)
        if self._futures and self._log.times and self._times is not None and self._later is not None:
            self._study.logged["past_ends"] = self._log.times.label(self._times[~self._later].max())
        return reports

    def report(self, entry: Entry, made: dict[Hashable, Any], default: bool) -> Report:
        if _is_its_baseline(entry):
            found = self._study.baseline(entry.name)
        elif is_baseline(entry.name):
            raise InputError("on a log that name belongs to a baseline. Give the policy another")
        else:
            found = self._trained(entry, made, default)
        if "replay" not in made:
            return found
        replayed = replay_estimate(self._split.sample, *np.unique(made["replay"], return_counts=True))
        return {**found, "estimates": [*found["estimates"], replayed._asdict()]}

    def _trained(self, entry: Entry, made: dict[Hashable, Any], default: bool) -> Report:
        split, log = self._split, self._log
        answers: list[Answer] = [made["fold", number] for number in range(len(self._folds))]
        whole = partial(gathered, self._folds, self._probe)
        policy = whole([answer.probabilities for answer in answers])
        instability = instability_of(self._folds, self._probe, [answer.probabilities for answer in answers])
        frozen_early = np.zeros(policy.shape)
        for number, (_, future) in enumerate(self._futures):
            frozen_early[future] = made["future", number].probabilities

        found = self._study.trained(entry.name, policy, instability, default, self.is_reference(entry))
        self._break_down(found, policy, frozen_early, instability)
        changes = np.mean([answer.drivers for answer in answers], axis=0).tolist()
        found["drivers"] = [
            {"column": column, "change": change}
            for column, change in zip(log.encoder.columns, changes, strict=True)
        ]
        found["rules"] = made.get("rules")
        priorities = whole([answer.priorities for answer in answers])
        if log.budget and entry.policy.contextual and not np.isnan(priorities).any():
            treatments = whole([answer.treatments for answer in answers])
            found["curve"] = breakdown.gain_curve(
                split.evaluator, log.budget, treatments, priorities, split.folds, instability
            )
        return found

    def _break_down(self, report: Report, policy: Floats, frozen_early: Floats, instability: float) -> None:
        """Add who gets what, the gain by segment, and the gain in the latest rows, where `frozen_early` chooses."""
        split, log, evaluator = self._split, self._log, self._split.evaluator
        shares = breakdown.arm_shares(split.sample.counts, policy, split.layout)
        baseline = np.eye(len(log.arms))[log.budget.baseline] if log.budget else None
        report["shares"] = breakdown.named_shares(shares, log.arms)
        report["segments"] = [
            {"column": column} | row | {"arm": log.arms[row["arm"]]}
            for column, (names, members) in log.segments.items()
            for row in breakdown.by_segment(
                evaluator, policy, baseline, instability, names, members[split.rows], split.layout
            )
        ]
        if self._futures and self._later is not None:
            later = evaluator.subset(np.flatnonzero(self._later))
            gain = breakdown.gain(later, frozen_early[self._later], baseline)
            report["future"] = [{"rows": later.sample.rows} | gain]


def _is_its_baseline(entry: Entry) -> bool:
    if isinstance(entry.policy, AlwaysSpec):
        return entry.name == ALWAYS + entry.policy.arm
    return entry.name == RANDOM and isinstance(entry.policy, RandomSpec)


def _facts(spec: LogSpec, cache: Cache, split: Split) -> LogFacts:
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
        "columns": log.uses,
        "caveats": [*log.caveats, *split.caveats],
    }
