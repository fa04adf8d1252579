"""One policy's cumulative curves over its replications, as the rows of the run's tables."""

from dataclasses import dataclass

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.regret.paired import mean_interval


@dataclass(frozen=True)
class Curves:
    rounds: Ints  # (m,)
    values: dict[str, Floats]  # (replications, m) for reward, regret and perhaps pseudo_regret

    @property
    def measure(self) -> str:
        """What plots and verdicts use."""
        return "pseudo_regret" if "pseudo_regret" in self.values else "regret"

    @property
    def finals(self) -> Floats:
        return self.values[self.measure][:, -1]

    def totals(self) -> dict[str, Floats | Ints]:
        replications = np.arange(1, len(self.finals) + 1)
        return {"replication": replications, **{name: values[:, -1] for name, values in self.values.items()}}

    def averages(self) -> dict[str, Floats | Ints]:
        means: dict[str, Floats | Ints] = {"round": self.rounds}
        bands: dict[str, Floats] = {}
        for name, values in self.values.items():
            means[name], bands[f"{name}_low"], bands[f"{name}_high"] = mean_interval(values)
        return means | bands

    def summary(self) -> dict[str, float]:
        """The mean and the standard deviation are over time, of the average curve, as in the paper's Table 2."""
        row: dict[str, float] = {"replications": len(self.finals)}
        for names in (("reward", "regret"), ("pseudo_regret",))[: len(self.values) - 1]:
            curves = {name: self.values[name].mean(axis=0) for name in names}
            row |= {f"final_{name}": curve[-1] for name, curve in curves.items()}
            row |= {f"mean_cumulative_{name}": curve.mean() for name, curve in curves.items()}
            for name, curve in curves.items():
                row[f"sd_cumulative_{name}"] = curve.std(ddof=1) if len(curve) > 1 else np.nan
            _, low, high = mean_interval(self.values[names[-1]][:, -1])
            row |= {f"final_{names[-1]}_low": float(low), f"final_{names[-1]}_high": float(high)}
        return row
