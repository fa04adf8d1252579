"""A randomised log with a known truth, and readers of what its run found."""

import numpy as np
import pandas as pd

from cbandit.logs.conclusion import conclude
from cbandit.report.log_findings import log_findings
from cbandit.runs.folder import Run, RunFolder


def trial(n=1500, slope=1.0, lift=0.0):
    """A fair coin picks the arm. Arm b earns lift + slope * x more than arm a, which earns 10."""
    rng = np.random.default_rng(0)
    x, b = rng.normal(size=n), rng.random(n) < 0.5
    reward = 10 + b * (lift + slope * x) + rng.normal(size=n)
    return pd.DataFrame({"x": x, "arm": np.where(b, "b", "a"), "y": reward})


def rows(result, estimator="dr"):
    return result.estimates[result.estimates.estimator == estimator].set_index("policy")


def winner(result):
    folder = RunFolder(result.folder)
    return log_findings(Run.read(folder, folder.manifest())).conclusion.best


def concluded(pooled, contextual, rows, sign=1):
    """The conclusion on a log that has no flaw of its own."""
    facts = {"reward": "y", "sign": sign, "costs": False, "estimated": False, "rows": rows, "events": rows}
    return conclude(pooled, contextual, facts | {"leaks": [], "columns": {}, "caveats": []})
