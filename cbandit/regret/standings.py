"""Ranks policies across a suite's problems: one score for each policy, and wins and losses for each pair."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats
from cbandit.regret.paired import ALPHA, alpha_at_look, count_pairs, mean_interval, paired_test
from cbandit.regret.suite import LEAST_SHARE, Entrant, Problem, comparable_replications, entrants


def log_scores(regrets: Sequence[Floats], references: Sequence[Floats]) -> Floats:
    """Return values whose mean is the log of a policy's score, and whose spread gives that log's standard error.

    Both arguments hold an array of final regrets for each problem: the policy's, and those of the reference, which
    is normally uniform play. The score is the geometric mean, over problems, of mean regret / mean reference.

    By the delta method, the influence of one of n replications on the log of that ratio is
    (regret / mean regret - reference / mean reference) / n. Problems share their random streams, so replications
    with the same number are not independent, and their influences are added. Problems may differ in their number
    of replications, so each one's are dealt into as many batches as the smallest number. There is one value for
    each batch.
    """
    n_batches = min(map(len, regrets))
    total = np.zeros(n_batches)
    for regret, reference in zip(regrets, references, strict=True):
        share = regret.mean() / reference.mean() if reference.any() else 1.0
        total += np.log(max(share, LEAST_SHARE))
        if share > LEAST_SHARE and reference.any():
            influences = (regret / regret.mean() - reference / reference.mean()) / len(regret)
            total += n_batches * np.bincount(np.arange(len(regret)) % n_batches, influences)
    return total / len(regrets)


class Standings:
    """The scores and the pairwise comparisons of the policies that played some problems.

    An entrant is a policy with a setting for each problem. Oracle baselines are entrants, but not competitors.
    """

    def __init__(self, problems: Sequence[Problem]) -> None:
        self.planned = list(problems)  # with any in which every policy failed
        self.problems = problems = [problem for problem in problems if problem.regrets]
        self.entrants = entrants(problems)
        self.competitors = [entrant for entrant in self.entrants if not entrant.is_oracle]
        # Scores divide by uniform play's regret, which is zero where every arm pays the same.
        self.scored = [problem for problem in problems if problem.reference_regrets.any()]
        self.look = max(problem.look for problem in problems)

    @cached_property
    def ranked(self) -> list[Entrant]:
        """The competitors that have a score, best first.

        One that missed a problem has no score, since that problem might be the hardest.
        """
        played_all = [e for e in self.competitors if all(p.label in e.settings for p in self.scored)]
        return sorted(played_all, key=lambda e: self.log_scores(e, e.reported).mean()) if self.scored else []

    def log_scores(self, entrant: Entrant, replications: slice) -> Floats:
        """Apply the module's `log_scores` to these replications of an entrant."""
        regrets = [entrant.regrets(problem)[replications] for problem in self.scored]
        return log_scores(regrets, [problem.reference_regrets[replications] for problem in self.scored])

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Each ranked entrant's score and its 95% interval. Lower is better, and uniform play scores 1."""
        rows = [(e.name, *np.exp(mean_interval(self.log_scores(e, e.reported)))) for e in self.ranked]
        return pd.DataFrame(rows, columns=["policy", "score", "low", "high"])

    @cached_property
    def means(self) -> pd.DataFrame:
        """Mean final regret on the reported replications, with problems as rows and entrants as columns."""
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
        """A paired test of each pair of competitors on each problem.

        Bonferroni's correction covers the pairs within a problem, as it would in a run of that problem alone.
        """
        rows = []
        for problem in self.problems:
            present = [entrant for entrant in self.competitors if problem.label in entrant.settings]
            pair_alpha = alpha_at_look(problem.look) / (count_pairs(len(present)) or 1)
            for one, other in combinations(present, 2):
                comparable = comparable_replications(one, other)
                differences = (one.regrets(problem) - other.regrets(problem))[comparable]
                *interval, p_value = paired_test(differences, pair_alpha)
                p_value = float(np.minimum(p_value * ALPHA / pair_alpha, 1))
                rows.append((one.name, other.name, *interval, p_value, problem.label))
        columns = ["policy", "other", "difference", "low", "high", "p_value", "environment"]
        return pd.DataFrame(rows, columns=columns)

    @cached_property
    def wins(self) -> pd.DataFrame:
        """Each pair's wins, losses and ties over the problems that both played. A pair is listed in both orders."""
        counts: Counter[tuple[str, str, int]] = Counter()
        for one, other, _, low, high, *_ in self.comparisons.itertuples(index=False):
            outcome = int(high < 0) - int(low > 0)  # 1 if `one` has significantly less regret, -1 if more
            counts.update([(one, other, outcome), (other, one, -outcome)])
        names = [entrant.name for entrant in self.competitors]
        rows = [(a, b, *(counts[a, b, outcome] for outcome in (1, -1, 0))) for a in names for b in names]
        pairs_that_met = [row for row in rows if any(row[2:])]
        return pd.DataFrame(pairs_that_met, columns=["policy", "other", "wins", "losses", "ties"])

    @property
    def never_finished(self) -> list[str]:
        """The policies that failed wherever they played, and so have no entrant."""
        finished = {entrant.policy for entrant in self.entrants}
        return list(dict.fromkeys(name for p in self.planned for name in p.failed if name not in finished))

    @property
    def picks(self) -> pd.DataFrame:
        """The setting that was picked from each policy's grid, for each problem."""
        rows = [(e.name, *pick) for e in self.entrants if e.is_picked for pick in e.settings.items()]
        return pd.DataFrame(rows, columns=["policy", "environment", "setting"])
