"""Converts results that earlier versions saved to the current form as they are read, without recomputing them."""

import math
from typing import Any

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.policy_names import LOGGED, RANDOM

EVEN_REPLICATIONS = slice(1, None, 2)
"""The replications, counting from 1, on which formats 1 and 2 report a picked setting."""


def odd_replications_as_tuning(regrets: Floats, uniform: Floats | None) -> Floats:
    """Return the tuning totals, (2, replications), of a result in format 1 or 2: its regret and uniform play's.

    Those formats have no tuning replications. They picked on the odd ones, and so they keep the figures that they gave.
    """
    return np.array([regrets, np.ones(len(regrets)) if uniform is None else uniform[0]])[:, ::2]


def upgrade_log_results(results: dict[str, Any], rows: int) -> None:
    """Fill in, in place, the fields that version 0.1 did not save for a policy on a log of `rows` rows."""
    logged = results["baselines"][LOGGED]
    if "blind" in logged:  # version 0.1 did not write this key
        return
    logged.update(favourite=None, blind=False, change=None, unsteady_arms=0, candidates=[], one_family=True)
    results["log"].update(rows=rows, columns={}, caveats=[])
    # In version 0.1 replay chose among all arms, so it is sound only if the log supports the random policy.
    replay_is_sound = results["baselines"][RANDOM]["overlap"]["fault"] in ("", "few rows")
    for report in [results["report"], *results["baselines"].values()]:
        report["overlap"]["unjudged"] = 0.0
        for comparison in report["comparisons"]:
            comparison["standard_error"] = math.nan
            # No 95% interval was saved, so the 98% one stands in for it.
            comparison["intervals"].insert(0, comparison["intervals"][0])
        for estimate in report["estimates"]:
            if estimate["estimator"] == "replay" and not replay_is_sound:
                estimate.update(value=math.nan, low=math.nan, high=math.nan)
