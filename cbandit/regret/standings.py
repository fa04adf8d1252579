"""Policies across problems: one score for each, and wins and losses for each pair."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats
from cbandit.regret.paired import ALPHA, alpha_at_look, count_pairs, mean_interval, paired_test
from cbandit.regret.suite import LEAST_SHARE, Entrant, Problem, entrants, shared


def log_scores(regrets: Sequence[Floats], yardsticks: Sequence[Floats]) -> Floats:
    """Values whose mean is the log of the score, and whose spread gives its standard error.

    The score is the geometric mean over problems of mean regret / mean yardstick. By the delta method a
    replication moves the log of that ratio by (regret / mean regret - yardstick / mean yardstick) / n. Problems
    share their random streams, so the moves of replications of the same number are added, not taken as
    independent. Where problems have unequal replications, they are dealt into as many batches as the fewest.
    """
    batches = min(map(len, regrets))
    total = np.zeros(batches)
    for own, yardstick in zip(regrets, yardsticks, strict=True):
        share = own.mean() / yardstick.mean() if yardstick.any() else 1.0
        total += np.log(max(share, LEAST_SHARE))
        if share > LEAST_SHARE and yardstick.any():
            moves = (own / own.mean() - yardstick / yardstick.mean()) / len(own)
            total += batches * np.bincount(np.arange(len(own)) % batches, moves)
    return total / len(regrets)


class Standings:
    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems, self.entrants = list(problems), entrants(problems)
        self.competitors = [entrant for entrant in self.entrants if not entrant.is_mark]
        # Where every arm pays the same, there is no regret to take a share of.
        self.scored = [problem for problem in problems if problem.yardstick.any()]
        self.look = max(problem.look for problem in problems)

    @cached_property
    def ranked(self) -> list[Entrant]:
        """Those that have a score, best first. One that missed a problem has none: it might be the hardest."""
        everywhere = [e for e in self.competitors if all(p.label in e.settings for p in self.scored)]
        return sorted(everywhere, key=lambda e: self.log_scores(e, e.reported).mean()) if self.scored else []

    def log_scores(self, entrant: Entrant, replications: slice) -> Floats:
        regrets = [entrant.regrets(problem)[replications] for problem in self.scored]
        return log_scores(regrets, [problem.yardstick[replications] for problem in self.scored])

    @cached_property
    def scores(self) -> pd.DataFrame:
        rows = [(e.name, *np.exp(mean_interval(self.log_scores(e, e.reported)))) for e in self.ranked]
        return pd.DataFrame(rows, columns=["policy", "score", "low", "high"])

    @cached_property
    def means(self) -> pd.DataFrame:
        """Problems by entrants: mean final regret, on the replications that each is reported on."""
        return pd.DataFrame(
            [
                [e.regrets(p)[e.reported].mean() if p.label in e.settings else np.nan for e in self.entrants]
                for p in self.problems
            ],
            [problem.label for problem in self.problems],
            [entrant.name for entrant in self.entrants],
        )

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """Each pair on each problem, corrected for that problem's pairs, as a run of it alone would be."""
        rows = []
        for problem in self.problems:
            present = [entrant for entrant in self.competitors if problem.label in entrant.settings]
            each = alpha_at_look(problem.look) / (count_pairs(len(present)) or 1)
            for one, other in combinations(present, 2):
                gaps = (one.regrets(problem) - other.regrets(problem))[shared(one, other)]
                *interval, p_value = paired_test(gaps, each)
                p_value = float(np.minimum(p_value * ALPHA / each, 1))
                rows.append((one.name, other.name, *interval, p_value, problem.label))
        columns = ["policy", "other", "difference", "low", "high", "p_value", "environment"]
        return pd.DataFrame(rows, columns=columns)

    @cached_property
    def wins(self) -> pd.DataFrame:
        """Each pair in both orders, over the problems that both played."""
        counts: Counter[tuple[str, str, int]] = Counter()
        for one, other, _, low, high, *_ in self.comparisons.itertuples(index=False):
            outcome = int(high < 0) - int(low > 0)
            counts.update([(one, other, outcome), (other, one, -outcome)])
        names = [entrant.name for entrant in self.competitors]
        rows = [(a, b, *(counts[a, b, outcome] for outcome in (1, -1, 0))) for a in names for b in names]
        met = [row for row in rows if any(row[2:])]
        return pd.DataFrame(met, columns=["policy", "other", "wins", "losses", "ties"])

    @property
    def picks(self) -> pd.DataFrame:
        rows = [(e.name, *pick) for e in self.entrants if e.is_picked for pick in e.settings.items()]
        return pd.DataFrame(rows, columns=["policy", "environment", "setting"])
