"""Runs a job on a log: splits the log into folds, cross-fits each policy, and estimates its value off-policy."""

from collections.abc import Callable, Hashable
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
from threadpoolctl import threadpool_limits

from cbandit.agents.kinds import AlwaysSpec, RandomSpec
from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.cache import Cache
from cbandit.core.errors import InputError
from cbandit.core.policy_names import ALWAYS, CONTEXT_FREE, LOGGED, RANDOM, is_baseline
from cbandit.core.stopwatch import Stopwatch
from cbandit.experiment.execution.jobs import Entry, Job, Outcome
from cbandit.experiment.execution.sharing import SharedTasks
from cbandit.experiment.execution.trials import Answer, Trials
from cbandit.learn.nuisance.folds import instability_of, join_fold_outputs, probe_rows
from cbandit.logs import breakdown
from cbandit.logs.comparisons import Study
from cbandit.logs.estimators import replay_estimate
from cbandit.logs.guardrails import Guardrails, outcome_facts
from cbandit.logs.profile import profile_of_treated
from cbandit.logs.rankings import Order, judge_rankings, orders_of_rankings
from cbandit.logs.recent import find_turn
from cbandit.logs.records import LogFacts, LoggedReport, Report, Row
from cbandit.logs.sensitivity import find_sensitivity
from cbandit.logs.spending import Spending
from cbandit.logs.splitting import Split, split_log
from cbandit.problems.log import LogSpec
from cbandit.runs.records import JobRecord, PolicyRecord

_ROWS_FOR_SPARE_CORES = 5000  # a shorter log is finished before a worker process has started

Task = Callable[[Stopwatch], Any]
"""One part of a policy's evaluation that can run on any core, such as training and predicting for one fold."""


def evaluate_job(job: Job, cache: Cache) -> Outcome:
    """Evaluate the job's policies on its log, on one thread."""
    # scikit-learn's OpenMP loads with this module, too late for the run's own limit to reach it.
    with threadpool_limits(1):
        return _evaluate(job, cache)


def _evaluate(job: Job, cache: Cache) -> Outcome:
    """Evaluate the policies. Each one's record also holds the baselines, so that it stands alone on resuming.

    If what worked earlier in the log has stopped working, they are all evaluated again on the recent rows alone.
    """
    spec = cast(LogSpec, job.environment)
    log = spec.log(cache)
    split = split_log(log, spec.support(cache), spec.n_folds(log.size), job.streams)
    outcome = Outcome(JobRecord(replication=job.replication, policies={}))
    whole = _Evaluation(split, cache)
    reports, seconds = _reports(job, whole, outcome)
    baselines = whole.baselines()
    logged = cast(LoggedReport, baselines[LOGGED])
    turn, logged["pending"] = find_turn(split, logged["change"])
    logged["turn"] = turn
    results = {key: {"report": report, "baselines": baselines} for key, report in reports.items()}
    if turn and not spec.whole_log:
        recent = _Evaluation(split.since(turn["since"]), cache, is_whole_log=False)
        reports, recent_seconds = _reports(job, recent, outcome)
        baselines = recent.baselines()
        results = {
            key: results[key] | {"recent": {"report": report, "baselines": baselines}}
            for key, report in reports.items()
        }
        seconds = {key: seconds[key] + recent_seconds[key] for key in results}
    facts = _log_facts(spec, cache, split)
    for entry in job.entries:
        if entry.key in results:
            common = {"contextual": entry.policy.contextual and bool(log.encoder.features), "log": facts}
            outcome.record.policies[entry.key] = PolicyRecord(
                name=entry.name, seconds=seconds[entry.key], results=results[entry.key] | common
            )
    return outcome


def _reports(
    job: Job, evaluation: _Evaluation, outcome: Outcome
) -> tuple[dict[str, Report], dict[str, float]]:
    """Return each policy's report and the seconds that it took, by its key. Failures are recorded in `outcome`."""
    # The other policies are compared with the context-free reference and with the default policy, so those two
    # come first. The default is the first uplift policy by name, if there is one.
    entries = sorted(job.entries, key=lambda entry: (not entry.policy.is_uplift, entry.name))
    first = entries[0]
    entries = [entry for entry in entries if entry.key not in outcome.failures]
    entries.sort(key=lambda entry: not evaluation.is_reference(entry))
    tasks = {entry.key: evaluation.tasks(entry) for entry in entries}
    timed_tasks: dict[Hashable, Any] = {
        (key, name): partial(_timed, task) for key, by_name in tasks.items() for name, task in by_name.items()
    }
    reports = {}
    seconds = {}
    with SharedTasks(
        timed_tasks, job.spare_cores if evaluation.rows >= _ROWS_FOR_SPARE_CORES else 0
    ) as shared:
        evaluation.baselines()  # fits the reward model while the workers train, and outside any policy's failure
        for entry in entries:
            with outcome.isolating(entry):
                done = {name: shared.result((entry.key, name)) for name in tasks[entry.key]}
                outputs = {name: output for name, (output, _) in done.items()}
                reports[entry.key] = evaluation.report(
                    entry, outputs, entry is first and entry.policy.is_uplift
                )
                seconds[entry.key] = sum(taken for _, taken in done.values())
    return reports, seconds


def _timed(task: Task) -> tuple[Any, float]:
    """Run a task. Returns its output and the seconds that it took, not counting compilation."""
    stopwatch = Stopwatch()
    with stopwatch.charging(""):
        output = task(stopwatch)
    return output, stopwatch.seconds("")


class _Evaluation:
    """The evaluation of policies on one split of a log: the tasks for each policy, and the report on their outputs.

    Every mask here is over the rows of the split.
    """

    def __init__(self, split: Split, cache: Cache, is_whole_log: bool = True) -> None:
        """Set the evaluation up. Only the whole log is replayed, and tested for change over time."""
        self.rows = len(split.rows)
        self._is_whole_log = is_whole_log
        self._baselines: dict[str, Report] = {}
        self._split = split
        self._log = split.log
        self._cache = cache.copy()
        self._cache.forget_rows()  # the cache is sent to workers, and the split has the rows that they need
        self._folds = [split.folds == fold for fold in np.unique(split.folds)]
        # Every fold's policy also chooses for these few rows, which shows how much the folds disagree.
        self._probe = probe_rows(len(split.rows))
        self._times = split.log.times.values[split.rows] if split.log.times and is_whole_log else None
        # About the last third of the rows by time. None if the log has no times, or is too short to cut.
        self._later = None if self._times is None else breakdown.latest_rows(self._times, split.sample.counts)

    @cached_property
    def _study(self) -> Study:
        log = self._log
        candidates = {name: chances[self._split.rows] for name, chances in log.candidates.items()}
        label = log.times.label if log.times else str
        split = self._split
        x = None if log.propensities is None else split.models.x
        return Study(split.evaluator, log.arms, self._times, label, candidates, log.budget, split.layout, x)

    def is_reference(self, entry: Entry) -> bool:
        """Return whether this entry is the context-free policy that the others are compared with.

        It is needed only where the available arms vary. The best context-free policy is then a ranking of the arms,
        and not a single arm.
        """
        return self._split.layout is not None and entry.name == CONTEXT_FREE and not entry.policy.contextual

    @cached_property
    def _time_splits(self) -> list[tuple[Bools, Bools]]:
        """Pairs of masks for an out-of-time check: earlier rows to train on, and later rows to score.

        A log with groups has a pair for each fold, so that no group is on both sides. Empty if no check is possible.
        """
        if self._later is None:
            return []
        if self._log.groups is None:
            return [(~self._later, self._later)]
        pairs = [(~self._later & ~fold, self._later & fold) for fold in self._folds]
        pairs = [(past, future) for past, future in pairs if future.any()]
        return pairs if all(past.any() for past, _ in pairs) else []

    def tasks(self, entry: Entry) -> dict[Hashable, Task]:
        """Return the tasks that evaluate one policy, by name.

        None of them needs the reward model, so other cores can start on them while it is being fitted.
        """
        trials = Trials(self._split, self._cache, entry)
        tasks: dict[Hashable, Task] = {}
        if not is_baseline(entry.name):
            for number, fold in enumerate(self._folds):
                tasks["fold", number] = partial(trials.answer, train=~fold, scored=fold, probe=self._probe)
            for number, (past, future) in enumerate(self._time_splits):
                tasks["future", number] = partial(trials.answer, train=past, scored=future, probe=future)
            if entry.policy.is_tree:
                tasks["rules"] = trials.leaves
        has_choice = (self._split.supported.sum(axis=1) > 1).any()
        budget = self._log.budget
        is_rationed = budget and budget.binds
        learns_online = entry.protocol.learn and not entry.policy.batch
        # Played rounds have no costs of their own.
        if (
            learns_online
            and has_choice
            and not (is_rationed or self._log.costs.columns)
            and self._is_whole_log
        ):
            tasks["replay"] = trials.replay
        return tasks

    def baselines(self) -> dict[str, Report]:
        """Return the reports of the policies that need no training, by name."""
        if self._baselines:
            return self._baselines
        reports = self._baselines = self._study.baselines
        for name, policy in self._study.fixed.items():
            probabilities = np.broadcast_to(policy, self._split.evaluator.expected.shape)
            if name in self._log.candidates or not reports[name]["overlap"]["fault"]:
                self._add_breakdown(reports[name], probabilities, probabilities, 0.0)
        if self._time_splits and self._log.times and self._times is not None and self._later is not None:
            self._study.logged["past_ends"] = self._log.times.label(self._times[~self._later].max())
        if self._spending:
            self._spending.record(self._study.logged, self._study.fixed)
        if self._guardrails:
            self._study.logged["outcomes"] = self._guardrails.estimates(None)
        if self._rankings:
            self._study.logged["rankings"] = judge_rankings(self._rankings)
        return reports

    def report(self, entry: Entry, outputs: dict[Hashable, Any], is_default: bool) -> Report:
        """Return a policy's report, from the `outputs` of its tasks. Later policies are compared with the default."""
        if _is_its_baseline(entry):
            report = self._study.baseline(entry.name)
        elif is_baseline(entry.name):
            raise InputError("on a log that name belongs to a baseline. Give the policy another")
        else:
            report = self._cross_fitted_report(entry, outputs, is_default)
        if "replay" not in outputs:
            return report
        replayed = replay_estimate(self._split.sample, *np.unique(outputs["replay"], return_counts=True))
        return {**report, "estimates": [*report["estimates"], replayed._asdict()]}

    def _cross_fitted_report(self, entry: Entry, outputs: dict[Hashable, Any], is_default: bool) -> Report:
        """Return a trained policy's report. Each row is chosen for by the fit that did not see the row's fold."""
        split = self._split
        log = self._log
        answers: list[Answer] = [outputs["fold", number] for number in range(len(self._folds))]
        join_folds = partial(join_fold_outputs, self._folds, self._probe)
        policy = join_folds([answer.probabilities for answer in answers])
        instability = instability_of(self._folds, self._probe, [answer.probabilities for answer in answers])
        trained_on_past = np.zeros(policy.shape)
        for number, (_, future) in enumerate(self._time_splits):
            trained_on_past[future] = outputs["future", number].probabilities

        report = self._study.trained(entry.name, policy, instability, is_default, self.is_reference(entry))
        self._add_breakdown(report, policy, trained_on_past, instability)
        importances = np.mean([answer.importances for answer in answers], axis=0).tolist()
        report["drivers"] = [
            {"column": column, "change": importance}
            for column, importance in zip(log.encoder.columns, importances, strict=True)
        ]
        report["rules"] = self._rules(*outputs["rules"]) if "rules" in outputs else None
        if log.budget and entry.policy.contextual:
            report["profile"] = profile_of_treated(
                log, split.rows, split.sample.counts, log.budget.treated(policy)
            )
        priorities = join_folds([answer.priorities for answer in answers])
        if log.budget and entry.policy.contextual and not np.isnan(priorities).any():
            treatments = join_folds([answer.treatments for answer in answers])
            everybody = np.eye(len(log.arms))[treatments]
            order = Order(split.evaluator, log.budget, everybody, priorities, split.folds, instability)
            report["curve"] = order.curve()
            if self._spending:
                scores = join_folds([answer.scores for answer in answers])
                report["spend_curve"] = self._spending.curve(scores, instability)
            if self._rankings:
                report["targeting"] = order.judged(self._rankings)
        return report

    @cached_property
    def _spending(self) -> Spending | None:
        return Spending.of(self._split)

    @cached_property
    def _guardrails(self) -> Guardrails | None:
        return Guardrails(self._split) if self._log.other_outcomes else None

    @cached_property
    def _rankings(self) -> dict[str, Order]:
        """The user's rankings, by name."""
        return orders_of_rankings(self._split)

    @cached_property
    def _baseline(self) -> Floats | None:
        """The probabilities of the policy that treats nobody, or None if there is no baseline arm."""
        return np.eye(len(self._log.arms))[self._log.budget.baseline] if self._log.budget else None

    def _rules(self, rules: list[Row], leaves: Ints) -> list[Row]:
        """Return a tree's rules, each with the doubly robust gain in its leaf. `leaves` holds each row's leaf."""
        is_event = self._log.is_event[self._split.rows]
        return [
            rule
            | breakdown.leaf_gain(
                self._split.evaluator,
                np.flatnonzero(leaves == leaf),
                self._log.arms.index(rule["action"]),
                self._baseline,
                is_event,
            )
            for leaf, rule in enumerate(rules)
        ]

    def _add_breakdown(
        self, report: Report, policy: Floats, trained_on_past: Floats, instability: float
    ) -> None:
        """Add to a report each arm's share of the rows, the gain by segment, and the gain in the latest rows.

        `policy` has the probabilities of the arms in each row. So has `trained_on_past`, which is used for the latest
        rows and comes from training on the earlier ones alone.
        """
        split = self._split
        log = self._log
        evaluator = split.evaluator
        shares = breakdown.arm_shares(split.sample.counts, policy, split.layout)
        baseline = self._baseline
        report["shares"] = breakdown.named_shares(shares, log.arms)
        if self._spending:
            report["spend"] = self._spending.mean(policy)
        if self._guardrails:
            report["outcomes"] = self._guardrails.estimates(policy, instability)
        report["segments"] = [
            {"column": column} | row | {"arm": log.arms[row["arm"]]}
            for column, (names, members) in log.segments.items()
            for row in breakdown.by_segment(
                evaluator, policy, baseline, instability, names, members[split.rows], split.layout
            )
        ]
        if self._time_splits and self._later is not None:
            later = evaluator.subset(np.flatnonzero(self._later))
            gain = breakdown.gain(later, trained_on_past[self._later], baseline)
            report["future"] = [{"rows": later.sample.rows} | gain]


def _is_its_baseline(entry: Entry) -> bool:
    """Return whether the entry is the very baseline that it is named after: `always:ARM` or `random`."""
    if isinstance(entry.policy, AlwaysSpec):
        return entry.name == ALWAYS + entry.policy.arm
    return entry.name == RANDOM and isinstance(entry.policy, RandomSpec)


def _log_facts(spec: LogSpec, cache: Cache, split: Split) -> LogFacts:
    """Return what the report says about the log itself."""
    log = spec.log(cache)
    return {
        "reward": spec.reward,
        "sign": log.sign,
        "costs": any(spec.costs.values()) and spec.cost_weight > 0,
        "estimated": log.propensities is None,
        "rows": log.size,
        "events": int(np.sum(log.is_event * (1 if log.counts is None else log.counts))),
        "leaks": [leak._asdict() for leak in spec.leaks(cache)],
        "columns": log.uses,
        "caveats": [*log.caveats, *split.caveats],
        "flattered": list(log.flattered),
        "binary": bool(np.isin(log.outcomes, (0, 1)).all()),
        "subject": log.subject,
        "sequential": log.sequential,
        "outcomes": outcome_facts(log),
        "sensitivity": find_sensitivity(split),
    }
