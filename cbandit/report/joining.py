"""Joins the results of several runs into one suite.

Runs that played the same rounds become one problem. Policies are matched by name, unless their settings differ.
"""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from cbandit.core.wording import counted, joined
from cbandit.regret.suite import Problem
from cbandit.report.problems import ResultId, problems_of
from cbandit.report.run_summary import Definition, RunSummary
from cbandit.runs.records import describe


@dataclass(frozen=True)
class _Part:
    """One run's results on one problem."""

    run: str  # the run's label
    environment: str  # the problem's label within the run, or "" in a plain run
    problem: Problem
    keys: dict[ResultId, str]
    replications: int


@dataclass
class Joined:
    """The problems of several runs, with the source of each result and notes on how they were joined."""

    problems: list[Problem] = field(default_factory=list)
    sources: dict[ResultId, tuple[str, str, int]] = field(default_factory=dict)  # run, key and replications
    names: dict[tuple[str, str], str] = field(default_factory=dict)  # by run and the policy's name there
    labels: dict[tuple[str, str], str] = field(default_factory=dict)  # by run and the problem's label there
    notes: list[str] = field(default_factory=list)


def _first_difference(one: Definition, other: Definition) -> str | None:
    """Return the first key in which two policies differ. A key that only one has came with a later release."""
    return next((key for key in one if key in other and one[key] != other[key]), None)


def _name_policies(runs: dict[str, RunSummary], result: Joined) -> None:
    """Give each run's policies their names in the summary. Different policies of one name get their run's label too."""
    variants: dict[str, dict[str, Definition]] = defaultdict(dict)  # by name, and then by first run
    first_runs = {}
    for label, run in runs.items():
        for name, definition in run.definitions.items():
            alike = (r for r, known in variants[name].items() if not _first_difference(known, definition))
            first_runs[label, name] = first = next(alike, label)
            variants[name].setdefault(first, definition)
    for (label, name), first in first_runs.items():
        result.names[label, name] = name if len(variants[name]) == 1 else f"{name} [{first}]"
    for name, by_run in variants.items():
        if len(by_run) > 1:
            (one_run, one), (other_run, other), *_ = by_run.items()
            key = _first_difference(one, other) or ""
            values = [json.dumps(each[key], ensure_ascii=False).replace('"', "") for each in (one, other)]
            values = ["none" if value == "null" else value for value in values]
            result.notes.append(
                f"{len(by_run)} different policies are called {name}, so each is shown with its run: "
                f"{key} is {values[0]} in {one_run}, and {values[1]} in {other_run}."
            )


def _parts_by_rounds(runs: dict[str, RunSummary]) -> list[list[_Part]]:
    """Return every run's problems, grouped by the rounds that they played."""
    groups: dict[object, list[_Part]] = defaultdict(list)
    for label, run in runs.items():
        manifest = run.manifest
        problems, keys = problems_of(manifest, run.finals)
        cells = {describe(cell.setting) or manifest.name: cell for cell in manifest.cells}
        seen = Counter[str]()  # a run that lists one environment twice keeps both
        for problem in problems:
            cell = cells[problem.label]
            seen[cell.problem] += 1
            identity = (cell.problem, seen[cell.problem]) if cell.problem else (label, problem.label)
            groups[identity].append(
                _Part(label, describe(cell.setting), problem, keys, manifest.replications)
            )
    return list(groups.values())


def _label(parts: list[_Part], run_names: dict[str, str]) -> str:
    """Label a problem by the runs that played it, and by its own label in the first of them that has one."""
    names = list(dict.fromkeys(run_names[part.run] for part in parts))
    runs = " + ".join(names) if len(names) < 3 else f"{names[0]} + {len(names) - 1} more"
    environment = next((part.environment for part in parts if part.environment), "")
    return f"{runs} ({environment})" if environment else runs


def _join(label: str, parts: list[_Part], result: Joined) -> list[_Part]:
    """Add one problem with the policies of all its parts, on the replications that they share.

    A policy that several runs played comes from the one with the most replications. Returns the parts that were used.
    """
    chosen: dict[str, tuple[_Part, str]] = {}  # by the name in the summary: the part, and the name there
    for part in parts:
        result.labels[part.run, part.problem.label] = label
        for policy in [*part.problem.regrets, *part.problem.failed]:
            name = result.names.get((part.run, policy), policy)
            candidates = [chosen[name], (part, policy)] if name in chosen else [(part, policy)]
            chosen[name] = max(
                candidates, key=lambda c: (len(c[0].problem.regrets.get(c[1], ())), c[0].replications)
            )
    used = [part for part, policy in chosen.values() if policy in part.problem.regrets]
    first = (used or parts)[0].problem
    n = min((part.replications for part in used), default=0)
    problem = Problem(label, first.measure, look=max(part.problem.look for part in parts))
    if first.uniform is not None:
        problem = replace(problem, uniform=first.uniform[:, :n])
    for name, (part, policy) in chosen.items():
        own = part.problem
        if policy in own.failed:
            problem.failed[name] = own.failed[policy]
        if policy in own.tuning:
            problem.tuning[name] = own.tuning[policy]
            problem.picking[name] = own.picking[policy]
        if policy in own.oracles:
            problem.oracles.add(name)
        if policy in own.at_random:
            problem.at_random.add(name)
        for setting, regrets in own.regrets.get(policy, {}).items():
            problem.regrets.setdefault(name, {})[setting] = regrets[:n]
            result.sources[label, name, setting] = (part.run, part.keys[own.label, policy, setting], n)
            for measure, by_result in own.measures.items():
                problem.measures.setdefault(measure, {})[name, setting] = by_result[policy, setting][:n]
    result.problems.append(problem)
    return used


def _joining_note(parts: list[_Part], used: list[_Part]) -> str:
    """Say which runs were joined and, if some are shorter than others, what that leaves out."""
    note = f"{joined([part.run for part in parts])} played the same rounds, so their policies are compared directly."
    lengths = {part.run: part.replications for part in used}
    if len(set(lengths.values())) <= 1:
        return note
    shortest = min(lengths, key=lengths.__getitem__)
    return (
        f"{note} All are reported on the first {counted(lengths[shortest], 'replication')}, since {shortest} has no "
        f"more. To use all {max(lengths.values()):,}, add to it with `cbandit resume --replications`."
    )


def join_runs(runs: dict[str, RunSummary]) -> Joined:
    """Join runs whose policies played rounds. `runs` are given by their labels, which are all different."""
    result = Joined()
    _name_policies(runs, result)
    groups = _parts_by_rounds(runs)
    by_name = [_label(parts, {label: run.manifest.name for label, run in runs.items()}) for parts in groups]
    uses = Counter(by_name)
    for label, parts in zip(by_name, groups, strict=True):
        distinct_label = label if uses[label] == 1 else _label(parts, {run: run for run in runs})
        used = _join(distinct_label, parts, result)
        if len(parts) > 1 and (note := _joining_note(parts, used)) not in result.notes:
            result.notes.append(note)
    return result
