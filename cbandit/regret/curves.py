"""Summarises one policy's cumulative reward and regret over its replications, for the run's tables."""

from dataclasses import dataclass, field

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.regret.paired import half_width, mean_interval

_AMOUNTS = ("reward", "regret", "pseudo_regret")


@dataclass(frozen=True)
class Curves:
    """One policy's cumulative curves, at m of the rounds.

    Each mapping has the keys reward and regret, and may have pseudo_regret and optimal_actions.
    """

    rounds: Ints  # (m,)
    means: dict[str, Floats]  # (m,), over replications
    variances: dict[str, Floats]  # (m,), between replications
    finals: dict[str, Floats]  # (replications,): each one's total after the last round
    measures: dict[str, Floats] = field(
        default_factory=dict
    )  # likewise: simple regret, and the user's metrics

    @property
    def measure(self) -> str:
        """The kind of regret that plots and verdicts use: pseudo-regret wherever it is known."""
        return "pseudo_regret" if "pseudo_regret" in self.means else "regret"

    @property
    def regrets(self) -> Floats:
        """Each replication's final value of `measure`."""
        return self.finals[self.measure]

    def totals(self) -> dict[str, Floats | Ints]:
        """Return the columns of a table of final rewards and regrets, with a row for each replication."""
        amounts = {name: self.finals[name] for name in _AMOUNTS if name in self.finals}
        return {"replication": np.arange(1, len(self.regrets) + 1), **amounts, **self.measures}

    def averages(self) -> dict[str, Floats | Ints]:
        """Return the columns of a table of the mean curves, with 95% intervals for the reward and the regrets."""
        means = {name: self.means[name] for name in _AMOUNTS if name in self.means}
        bands: dict[str, Floats] = {}
        for name, mean in means.items():
            half = half_width(np.sqrt(self.variances[name]), len(self.regrets))
            bands[f"{name}_low"], bands[f"{name}_high"] = mean - half, mean + half
        # `self.means` adds optimal_actions as the last column.
        return {"round": self.rounds, **means, **bands, **self.means}

    def summary(self) -> dict[str, float]:
        """Return the policy's row of the summary table.

        The mean_cumulative and sd_cumulative entries are taken over the rounds of the mean curve, not over
        replications. That follows Table 2 of the paper that cbandit implements (docs/paper.md).
        """
        row: dict[str, float] = {"replications": len(self.regrets)}
        column_groups = [["reward", "regret"]]
        if self.measure == "pseudo_regret":
            column_groups.append(["pseudo_regret"])
        for names in column_groups:
            curves = {name: self.means[name] for name in names}
            row |= {f"final_{name}": curve[-1] for name, curve in curves.items()}
            row |= {f"mean_cumulative_{name}": curve.mean() for name, curve in curves.items()}
            for name, curve in curves.items():
                row[f"sd_cumulative_{name}"] = curve.std(ddof=1) if len(curve) > 1 else np.nan
            regret_name = names[-1]
            _, low, high = mean_interval(self.finals[regret_name])
            row |= {f"final_{regret_name}_low": float(low), f"final_{regret_name}_high": float(high)}
        for name, values in self.measures.items():
            row |= dict(
                zip((name, f"{name}_low", f"{name}_high"), map(float, mean_interval(values)), strict=True)
            )
        return row
