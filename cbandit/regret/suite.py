"""Holds each problem's final regrets, and picks the settings with which policies that have a grid compete."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from cbandit.core.arrays import Floats

LEAST_SHARE = 0.001
"""The floor on a policy's regret as a share of uniform play's.

A score is a geometric mean of these shares, so without a floor one environment with no regret would decide it.
"""

EVERY = slice(None)


@dataclass(frozen=True)
class Picking:
    """How a policy with several settings enters a comparison."""

    overall: bool = True  # with one setting for all problems
    second_entry: str = ""  # if set, it also enters with a setting for each, and this follows its name there
    reported: slice = EVERY  # runs of format 2 picked on some of their replications, and report on the others


@dataclass(frozen=True)
class Problem:
    """One environment under one protocol, with each replication's final regret for every policy that played it."""

    label: str
    measure: str  # the kind of regret
    regrets: dict[str, dict[str, Floats]] = field(default_factory=dict)  # by policy, then setting or ""
    uniform: Floats | None = None  # (2, replications): the mean and the variance of uniform play's regret
    oracles: set[str] = field(default_factory=set)  # oracle baselines, which are shown but do not compete
    at_random: set[str] = field(default_factory=set)  # policies that choose uniformly at random
    look: int = 1  # which verdict on the run this is. Adding replications starts another
    # Arranged as `regrets`. Each is (2, tuning replications): the policy's final regret, and uniform play's.
    tuning: dict[str, dict[str, Floats]] = field(default_factory=dict)
    picking: dict[str, Picking] = field(default_factory=dict)  # for each policy in `tuning`
    # Simple regret and the user's metrics in each replication, by name and then by policy and setting.
    measures: dict[str, dict[tuple[str, str], Floats]] = field(default_factory=dict)
    failed: dict[str, list[str]] = field(default_factory=dict)  # the settings that failed, by policy

    @property
    def replications(self) -> int:
        return len(next(regrets for grid in self.regrets.values() for regrets in grid.values()))

    @property
    def reference_regrets(self) -> Floats:
        """The regret that scores are relative to, in each replication: that of uniform play.

        Runs from the first release do not record it. There a random policy stands in, or else the worst policy.
        """
        if self.uniform is not None:
            return np.asarray(self.uniform[0])
        return max(
            (r for name in self.at_random or self.regrets for r in self.regrets[name].values()), key=sum
        )

    def candidates(self, tuning: bool = False) -> dict[str, Floats]:
        """Return the regrets of every setting of every competing policy, under names from `with_setting`.

        With `tuning`, they are those of the tuning replications.
        """
        return {
            with_setting(policy, setting): regrets[0] if tuning else regrets
            for policy, grid in (self.tuning if tuning else self.regrets).items()
            for setting, regrets in grid.items()
            if policy not in self.oracles
        }


def with_setting(policy: str, setting: str) -> str:
    return f"{policy} with {setting}" if setting else policy


@dataclass(frozen=True)
class Entrant:
    """A policy, with one setting for each problem that it played."""

    policy: str
    settings: dict[str, str]  # by the problem's label
    variant: str = ""  # what follows the policy's name, if the policy enters more than once
    is_picked: bool = False  # its settings were picked from a grid, on the tuning replications
    is_oracle: bool = False  # an oracle baseline, which is shown but does not compete
    reported: slice = EVERY  # see `Picking.reported`

    @property
    def name(self) -> str:
        return self.policy + self.variant

    @property
    def only_setting(self) -> str | None:
        """The setting that it has in every problem, or None if they differ."""
        settings = set(self.settings.values())
        return settings.pop() if len(settings) == 1 else None

    def regrets(self, problem: Problem) -> Floats:
        return problem.regrets[self.policy][self.settings[problem.label]]


def comparable_replications(one: Entrant, other: Entrant) -> slice:
    """Return the replications on which two entrants can be compared: those that picked the setting of neither."""
    return other.reported if one.reported == EVERY else one.reported


def entrants(problems: Sequence[Problem]) -> list[Entrant]:
    """Return the entrants of all the policies that played these problems, in order of first appearance."""
    policies = dict.fromkeys(policy for problem in problems for policy in problem.regrets)
    return [
        e for policy in policies for e in _entrants_of(policy, [p for p in problems if policy in p.regrets])
    ]


def _entrants_of(policy: str, played: list[Problem]) -> list[Entrant]:
    """Return one policy's entrants: one, unless its `Picking` asks for a second.

    It gets a setting for each problem, whatever was asked for, if no one setting played them all.
    """
    grids = {problem.label: problem.regrets[policy] for problem in played}
    is_oracle = any(policy in problem.oracles for problem in played)
    if not any(len(p.regrets[policy]) + len(p.failed.get(policy, ())) > 1 for p in played):
        return [
            Entrant(policy, {label: next(iter(grid)) for label, grid in grids.items()}, is_oracle=is_oracle)
        ]
    tuning = {problem.label: problem.tuning[policy] for problem in played}

    def total_log_share(setting: str) -> float:
        totals = [grid[setting].sum(axis=1) for grid in tuning.values()]
        return float(
            sum(np.log(max(regret / uniform, LEAST_SHARE)) for regret, uniform in totals if uniform > 0)
        )

    picking = max((problem.picking[policy] for problem in played), key=lambda each: each.reported != EVERY)
    picked = partial(Entrant, policy, is_picked=True, is_oracle=is_oracle, reported=picking.reported)
    best_by_problem = {label: min(grid, key=lambda s: grid[s][0].mean()) for label, grid in tuning.items()}
    common = [s for s in grids[played[0].label] if all(s in grid for grid in grids.values())]
    if len(played) == 1 or not common or not picking.overall:
        return [picked(best_by_problem)]
    overall = picked(dict.fromkeys(grids, min(common, key=total_log_share)))
    return [overall, picked(best_by_problem, picking.second_entry)] if picking.second_entry else [overall]
