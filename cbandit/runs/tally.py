"""Adds up one policy's replications, so that a large run need not keep every curve.

Tables and plots need each replication's totals, but only the mean and the variance of the curves.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.runs.records import JobRecord, TallyRecord


@dataclass
class Tally:
    """Running sums over one policy's replications.

    Replications must be added in order, so that the sums are the same to the bit wherever a run was interrupted.
    """

    rounds: list[int] = field(default_factory=list)  # the rounds at which the curves are recorded
    seconds: list[float] = field(default_factory=list)  # one for each replication
    totals: dict[str, list[float]] = field(default_factory=dict)  # each measure's total in each replication
    sums: dict[str, Floats] = field(default_factory=dict)  # each measure's curve, summed over replications
    squares: dict[str, Floats] = field(default_factory=dict)  # summed squared deviations from the mean curve
    pulls: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # each arm's, summed
    fitted: dict[int, dict[str, Any]] = field(default_factory=dict)  # fitted models, if any, by replication
    phases: dict[str, list[float]] = field(default_factory=dict)  # the parts of `seconds`, by name

    def __len__(self) -> int:
        return len(self.seconds)

    def add(self, job: JobRecord, key: str) -> None:
        """Add the results that a job holds under `key`, as the next replication."""
        record = job.policies[key]
        n_before = len(self)
        results = record.results
        for name, points in results["curves"].items():
            curve = np.array(points, dtype=float)
            if n_before:  # Welford's update
                deviation = curve - self.sums[name] / n_before
                self.squares[name] += deviation**2 * (n_before / (n_before + 1))
                self.sums[name] += curve
            else:
                self.sums[name], self.squares[name] = curve, np.zeros_like(curve)
        finals = {name: points[-1] for name, points in results["curves"].items()}
        for name, total in (results.get("totals", {}) | finals).items():
            self.totals.setdefault(name, []).append(total)
        pulls = np.array(results["pulls"], dtype=np.int64)
        self.rounds = results["rounds"]
        self.pulls = self.pulls + pulls if n_before else pulls
        self.seconds.append(record.seconds)
        for phase, seconds in record.phases.items():
            self.phases.setdefault(phase, []).append(seconds)
        if job.fitted or results.get("fitted"):
            self.fitted[job.replication] = {"environment": job.fitted, "policy": results.get("fitted", {})}

    def to_bytes(self) -> bytes:
        curves = {
            part: {name: curve.tolist() for name, curve in getattr(self, part).items()}
            for part in ("sums", "squares")
        }
        return TallyRecord.model_validate(vars(self) | curves | {"pulls": self.pulls.tolist()}).to_bytes()

    @classmethod
    def from_bytes(cls, content: bytes) -> Tally:
        """Parse what `to_bytes` wrote. Raises ValueError if it is damaged."""
        saved = TallyRecord.from_bytes(content)
        sums = {name: np.array(curve) for name, curve in saved.sums.items()}
        squares = {name: np.array(curve) for name, curve in saved.squares.items()}
        pulls = np.array(saved.pulls, dtype=np.int64)
        return cls(
            saved.rounds, saved.seconds, saved.totals, sums, squares, pulls, saved.fitted, saved.phases
        )
