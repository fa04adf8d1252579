"""The simulator's `fitted` dependence: a copula that is fitted to a table's numeric columns."""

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

KEY = "environment.dependence"  # where these settings are in a config, for messages
CANDIDATES: tuple[CopulaModel, ...] = ("gaussian", "vine", "mixture")  # simplest first, so that it wins a tie
FEWEST_ROWS = 2 * FEWEST_VINE_ROWS
# The rows held out to compare the models: this share, or all that `rows` leaves over, up to HELD_OUT_ROWS.
HELD_OUT_SHARE = 0.2
HELD_OUT_ROWS = 2000
VINE_EDGES = 1000  # a vine is truncated to about this many edges, unless the user sets a truncation


@dataclass(frozen=True)
class Columns:
    """The numeric columns that the copula joins, with notes on how they were read and what was left out."""

    names: tuple[str, ...]
    values: Floats  # (n, d), with NaN where missing
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Fit:
    """The chosen copula, with the score of each model that was tried."""

    copula: Copula
    likelihoods: dict[CopulaModel, float]  # the mean log density of the held-out rows
    notes: tuple[str, ...]


class FittedSpec(RowsSpec):
    """A copula that is fitted to the ranks of a table's numeric columns."""

    kind: Literal["fitted"] = "fitted"
    model: Literal["best", "gaussian", "vine", "mixture", "flow"] = "best"
    """The kind of copula. `best` picks among gaussian, vine and mixture by their likelihood on held-out rows."""
    rows: Annotated[int, Field(ge=FEWEST_ROWS)] = 3000
    """The most rows to fit to. They are taken at random."""
    vine: VineFitSpec = Field(default_factory=VineFitSpec)
    """How the vine is fitted."""

    def unused_keys(self) -> dict[str, str]:
        return {} if self.model in ("best", "vine") else {"vine": f"the {self.model} model has no vine."}

    def check(self, d: int) -> None:
        """Accept any d. It can be checked only once the data is read."""

    def columns(self, cache: Cache) -> Columns:
        """Read the table's numeric columns, once for each cache."""
        if self.model == "flow":
            require_extra(f"{KEY}.model = flow: a flow")
        if self.model == "vine":
            require_vines(f"{KEY}.model = vine: a vine")
        try:
            key = ("fitted columns", self.model_dump(include={"data", "drop", "read"}))
            return cache.once(key, lambda: _numeric_columns(self.sheet(cache), self.drop))
        except InputError as error:
            raise InputError(_with_dependence_keys(str(error))) from error

    def fit(self, cache: Cache) -> Fit:
        """Fit the copula, once for each cache.

        The fit is never saved, since a mixture's component can be a single row of the data. The seed reproduces it.
        """
        return cache.once(("fitted copula", self.model_dump()), lambda: self._fit(cache))

    def build(self, d: int, cache: Cache) -> Copula:
        return self.fit(cache).copula

    def _fit(self, cache: Cache) -> Fit:
        """Fit each candidate, and pick the best on held-out rows. Refit it if `rows` leaves room for those too."""
        columns = self.columns(cache)
        streams = Streams(cache.seed, 0)
        held_out, train = self._split(columns.values, streams("fitted rows"))
        d = len(columns.names)
        vine = self.vine.settings()
        if vine.truncation is None and d * (d - 1) / 2 > VINE_EDGES:
            vine = replace(vine, truncation=VINE_EDGES // d)
        models = list(CANDIDATES if self.model == "best" else (self.model,))
        notes = list(columns.notes)
        if "vine" in models and not has_vines():
            models.remove("vine")
            notes.append("No vine was tried, since pyvinecopulib is not installed.")
        with threadpool_limits(1):
            fits = {model: fit_copula(model, train, vine, streams(f"fitted {model}")) for model in models}
            likelihoods = {model: float(fit.log_density(held_out).mean()) for model, fit in fits.items()}
            chosen = max(likelihoods, key=likelihoods.__getitem__)
            copula = fits[chosen]
            used = np.concatenate([train, held_out])[: self.rows]
            if len(used) > len(train):
                copula = fit_copula(chosen, used, vine, streams(f"fitted {chosen}"))
        scores = ", ".join(f"{model} {likelihood:.2f}" for model, likelihood in likelihoods.items())
        note = (
            f"Held-out copula log-likelihood a row, on {len(held_out):,} rows of {self.data_name}: {scores}. "
            f"Independence has 0. Contexts are drawn from the {chosen} copula, fitted to {len(used):,} rows."
        )
        return Fit(copula, likelihoods, (*notes, note))

    def _split(self, values: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Return the scaled ranks of the held-out rows and of the training rows. Duplicate rows stay on one side."""
        groups = groups_of_copies(np.nan_to_num(values, nan=np.inf), rng)
        order = np.argsort(groups, kind="stable")[: self.rows + HELD_OUT_ROWS]
        n_held_out = max(len(order) - self.rows, min(int(HELD_OUT_SHARE * len(order)), HELD_OUT_ROWS))
        u = random_ranks(values[order], rng)
        is_held_out = groups[order] < groups[order[n_held_out]]
        return u[is_held_out], u[~is_held_out][: self.rows]


def _with_dependence_keys(message: str) -> str:
    """Correct the config keys in a message from the table readers, which name them as `environment.data` and so on."""
    for key in ("read", "data", "drop"):
        message = message.replace(f"environment.{key}", f"{KEY}.{key}")
    return message


def _numeric_columns(sheet: Sheet, drop: tuple[str, ...]) -> Columns:
    """Select the columns that a copula can join. Raises InputError if there are too few rows or no such set."""
    from cbandit.tables.columns import find_column
    from cbandit.tables.encoding.encoder import fit_column
    from cbandit.tables.encoding.number import Number

    frame = sheet.frame.drop(columns=[find_column(sheet.frame, name, f"{KEY}.drop") for name in drop])
    if len(frame) < FEWEST_ROWS:
        raise InputError(
            f"{KEY}.data: a copula needs at least {FEWEST_ROWS} rows, and there are {len(frame)}."
        )
    numeric = {}
    left_out: dict[str, list[str]] = {}  # by reason
    for name in frame.columns:
        encoding = fit_column(name, frame[name])  # or a string, which says why the column is of no use
        if isinstance(encoding, Number):
            numeric[name] = encoding.read_column(frame[name])
        else:
            left_out.setdefault(encoding if isinstance(encoding, str) else "categories", []).append(name)
    names = list(numeric)
    values = np.array(list(numeric.values())).reshape(-1, len(frame)).T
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
    if incomplete := [name for name in kept if np.isnan(numeric[name]).any()]:
        notes.append(f"Missing values drawn given the rest of their row: {', '.join(incomplete)}.")
    values = np.column_stack([numeric[name] for name in kept])
    return Columns(tuple(kept), values, tuple(map(_with_dependence_keys, notes)))
