"""One policy's replications, added up. Tables and plots need each one's totals, but not its curves."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.runs.records import JobRecord, TallyRecord


@dataclass
class Tally:
    """Replications are added in their order, so the bytes do not depend on when a run was stopped."""

    rounds: list[int] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    totals: dict[str, list[float]] = field(default_factory=dict)
    sums: dict[str, Floats] = field(default_factory=dict)  # of each curve
    squares: dict[str, Floats] = field(default_factory=dict)  # of its deviations from the mean
    pulls: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    fitted: dict[int, dict[str, Any]] = field(default_factory=dict)  # by replication, where there is any

    def __len__(self) -> int:
        return len(self.seconds)

    def add(self, job: JobRecord, key: str) -> None:
        record, before = job.policies[key], len(self)
        results = record.results
        for name, points in results["curves"].items():
            curve = np.array(points, dtype=float)
            if before:  # Welford's update
                deviation = curve - self.sums[name] / before
                self.squares[name] += deviation**2 * (before / (before + 1))
                self.sums[name] += curve
            else:
                self.sums[name], self.squares[name] = curve, np.zeros_like(curve)
        finals = {name: points[-1] for name, points in results["curves"].items()}
        for name, total in (results.get("totals", {}) | finals).items():
            self.totals.setdefault(name, []).append(total)
        pulls = np.array(results["pulls"], dtype=np.int64)
        self.rounds, self.pulls = results["rounds"], self.pulls + pulls if before else pulls
        self.seconds.append(record.seconds)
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
        """Raises ValueError if it is damaged."""
        saved = TallyRecord.from_bytes(content)
        sums, squares = (
            {name: np.array(c) for name, c in part.items()} for part in (saved.sums, saved.squares)
        )
        pulls = np.array(saved.pulls, dtype=np.int64)
        return cls(saved.rounds, saved.seconds, saved.totals, sums, squares, pulls, saved.fitted)
