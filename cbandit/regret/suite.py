"""Problems, and who competes on them once each grid's setting has been picked."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from cbandit.core.arrays import Floats

LEAST_SHARE = 0.001
"""Of uniform play's regret. Without a floor, one environment with no regret would decide a score."""

PICKING, HELD_OUT, EVERY = slice(0, None, 2), slice(1, None, 2), slice(None)
"""Replications count from 1, so settings are picked on the odd ones and reported on the even ones."""


@dataclass(frozen=True)
class Problem:
    """One environment under one protocol, with the final regrets of all that played it."""

    label: str
    measure: str
    regrets: dict[str, dict[str, Floats]] = field(default_factory=dict)  # by policy, then setting or ""
    uniform: Floats | None = None  # (2, replications): the mean and the variance of uniform play's regret
    marks: set[str] = field(default_factory=set)  # policies that do not compete
    at_random: set[str] = field(default_factory=set)  # policies that are uniform play
    look: int = 1

    @property
    def replications(self) -> int:
        return len(next(regrets for own in self.regrets.values() for regrets in own.values()))

    @property
    def yardstick(self) -> Floats:
        """Uniform play's regret. The first release did not record it, so there the worst policy stands in."""
        if self.uniform is not None:
            return np.asarray(self.uniform[0])
        return max(
            (r for name in self.at_random or self.regrets for r in self.regrets[name].values()), key=sum
        )

    def candidates(self) -> dict[str, Floats]:
        """Every setting of every policy that competes."""
        return {
            with_setting(policy, setting): regrets
            for policy, own in self.regrets.items()
            for setting, regrets in own.items()
            if policy not in self.marks
        }


def with_setting(policy: str, setting: str) -> str:
    return f"{policy} with {setting}" if setting else policy


@dataclass(frozen=True)
class Entrant:
    """A policy, with one setting for each problem that it played."""

    policy: str
    settings: dict[str, str]  # by the problem's label
    variant: str = ""  # what follows the policy's name, if the policy enters more than once
    is_picked: bool = False
    is_mark: bool = False

    @property
    def name(self) -> str:
        return self.policy + self.variant

    @property
    def reported(self) -> slice:
        """The replications that did not pick its setting."""
        return HELD_OUT if self.is_picked else EVERY

    def regrets(self, problem: Problem) -> Floats:
        return problem.regrets[self.policy][self.settings[problem.label]]


def shared(one: Entrant, other: Entrant) -> slice:
    """The replications on which two can be compared."""
    return one.reported if one.is_picked else other.reported


def entrants(problems: Sequence[Problem]) -> list[Entrant]:
    policies = dict.fromkeys(policy for problem in problems for policy in problem.regrets)
    return [e for policy in policies for e in _enter(policy, [p for p in problems if policy in p.regrets])]


def _enter(policy: str, played: list[Problem]) -> list[Entrant]:
    """A grid enters twice: with one setting for all problems, and with the best for each."""
    grids = {problem.label: problem.regrets[policy] for problem in played}
    is_mark = any(policy in problem.marks for problem in played)
    if all(len(grid) == 1 for grid in grids.values()):
        return [Entrant(policy, {label: next(iter(grid)) for label, grid in grids.items()}, is_mark=is_mark)]
    settings = list(dict.fromkeys(setting for grid in grids.values() for setting in grid))
    if min(problem.replications for problem in played) == 1:  # none would be left to report on
        return [
            Entrant(
                policy, {k: s for k, grid in grids.items() if s in grid}, with_setting("", s), False, is_mark
            )
            for s in settings
        ]

    def total_log_share(setting: str) -> float:
        pairs = [(grids[p.label][setting][PICKING].sum(), p.yardstick[PICKING].sum()) for p in played]
        return float(sum(np.log(max(own / uniform, LEAST_SHARE)) for own, uniform in pairs if uniform > 0))

    each = {label: min(grid, key=lambda s: grid[s][PICKING].mean()) for label, grid in grids.items()}
    common = [setting for setting in settings if all(setting in grid for grid in grids.values())]
    if len(played) == 1 or not common:
        return [Entrant(policy, each, "", True, is_mark)]
    return [
        Entrant(policy, dict.fromkeys(grids, min(common, key=total_log_share)), "", True, is_mark),
        Entrant(policy, each, " (per environment)", True, is_mark),
    ]
