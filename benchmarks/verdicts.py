"""Verdicts on logs with a known truth: their intervals beside a regression's, repeated looks, and turns."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from threadpoolctl import threadpool_limits

from benchmarks.measure import show
from cbandit.core.cache import Cache
from cbandit.core.streams import Streams
from cbandit.logs.intervals import Mean, Sample, Scores
from cbandit.logs.recent import find_turn
from cbandit.logs.splitting import Split, split_log
from cbandit.logs.support import Support
from cbandit.problems.log import LogSpec

LOGS = 20  # of each kind, for the widths
TURN_LOGS = 40
LOOKED_AT = 400

Drawn = tuple[pd.DataFrame, float, float]
"""A log with the columns `arm` and `y`, the true gain of arm b, and the width of the regression's interval."""


def log_of(b, y, **columns) -> pd.DataFrame:
    return pd.DataFrame({**columns, "arm": np.where(b, "b", "a"), "y": y})


def regression_width(y, b, *covariates) -> float:
    """The width of the 95% interval for the coefficient of b, with robust (HC1) errors."""
    x = np.column_stack([b, np.ones(len(y)), *covariates])
    solver = np.linalg.pinv(x)
    errors = solver[0] * (y - x @ (solver @ y))
    free = len(y) - x.shape[1]
    return 2 * stats.t.ppf(0.975, free) * np.sqrt(errors @ errors * len(y) / free)


def last_month(before, rng) -> Drawn:
    b = rng.random(len(before)) < 0.5
    y = before + 1.5 * b + 2 * np.sqrt(before) * rng.normal(size=len(b))
    return log_of(b, y, before=before), 1.5, regression_width(y, b, before)


def towns(rng) -> Drawn:
    town, size, b = np.repeat(np.arange(30), 20), rng.normal(100, 25, 30), rng.permutation(30) < 15
    y = (size + rng.normal(0, 3, 30) + 4 * b)[town] + rng.normal(0, 5, 600)
    log = log_of(b[town], y, town=[f"Town {k}" for k in town], before=size[town])
    return log, 4, regression_width(y.reshape(30, 20).mean(axis=1), b, size)


def pairs(rng) -> Drawn:
    who, b = np.repeat(np.arange(100), 2), np.arange(200) % 2
    y = rng.normal(100, 12, 100)[who] + b + rng.normal(0, 4, 200)
    width = np.ptp(stats.ttest_rel(y[1::2], y[::2]).confidence_interval())
    return log_of(b, y, patient_id=[f"P{k}" for k in who]), 1, float(width)


def pages(rng) -> Drawn:
    b = rng.random(2000) < 0.5
    viewed = rng.poisson(4 + b)
    y = 1 * (rng.random(2000) < 0.06 * viewed)
    return log_of(b, y, pages=viewed), 0.06, regression_width(y, b)


def revenue(rng) -> Drawn:
    b, x = rng.random(2000) < 0.5, rng.normal(size=2000)
    y = (rng.random(2000) < 0.05) * rng.lognormal(x / 2, 1.5)
    return log_of(b, y, x=x), 0, regression_width(y, b, x)


def rare_clicks(rng) -> Drawn:
    b, x = rng.random(2000) < 0.5, rng.normal(size=2000)
    y = 1 * (rng.random(2000) < 0.004 + 0.008 * (x > 0))
    return log_of(b, y, x=x), 0, regression_width(y, b, x)


def split(log: pd.DataFrame, folder: Path, **settings: Any) -> Split:
    log.to_csv(folder / "log.csv", index=False)
    loaded = LogSpec(data=folder / "log.csv", action="arm", reward="y", propensity=0.5, **settings).log(
        Cache(1)
    )
    return split_log(loaded, Support.anywhere(loaded.tried, loaded.contexts.shape[1]), 5, Streams(1, 1))


def lift(found: Split) -> Mean:
    a, b = (found.evaluator.doubly_robust_scores(arm)[0] for arm in np.eye(2))
    return found.evaluator.sample.difference(b, a)


def widths(folder: Path) -> None:
    kinds: dict[str, Callable[[np.random.Generator], Drawn]] = {
        "last month's figure, lognormal": lambda rng: last_month(rng.lognormal(3, 1, 1000), rng),
        "last month's figure, Pareto of shape 1.3": lambda rng: last_month(
            10 + 10 * rng.pareto(1.3, 1000), rng
        ),
        "30 towns, with their earlier sales": towns,
        "100 patients who get both arms": pairs,
        "pages viewed after the action": pages,
        "revenue, from one customer in twenty": revenue,
        "clicks at 0.8%": rare_clicks,
    }
    rows = []
    for name, draw in kinds.items():
        ratios, covered = [], []
        for seed in range(LOGS):
            log, truth, width = draw(np.random.default_rng(seed))
            low, high = lift(split(log, folder)).interval()
            ratios.append((high - low) / width)
            covered.append(low <= truth <= high)
        rows.append([name, f"{np.median(ratios):.2f}", f"{max(ratios):.2f}", sum(covered)])
    show(
        f"Widths over a regression's, in {LOGS} logs of each kind", ["log", "median", "worst", "cover"], rows
    )


def looks() -> None:
    """Two arms are clicked alike, and the log is evaluated at each fifth of its 3,000 rows."""
    rng = np.random.default_rng(1)
    claims: dict[bool, list[bool]] = {False: [], True: []}
    for _ in range(LOOKED_AT):
        slopes, clicks = rng.choice([-2.0, 2.0], 3000), 1.0 * (rng.random(3000) < 0.2)
        for sequential, found in claims.items():
            means = (
                Sample(clicks[:n], None, sequential=sequential).mean(
                    Scores(slopes[:n] * (clicks[:n] - 0.2), slopes[:n])
                )
                for n in range(600, 3001, 600)
            )
            found.append(any(mean.p_value() < 0.05 for mean in means))
    rows = [[sequential, f"{np.mean(found):.1%}"] for sequential, found in claims.items()]
    show(f"Five looks at each of {LOOKED_AT} logs with no effect", ["sequential", "a false claim"], rows)


def turns(folder: Path) -> None:
    """Each log has 4,000 rows over 28 days. What changes does so on day 21."""
    rates = {
        "b gains 0.05 throughout": lambda b, late: 0.2 + 0.05 * b,
        "b gains 0.1, and then loses 0.1": lambda b, late: 0.2 + 0.1 * (b != late),
        "b gains 0.2, and then nothing": lambda b, late: 0.15 + 0.2 * (b & ~late),
        "both arms fall to 40%": lambda b, late: (0.25 + 0.1 * b) * np.where(late, 0.4, 1),
    }
    rows = []
    for name, rate in rates.items():
        found = []
        for seed in range(TURN_LOGS):
            rng = np.random.default_rng(seed)
            b, day = rng.random(4000) < 0.5, np.arange(4000) * 28 // 4000
            log = log_of(b, 1 * (rng.random(4000) < rate(b, day >= 21)), day=day)
            found.append([bool(part) for part in find_turn(split(log, folder, time="day"), None)])
        rows.append([name, *np.sum(found, axis=0).tolist()])
    show(f"What is found in {TURN_LOGS} logs of each kind", ["log", "a turn", "pending outcomes"], rows)


def run(data: Path | None) -> None:
    with tempfile.TemporaryDirectory() as name, threadpool_limits(1):
        widths(Path(name))
        looks()
        turns(Path(name))
