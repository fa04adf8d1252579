"""Brings the results that earlier versions saved into today's form, as they are read. Their figures stay."""

import math
from typing import Any

from cbandit.core.policy_names import LOGGED, RANDOM


def upgrade_log_results(results: dict[str, Any], rows: int) -> None:
    """Add, in place, what version 0.1 did not keep of a policy's results on a log with this many rows."""
    logged = results["baselines"][LOGGED]
    if "blind" in logged:
        return
    logged.update(favourite=None, blind=False, change=None, unsteady_arms=0, candidates=[], one_family=True)
    results["log"].update(rows=rows, columns={}, caveats=[])
    # Replay then chose among all arms, so it is sound only if the log supports random choice.
    replay_is_sound = results["baselines"][RANDOM]["overlap"]["fault"] in ("", "few rows")
    for report in [results["report"], *results["baselines"].values()]:
        report["overlap"]["unjudged"] = 0.0
        for comparison in report["comparisons"]:
            comparison["standard_error"] = math.nan
            comparison["intervals"].insert(0, comparison["intervals"][0])  # the 98% one stands in for the 95%
        for estimate in report["estimates"]:
            if estimate["estimator"] == "replay" and not replay_is_sound:
                estimate.update(value=math.nan, low=math.nan, high=math.nan)
