"""Limits the share of rows that are treated, that is, given any arm but the baseline."""

from dataclasses import dataclass

import numpy as np

from cbandit.core.arrays import Floats


@dataclass(frozen=True)
class Budget:
    """A baseline arm, and the largest share of rows that may get another arm or else the largest mean cost."""

    baseline: int  # the arm that stands for doing nothing
    share: float = 1.0  # 1 is no limit
    cost_limit: float | None = None  # see `Savings`, which holds a policy to it

    @property
    def binds(self) -> bool:
        return self.share < 1 or self.cost_limit is not None

    @property
    def limit_and_remedy(self) -> tuple[str, str]:
        """The limit in words, and the call of `Policy` that lifts it."""
        if self.cost_limit is None:
            return (
                f"a budget of {self.share:g}, which is a share of a batch",
                "lift the budget with set_budget(1)",
            )
        return (
            f"a cost limit of {self.cost_limit:g}, which is a mean over a batch",
            "lift it with set_cost_limit(None)",
        )

    def treated(self, probabilities: Floats) -> Floats:
        """Return each row's probability of being treated: (n,), from (n, K) probabilities."""
        return np.asarray(np.delete(probabilities, self.baseline, axis=-1).sum(axis=-1))

    def priorities(self, probabilities: Floats, scores: Floats) -> Floats:
        """Return each row's expected gain over the baseline if it is treated as the policy would treat it.

        `scores` are the (n, K) expected rewards. A row with no score for the baseline gets an infinite priority, so
        under a policy that has no scores all rows tie.
        """
        treated_reward = np.delete(probabilities * np.nan_to_num(scores), self.baseline, axis=1).sum(axis=1)
        treated = self.treated(probabilities)
        gains = treated_reward / np.where(treated > 0, treated, 1) - scores[:, self.baseline]
        return np.where(np.isnan(gains), np.inf, gains)

    def rationed(self, probabilities: Floats, priorities: Floats, counts: Floats | None = None) -> Floats:
        """Return the (n, K) probabilities after the budget has been applied.

        Rows keep their treatment, from the highest priority down, until the budget is spent, and the rest get the
        baseline. Rows that tie at the cut-off share what remains. `counts` says how many rows each one stands for.
        """
        counts = np.ones(len(priorities)) if counts is None else counts
        ranks = np.unique(-priorities, return_inverse=True)[1]
        demand = np.bincount(ranks, counts * self.treated(probabilities))
        remaining = self.share * counts.sum() - (np.cumsum(demand) - demand)
        kept_share = np.clip(remaining / np.where(demand > 0, demand, 1), 0, 1)[ranks]
        rationed: Floats = probabilities * kept_share[:, None]
        rationed[:, self.baseline] += 1 - kept_share
        return rationed
