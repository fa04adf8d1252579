"""Builds the CSV tables of a run whose policies played rounds."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from cbandit.regret.curves import Curves
from cbandit.regret.paired import alpha_at_look, compare, count_pairs
from cbandit.runs.records import CellRecord, Manifest
from cbandit.runs.tally import Tally


def curves_of(tally: Tally, measures: Sequence[str] = ()) -> Curves:
    """Turn a tally's sums into the mean and the variance of each curve, with each replication's totals."""
    return Curves(
        np.array(tally.rounds),
        {name: total / len(tally) for name, total in tally.sums.items()},
        {name: squares / max(len(tally) - 1, 1) for name, squares in tally.squares.items()},
        {name: np.array(tally.totals[name], dtype=float) for name in tally.sums},
        {name: np.array(tally.totals.get(name, [np.nan] * len(tally)), dtype=float) for name in measures},
    )


def result_frames(manifest: Manifest, curves: Mapping[str, Curves]) -> dict[str, pd.DataFrame]:
    """Build summary.csv, replications.csv and metrics.csv, each with a last column for every swept key."""
    parts: dict[str, list[pd.DataFrame]] = {"summary": [], "replications": [], "metrics": []}
    for cell, name, key in manifest.results():
        parts["summary"].append(pd.DataFrame([{"policy": name, **curves[key].summary(), **cell.values}]))
        parts["replications"].append(pd.DataFrame({"policy": name, **curves[key].totals(), **cell.values}))
        parts["metrics"].append(pd.DataFrame({"policy": name, **curves[key].averages(), **cell.values}))
    swept = list(dict.fromkeys(key for cell in manifest.cells for key in cell.values))
    frames = {name: pd.concat(tables, ignore_index=True) for name, tables in parts.items()}
    return {name: frame[[*frame.columns.drop(swept), *swept]] for name, frame in frames.items()}


def cell_comparisons(manifest: Manifest, curves: Mapping[str, Curves]) -> pd.DataFrame:
    """Build comparisons.csv: every pair of competing policies in every cell, corrected for all of them together."""

    def competing(cell: CellRecord) -> dict[str, Curves]:
        return {name: curves[key] for name, key in cell.policies.items() if name not in cell.marks}

    family = sum(count_pairs(len(competing(cell))) for cell in manifest.cells)

    def pairs(cell: CellRecord, measure: str) -> pd.DataFrame:
        finals = pd.DataFrame({name: result.finals[measure] for name, result in competing(cell).items()})
        return compare(finals, alpha_at_look(manifest.look), family)

    tables = []
    for cell in manifest.cells:
        table = pairs(cell, "regret")
        if any(result.measure != "regret" for result in competing(cell).values()):
            table = table.join(pairs(cell, "pseudo_regret").iloc[:, 2:].add_prefix("pseudo_regret_"))
        tables.append(table.assign(**cell.values))
    return pd.concat(tables, ignore_index=True)
