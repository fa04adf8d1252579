"""Whether the twin looks like its table, predicts what policies do on it, and fits in time."""

import json
import warnings
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

import cbandit
from benchmarks.measure import seconds, show
from cbandit.core.cache import Cache
from cbandit.core.streams import Streams
from cbandit.problems.twin.fitting import fit_contexts
from cbandit.problems.twin.settings import TwinSpec
from cbandit.problems.twin.variables import Variables

ROUNDS = 3000
REPLICATIONS = 5
TABLES = {
    "magic": ("magic.csv.gz", "class", []),
    "adult": ("adult.csv.gz", "income", []),
    "covertype": ("covertype-sample.csv.gz", "Cover_Type", ["Id"]),
    "pendigits": ("pendigits.csv", "class", []),
    "satimage": ("satimage.csv", "class", []),
    "letter": ("letter.csv", "class", []),
    "shuttle": ("shuttle.csv.gz", "class", []),
    "mushroom": ("mushroom.csv", "class", []),
}


def run(data: Path | None) -> None:
    if data is None:
        print("\nThe twin's benchmark needs DATA, the folder of public tables.")
        return
    tables = keys_of_tables(data)
    show(
        "Real or drawn: AUC over five splits, fitted on half the distinct rows (3,000 at most)",
        ["table", "mean", "least", "most"],
        (auc_row(name, tables[name]) for name in ("wine", "magic")),
    )
    show(
        "Reading a table, and fitting and checking its twin",
        ["table", "seconds"],
        ((name, fit_seconds(tables[name])) for name in ("adult", "covertype")),
    )
    predict_reality(tables)


def keys_of_tables(data: Path) -> dict[str, dict[str, Any]]:
    return {"wine": {"data": "wine"}, "boston": {"data": "boston"}} | {
        name: {"data": str(data / file), "target": target, "drop": drop}
        for name, (file, target, drop) in TABLES.items()
    }


def fit_seconds(keys: dict[str, Any]) -> float:
    return seconds(lambda: TwinSpec(**keys).twin(Cache(1)))


def auc_row(name: str, keys: dict[str, Any]) -> tuple[object, ...]:
    table = TwinSpec(**keys).table(Cache(1))
    variables = Variables.find(table.frame, table.encoder, table.contexts)
    distinct, aucs = np.unique(table.contexts, axis=0, return_index=True)[1], []
    for seed in range(1, 6):
        streams = Streams(seed, 0)
        rows = streams("rows").permutation(distinct)[:6000]
        classes, groups = table.rewards[rows].argmax(axis=1), np.arange(len(rows))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            aucs.append(fit_contexts(table.contexts[rows], classes, groups, variables, streams)[1]["auc"])
    return name, float(np.mean(aucs)), min(aucs), max(aucs)


def predict_reality(tables: dict[str, dict[str, Any]]) -> None:
    counts, ratios = np.zeros(4, dtype=int), []

    def rows() -> Iterator[tuple[object, ...]]:
        for name, keys in tables.items():
            real, twin, pairs, fidelity = play_both(keys)
            agreed = sum((real[a] - real[b]) * (twin[a] - twin[b]) > 0 for a, b in pairs)
            close = sum(1 / 1.5 <= twin[policy] / real[policy] <= 1.5 for policy in real)
            counts[:] += agreed, len(pairs), close, len(real)
            ratios.append((list(real), [name, *(f"{twin[p]:,.0f} / {real[p]:,.0f}" for p in real)]))
            model = fidelity["surface"]["model"]
            yield name, fidelity["auc"], model, f"{agreed} of {len(pairs)}", f"{close} of {len(real)}"
        yield "all", "", "", *(f"{met} of {total} ({met / total:.0%})" for met, total in counts.reshape(2, 2))

    title = f"The default policies on the twin and on the table: {REPLICATIONS} replications"
    header = [
        "table",
        "AUC",
        "surface",
        "significant pairs in the same order",
        "regrets within a factor of 1.5",
    ]
    show(f"{title} of up to {ROUNDS:,} rounds", header, rows())
    show("Mean regret: twin / table", ["table", *ratios[0][0]], (row for _, row in ratios))


def play_both(keys: dict[str, Any]) -> tuple[dict[str, float], dict[str, float], list[Any], dict[str, Any]]:
    """Regrets on the table and on its twin, the pairs that differ on the table, and the twin's fidelity."""
    rounds = min(ROUNDS, len(TwinSpec(**keys).table(Cache(1)).contexts))
    with TemporaryDirectory() as out:
        table, twin = (
            cbandit.run(
                {"replications": REPLICATIONS, "environment": {"kind": kind, "T": rounds, **keys}},
                out=out,
                jobs=1,
                report=False,
            )
            for kind in ("table", "twin")
        )
        fidelity = json.loads(next(twin.folder.glob("data/twin-*/fidelity.json")).read_bytes())
    real, drawn = (dict(run.summary[["policy", "final_regret"]].to_numpy()) for run in (table, twin))
    differing = table.comparisons.query("p_value < 0.05")
    return (
        real,
        drawn,
        list({frozenset(pair) for pair in differing[["policy", "other"]].to_numpy()}),
        fidelity,
    )
