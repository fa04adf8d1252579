"""A limit on the share of rows that get another arm than a baseline. Those rows are the treated ones."""

from dataclasses import dataclass

import numpy as np

from cbandit.core.arrays import Floats


@dataclass(frozen=True)
class Budget:
    baseline: int  # the arm that stands for doing nothing
    share: float = 1.0

    @property
    def binds(self) -> bool:
        return self.share < 1

    def treated(self, probabilities: Floats) -> Floats:
        """(n,): each row's chance of another arm than the baseline."""
        return np.asarray(np.delete(probabilities, self.baseline, axis=-1).sum(axis=-1))

    def priorities(self, probabilities: Floats, scores: Floats) -> Floats:
        """(n,): what treating each row as the policy would is expected to gain.

        Rows with no score for the baseline come first. So under a policy that has no scores, all rows tie.
        """
        others = np.delete(probabilities * np.nan_to_num(scores), self.baseline, axis=1).sum(axis=1)
        treated = self.treated(probabilities)
        gains = others / np.where(treated > 0, treated, 1) - scores[:, self.baseline]
        return np.where(np.isnan(gains), np.inf, gains)

    def rationed(self, probabilities: Floats, priorities: Floats, counts: Floats | None = None) -> Floats:
        """(n, K): rows keep their treatment, from the highest priority down, until the budget is spent.

        Rows that tie at the edge share what is left. `counts` says how many rows each stands for.
        """
        counts = np.ones(len(priorities)) if counts is None else counts
        ranks = np.unique(-priorities, return_inverse=True)[1]
        asked = np.bincount(ranks, counts * self.treated(probabilities))
        left = self.share * counts.sum() - (np.cumsum(asked) - asked)
        kept = np.clip(left / np.where(asked > 0, asked, 1), 0, 1)[ranks]
        rationed: Floats = probabilities * kept[:, None]
        rationed[:, self.baseline] += 1 - kept
        return rationed
