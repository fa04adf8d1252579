"""The verdict and the plot of a sweep. `finals` holds a replication by policy table for each cell."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats
from cbandit.core.wording import joined
from cbandit.regret.paired import alpha_at_look, count_pairs, mean_interval
from cbandit.regret.verdict import Verdict, judge, pick_setting
from cbandit.report import plots
from cbandit.report.findings import Picture
from cbandit.runs.records import Label, Manifest

_MOST_SENTENCES = 8


def _short_key(key: str, keys: Mapping[str, object]) -> str:
    """The fewest last parts that tell a key from the others. `kind` alone would say nothing."""
    parts = key.split(".")
    for start in reversed(range(len(parts) - (parts[-1] == "kind"))):
        ending = ".".join(parts[start:])
        if sum(f".{other}".endswith(f".{ending}") for other in keys) == 1:
            return ending
    return key


def describe(values: Mapping[str, Label]) -> str:
    return ", ".join(f"{_short_key(key, values)}={value}" for key, value in values.items())


def sweep_verdict(manifest: Manifest, finals: list[pd.DataFrame], measure: str) -> Verdict:
    """A sentence for each problem that was swept. Only a policy's keys are choices, of which one can be best.

    The sweep has a winner only if the same one wins every problem.
    """
    if manifest.replications == 1:
        return Verdict(
            "No verdict: one replication cannot tell merit from luck. Ask for more with --replications."
        )
    problems: dict[str, dict[str, Floats]] = defaultdict(dict)
    for cell, table in zip(manifest.cells, finals, strict=True):
        for name in cell.policies:
            own = {k: v for k, v in cell.values.items() if f"policies.{name}.".startswith(f"{k}.")}
            own |= {k: v for k, v in cell.values.items() if k.startswith(f"policies.{name}.")}
            label = f"{name} with {describe(own)}" if own else name
            problems[describe(cell.setting)][label] = table[name].to_numpy()

    tables = {problem: pd.DataFrame(candidates) for problem, candidates in problems.items()}
    if len(tables) < len(finals) and all(table.shape[1] > 1 for table in tables.values()):
        alpha = alpha_at_look(manifest.look) / len(tables)
        verdicts = {problem: pick_setting(table, measure, alpha) for problem, table in tables.items()}
    else:
        family = sum(count_pairs(table.shape[1]) for table in tables.values())
        verdicts = {
            problem: judge(table, measure, manifest.look, family) for problem, table in tables.items()
        }
    wins = Counter(verdict.winner for verdict in verdicts.values())
    winner = next(iter(wins)) if len(wins) == 1 else None
    if len(verdicts) <= _MOST_SENTENCES:
        lines = [f"{problem}: {v.sentence}" if problem else v.sentence for problem, v in verdicts.items()]
        return Verdict("\n".join(lines), winner)
    tally = [f"{name or 'no policy'} is clearly best in {count}" for name, count in wins.most_common()]
    return Verdict(f"Of the {len(verdicts)} problems swept, {joined(tally)}.", winner)


def sweep_picture(manifest: Manifest, finals: list[pd.DataFrame], measure: str) -> Picture:
    keys = manifest.cells[0].values
    panels: dict[str, dict[str, plots.Band]] = {}
    for key in keys:
        values = [cell.values[key] for cell in manifest.cells]
        numeric = not any(isinstance(value, str | bool) for value in values)
        groups: dict[str, dict[Label, list[Floats]]] = defaultdict(lambda: defaultdict(list))
        for value, table in zip(values, finals, strict=True):
            for name in table.columns:
                groups[name][value if numeric else str(value)].append(table[name].to_numpy())
        panel = panels[_short_key(key, keys)] = {}
        for name, by_value in groups.items():
            x = sorted(by_value, key=float) if numeric else list(by_value)
            panel[name] = (x, *mean_interval(np.column_stack([np.mean(by_value[v], axis=0) for v in x])))
    averaged = ", averaged over the other keys" if len(keys) > 1 else ""
    caption = f"Final {measure} against each swept key{averaged}, with 95% intervals."
    return Picture("sweep", caption, partial(plots.bands, panels, None, f"final {measure}"))
