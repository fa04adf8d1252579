"""A dependence that is fitted to a table's columns."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from pydantic import Field
from threadpoolctl import threadpool_limits

from cbandit.copulas.base import Copula
from cbandit.copulas.fitted import MOST_COLUMNS, CopulaModel, fit_copula
from cbandit.copulas.scores import random_ranks
from cbandit.copulas.vine import FEWEST_VINE_ROWS, columns_to_join, has_vines, require_vines
from cbandit.copulas.vine_settings import VineFitSpec
from cbandit.core.arrays import Floats
from cbandit.core.cache import Cache
from cbandit.core.descent import require_extra
from cbandit.core.errors import InputError
from cbandit.core.streams import Streams
from cbandit.problems.copies import groups_of_copies
from cbandit.problems.data import RowsSpec

if TYPE_CHECKING:
    from cbandit.tables.reading.sheet import Sheet

KEY = "environment.dependence"
CANDIDATES: tuple[CopulaModel, ...] = ("gaussian", "vine", "mixture")  # the simplest wins a tie
FEWEST_ROWS = 2 * FEWEST_VINE_ROWS
HELD_OUT_ROWS, HELD_OUT_SHARE = 2000, 0.2
VINE_EDGES = 1000  # about as many as a vine gets, unless it is given a truncation


@dataclass(frozen=True)
class Columns:
    names: tuple[str, ...]
    values: Floats  # (n, d), with NaN where missing
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Fit:
    copula: Copula
    likelihoods: dict[CopulaModel, float]  # the mean log density of the held-out rows
    notes: tuple[str, ...]


class FittedSpec(RowsSpec):
    kind: Literal["fitted"] = "fitted"
    """A copula that is fitted to the ranks of a table's numeric columns."""
    model: Literal["best", "gaussian", "vine", "mixture", "flow"] = "best"
    """`best` is the one of gaussian, vine and mixture with the highest likelihood on held-out rows."""
    rows: Annotated[int, Field(ge=FEWEST_ROWS)] = 3000
    """The most rows to fit to. They are taken at random."""
    vine: VineFitSpec = Field(default_factory=VineFitSpec)
    """How the vine is fitted."""

    def unused_keys(self) -> dict[str, str]:
        return {} if self.model in ("best", "vine") else {"vine": f"the {self.model} model has no vine."}

    def check(self, d: int) -> None:
        """Only the data can tell."""

    def columns(self, cache: Cache) -> Columns:
        if self.model == "flow":
            require_extra(f"{KEY}.model = flow: a flow")
        if self.model == "vine":
            require_vines(f"{KEY}.model = vine: a vine")
        try:
            key = ("fitted columns", self.model_dump(include={"data", "drop", "read"}))
            return cache.once(key, lambda: _numeric_columns(self.sheet(cache), self.drop))
        except InputError as error:
            raise InputError(_with_own_keys(str(error))) from error

    def fit(self, cache: Cache) -> Fit:
        """A mixture's components can each be a row of the data, so a fit is never saved. The seed repeats it."""
        return cache.once(("fitted copula", self.model_dump()), lambda: self._fit(cache))

    def build(self, d: int, cache: Cache) -> Copula:
        return self.fit(cache).copula

    def _fit(self, cache: Cache) -> Fit:
        columns, streams = self.columns(cache), Streams(cache.seed, 0)
        held_out, trial = self._split(columns.values, streams("fitted rows"))
        d, vine = len(columns.names), self.vine.settings()
        if vine.truncation is None and d * (d - 1) / 2 > VINE_EDGES:
            vine = replace(vine, truncation=VINE_EDGES // d)
        models = list(CANDIDATES if self.model == "best" else (self.model,))
        notes = list(columns.notes)
        if "vine" in models and not has_vines():
            models.remove("vine")
            notes.append("No vine was tried, since pyvinecopulib is not installed.")
        with threadpool_limits(1):
            fits = {model: fit_copula(model, trial, vine, streams(f"fitted {model}")) for model in models}
            likelihoods = {model: float(fit.log_density(held_out).mean()) for model, fit in fits.items()}
            chosen = max(likelihoods, key=likelihoods.__getitem__)
            copula, used = fits[chosen], np.concatenate([trial, held_out])[: self.rows]
            if len(used) > len(trial):
                copula = fit_copula(chosen, used, vine, streams(f"fitted {chosen}"))
        scores = ", ".join(f"{model} {likelihood:.2f}" for model, likelihood in likelihoods.items())
        note = (
            f"Held-out copula log-likelihood a row, on {len(held_out):,} rows of {self.data_name}: {scores}. "
            f"Independence has 0. Contexts are drawn from the {chosen} copula, fitted to {len(used):,} rows."
        )
        return Fit(copula, likelihoods, (*notes, note))

    def _split(self, values: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """The ranks of the rows to hold out and of those to fit to. A row's copies stay on its side."""
        groups = groups_of_copies(np.nan_to_num(values, nan=np.inf), rng)
        order = np.argsort(groups, kind="stable")[: self.rows + HELD_OUT_ROWS]
        spare = max(len(order) - self.rows, min(int(HELD_OUT_SHARE * len(order)), HELD_OUT_ROWS))
        u, held = random_ranks(values[order], rng), groups[order] < groups[order[spare]]
        return u[held], u[~held][: self.rows]


def _with_own_keys(message: str) -> str:
    """The readers of tables name the keys of an environment that is itself a table."""
    for key in ("read", "data", "drop"):
        message = message.replace(f"environment.{key}", f"{KEY}.{key}")
    return message


def _numeric_columns(sheet: Sheet, drop: tuple[str, ...]) -> Columns:
    from cbandit.tables.columns import find_column
    from cbandit.tables.encoding.encoder import fit_column
    from cbandit.tables.encoding.number import Number

    frame = sheet.frame.drop(columns=[find_column(sheet.frame, name, f"{KEY}.drop") for name in drop])
    if len(frame) < FEWEST_ROWS:
        raise InputError(
            f"{KEY}.data: a copula needs at least {FEWEST_ROWS} rows, and there are {len(frame)}."
        )
    numeric, left_out = {}, dict[str, list[str]]()
    for name in frame.columns:
        if isinstance(part := fit_column(name, frame[name]), Number):
            numeric[name] = part.read_column(frame[name])
        else:
            left_out.setdefault(part if isinstance(part, str) else "categories", []).append(name)
    names, values = list(numeric), np.array(list(numeric.values())).reshape(-1, len(frame)).T
    kept = [names[j] for j in columns_to_join(values, np.zeros(len(names), bool))]
    left_out["copies of another column's ranks"] = [name for name in names if name not in kept]
    omissions = [f"Left out as {reason}: {', '.join(some)}." for reason, some in left_out.items() if some]
    if not 2 <= len(kept) <= MOST_COLUMNS:
        count = f"a copula joins from 2 to {MOST_COLUMNS} numeric columns, and there are {len(kept):,}."
        raise InputError(" ".join([f"{KEY}.data: {count}", *omissions]))
    notes = [
        *sheet.notes_on(kept),
        f"The features x1 to x{len(kept)} stand for: {', '.join(kept)}.",
        *omissions,
    ]
    if gaps := [name for name in kept if np.isnan(numeric[name]).any()]:
        notes.append(f"Missing values drawn given the rest of their row: {', '.join(gaps)}.")
    values = np.column_stack([numeric[name] for name in kept])
    return Columns(tuple(kept), values, tuple(map(_with_own_keys, notes)))
