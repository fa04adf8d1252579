"""Holds each problem's final regrets, and picks the settings with which policies that have a grid compete."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from cbandit.core.arrays import Floats

LEAST_SHARE = 0.001
"""The floor on a policy's regret as a share of uniform play's.

A score is a geometric mean of these shares, so without a floor one environment with no regret would decide it.
"""

# Settings are picked on the odd replications, counting from 1, and reported on the even ones.
PICKING = slice(0, None, 2)
HELD_OUT = slice(1, None, 2)
EVERY = slice(None)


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

    def candidates(self) -> dict[str, Floats]:
        """Return the regrets of every setting of every competing policy, under names from `with_setting`."""
        return {
            with_setting(policy, setting): regrets
            for policy, grid in self.regrets.items()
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
    is_picked: bool = False  # its settings were picked from a grid, on the PICKING replications
    is_oracle: bool = False  # an oracle baseline, which is shown but does not compete

    @property
    def name(self) -> str:
        return self.policy + self.variant

    @property
    def reported(self) -> slice:
        """The replications that its results are reported on: all but any that were used to pick its setting."""
        return HELD_OUT if self.is_picked else EVERY

    def regrets(self, problem: Problem) -> Floats:
        return problem.regrets[self.policy][self.settings[problem.label]]


def comparable_replications(one: Entrant, other: Entrant) -> slice:
    """Return the replications on which two entrants can be compared: those that picked the setting of neither."""
    return one.reported if one.is_picked else other.reported


def entrants(problems: Sequence[Problem]) -> list[Entrant]:
    """Return the entrants of all the policies that played these problems, in order of first appearance."""
    policies = dict.fromkeys(policy for problem in problems for policy in problem.regrets)
    return [
        e for policy in policies for e in _entrants_of(policy, [p for p in problems if policy in p.regrets])
    ]


def _entrants_of(policy: str, played: list[Problem]) -> list[Entrant]:
    """Return one policy's entrants.

    A policy with a grid enters twice: with one setting for all problems, and with the best setting for each. It
    enters only in the second way if it played one problem, or if no setting played them all. With a single
    replication nothing is picked, and each setting enters on its own.
    """
    grids = {problem.label: problem.regrets[policy] for problem in played}
    is_oracle = any(policy in problem.oracles for problem in played)
    if all(len(grid) == 1 for grid in grids.values()):
        return [
            Entrant(policy, {label: next(iter(grid)) for label, grid in grids.items()}, is_oracle=is_oracle)
        ]
    settings = list(dict.fromkeys(setting for grid in grids.values() for setting in grid))
    if min(problem.replications for problem in played) == 1:  # picking would leave none to report on
        return [
            Entrant(
                policy,
                {label: setting for label, grid in grids.items() if setting in grid},
                variant=with_setting("", setting),
                is_oracle=is_oracle,
            )
            for setting in settings
        ]

    def total_log_share(setting: str) -> float:
        pairs = [(grids[p.label][setting][PICKING].sum(), p.reference_regrets[PICKING].sum()) for p in played]
        return float(
            sum(np.log(max(regret / uniform, LEAST_SHARE)) for regret, uniform in pairs if uniform > 0)
        )

    best_by_problem = {
        label: min(grid, key=lambda s: grid[s][PICKING].mean()) for label, grid in grids.items()
    }
    common = [setting for setting in settings if all(setting in grid for grid in grids.values())]
    if len(played) == 1 or not common:
        return [Entrant(policy, best_by_problem, is_picked=True, is_oracle=is_oracle)]
    best_overall = min(common, key=total_log_share)
    return [
        Entrant(policy, dict.fromkeys(grids, best_overall), is_picked=True, is_oracle=is_oracle),
        Entrant(policy, best_by_problem, " (per environment)", is_picked=True, is_oracle=is_oracle),
    ]
