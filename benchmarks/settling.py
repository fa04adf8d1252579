"""Whether the rows that a log's verdict asks for do settle its comparison four times in five.

Each pilot log leaves two arms unsettled. A log of the size that it asks for is then drawn, with the arms' values
as the pilot saw them.
"""

import numpy as np

from benchmarks.measure import show
from cbandit.logs.comparisons import Study
from cbandit.logs.estimators import Evaluator
from cbandit.logs.intervals import Sample
from cbandit.logs.pooling import pool

RUNS = 200
MOST_ROWS = 30_000
KINDS = {  # the pilot's rows, the arms' means, and how rewards are drawn
    "normal rewards": (300, (0, 0.15), lambda rng, means: rng.normal(means)),
    "clicks at 20%": (600, (0.2, 0.24), lambda rng, means: rng.binomial(1, means)),
    "clicks at 1%": (1500, (0.01, 0.017), lambda rng, means: rng.binomial(1, means)),
}


def trial(rows, means, draw, rng):
    actions = rng.integers(2, size=rows)
    rewards = draw(rng, np.take(means, actions)).astype(float)
    return Evaluator(Sample(rewards, None), actions, np.full(rows, 0.5), np.full((rows, 2), rewards.mean()))


def run(data):
    table = []
    for name, (rows, means, draw) in KINDS.items():
        rng, asked, settled = np.random.default_rng(0), [], []
        while len(asked) < RUNS:
            pooled = pool(list(Study(trial(rows, means, draw, rng), "ab").baselines.items()))
            needed = pooled.rows_to_settle("always:b", "always:a", rows)
            if needed is not None and needed <= MOST_ROWS:
                seen = pooled.estimator("dr")["value"][["always:a", "always:b"]].to_numpy()
                log = trial(int(needed), seen, draw, rng)
                asked.append(needed)
                settled.append(
                    log.sample.difference(*(log.doubly_robust_scores(arm)[0] for arm in np.eye(2))).p_value()
                    < 0.05
                )
        table.append([name, f"{rows:,}", f"{np.median(asked):,.0f}", f"{np.mean(settled):.0%}"])
    show("Rows to settle two arms", ["rewards", "pilot's rows", "median rows asked for", "settled"], table)
