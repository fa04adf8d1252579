"""A limit on the share of rows that get another arm than a baseline. Those rows are the treated ones."""

from dataclasses import dataclass

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.errors import InputError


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

    def spend(
        self, own: Floats, scores: Floats, available: Bools, explore: float, rng: np.random.Generator
    ) -> tuple[Ints, Floats]:
        """Each row's arm and its true probability, from a policy's own probabilities. Exploring is paid first."""
        n, free = len(own), available[:, self.baseline]
        most, forced = int(self.share * n + 1e-9), int((~free).sum())
        uniform = available / available.sum(axis=1, keepdims=True)
        cost = self.treated(uniform[free]).sum()
        allows = (
            f"budget = {self.share:g}: it allows {most:,} of the {n:,} rows another arm than the baseline"
        )
        if forced > most:
            raise InputError(f"{allows}, which is not available in {forced:,}. Raise the budget.")
        if (left := most - forced - explore * cost) < -1e-9:
            raise InputError(
                f"{allows}, and exploring alone would take {explore * cost:,.1f}. Raise the budget, or explore "
                f"at most {np.floor(1000 * (most - forced) / cost) / 1000:g}."
            )
        own = own.copy()
        if explore < 1 and free.any():
            rest = Budget(self.baseline, left / (1 - explore) / free.sum())
            own[free] = rest.rationed(own[free], self.priorities(own[free], scores[free]))
        chances = (1 - explore) * own + explore * uniform
        arms = self._draw(chances, most, rng)
        return arms, np.minimum(chances[np.arange(n), arms], 1)

    def _draw(self, chances: Floats, most: int, rng: np.random.Generator) -> Ints:
        """Systematic sampling (Madow 1949): each row keeps its own chance, and the total is never over `most`."""
        order, treated = rng.permutation(len(chances)), np.empty(len(chances), bool)
        ends = np.minimum(np.cumsum(self.treated(chances)[order]), most)
        treated[order] = np.diff(np.floor(ends + rng.random()), prepend=0) > 0
        others = np.cumsum(chances * (np.arange(chances.shape[1]) != self.baseline), axis=1)
        arms = (others > rng.random((len(chances), 1)) * others[:, -1:]).argmax(axis=1)
        return np.where(treated, arms, self.baseline)
