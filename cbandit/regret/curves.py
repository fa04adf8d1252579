"""One policy's cumulative curves over its replications, as the rows of the run's tables."""

from dataclasses import dataclass

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.regret.paired import half_width, mean_interval

_AMOUNTS = ("reward", "regret", "pseudo_regret")


@dataclass(frozen=True)
class Curves:
    """Each mapping has reward, regret, and perhaps pseudo_regret and optimal_actions."""

    rounds: Ints  # (m,)
    means: dict[str, Floats]  # (m,)
    variances: dict[str, Floats]  # (m,), between replications
    finals: dict[str, Floats]  # (replications,)

    @property
    def measure(self) -> str:
        """What plots and verdicts use."""
        return "pseudo_regret" if "pseudo_regret" in self.means else "regret"

    @property
    def regrets(self) -> Floats:
        return self.finals[self.measure]

    def totals(self) -> dict[str, Floats | Ints]:
        amounts = {name: self.finals[name] for name in _AMOUNTS if name in self.finals}
        return {"replication": np.arange(1, len(self.regrets) + 1), **amounts}

    def averages(self) -> dict[str, Floats | Ints]:
        means = {name: self.means[name] for name in _AMOUNTS if name in self.means}
        bands: dict[str, Floats] = {}
        for name, mean in means.items():
            half = half_width(np.sqrt(self.variances[name]), len(self.regrets))
            bands[f"{name}_low"], bands[f"{name}_high"] = mean - half, mean + half
        return {"round": self.rounds, **means, **bands, **self.means}

    def summary(self) -> dict[str, float]:
        """The mean and the standard deviation are over time, of the average curve, as in the paper's Table 2."""
        row: dict[str, float] = {"replications": len(self.regrets)}
        for names in (("reward", "regret"), ("pseudo_regret",))[: 1 + (self.measure != "regret")]:
            curves = {name: self.means[name] for name in names}
            row |= {f"final_{name}": curve[-1] for name, curve in curves.items()}
            row |= {f"mean_cumulative_{name}": curve.mean() for name, curve in curves.items()}
            for name, curve in curves.items():
                row[f"sd_cumulative_{name}"] = curve.std(ddof=1) if len(curve) > 1 else np.nan
            _, low, high = mean_interval(self.finals[names[-1]])
            row |= {f"final_{names[-1]}_low": float(low), f"final_{names[-1]}_high": float(high)}
        return row
