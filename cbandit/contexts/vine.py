"""Vine copulas. This is the only importer of pyvinecopulib, and it keeps that library's traps inside."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyvinecopulib as pv

from cbandit.arrays import Bools, Floats, Ints
from cbandit.contexts import FEWEST_VINE_ROWS
from cbandit.errors import InputError

FEWEST_VALUES = 10
EDGE = 1e-10  # pyvinecopulib keeps most of its output this far from 0 and 1, but not all


@dataclass(frozen=True)
class VineSettings:
    """How to choose and estimate the pair copulas, in pyvinecopulib's words."""

    families: tuple[str, ...]
    method: str
    criterion: str
    truncation: int | None  # trees to fit; later ones are independent

    def controls(self, d: int) -> pv.FitControlsVinecop:
        return pv.FitControlsVinecop(
            family_set=[getattr(pv.families, name) for name in self.families],
            parametric_method=self.method,
            selection_criterion=self.criterion,
            trunc_lvl=min(self.truncation or d, d),
            # Preselection saves time, but can empty a short list. It never drops the Gaussian.
            preselect_families="gaussian" in self.families and len(self.families) >= 5,
        )


class Edge(NamedTuple):
    """Two variables, joined given others. Variables count from 1."""

    first: int
    second: int
    given: frozenset[int]


@dataclass(frozen=True)
class PairCopula:
    """A family with its parameters. If `tau` is given it fixes the first, and `parameters` are the rest."""

    family: str
    rotation: int = 0
    parameters: tuple[float, ...] = ()
    tau: float | None = None

    def bicop(self) -> pv.Bicop:
        family, parameters = getattr(pv.families, self.family), self.parameters
        if self.tau is not None:
            # Student's correlation has the same tau as the Gaussian's, whatever the degrees of freedom.
            inverted = pv.Bicop.from_family(pv.families.gaussian if self.family == "student" else family)
            parameters = (*inverted.tau_to_parameters(self.tau).ravel(), *parameters)
        if not parameters:
            return pv.Bicop.from_family(family)
        return pv.Bicop.from_family(family, self.rotation, np.array(parameters, dtype=float)[:, None])


@dataclass(frozen=True, eq=False)
class Vine:
    """A frozen vine on some of `dimension` columns. Its transforms leave the other columns as they are."""

    model: pv.Vinecop
    columns: Ints
    dimension: int
    loglik: float | None = None  # of the rows that it was fitted to

    @classmethod
    def fit(cls, u: Floats, settings: VineSettings, discrete: Bools | None = None) -> Self:
        """Select and estimate a vine for (n, d) values in [0, 1].

        Ties would be taken for dependence, so the columns that the mask `discrete` marks pass around the
        vine; by default, the few-valued ones. So do constant columns, and copies of an earlier column.
        """
        if len(u) < FEWEST_VINE_ROWS:
            raise InputError(
                f"a vine needs at least {FEWEST_VINE_ROWS} rows to be fitted to, and got {len(u)}"
            )
        _check_uniform(u)
        columns = _columns_to_join(u, discrete)
        if len(columns) < 2:
            return cls.independent(u.shape[1])
        model = pv.Vinecop.from_data(np.asfortranarray(u[:, columns]), settings.controls(len(columns)))
        return cls(model, columns, u.shape[1], model.loglik())

    @classmethod
    def independent(cls, d: int) -> Self:
        return cls(pv.Vinecop.from_dimension(1), np.arange(0), d, 0.0)

    @classmethod
    def from_trees(cls, d: int, trees: Sequence[Mapping[Edge, PairCopula]]) -> Self:
        """The vine whose first trees are these, each in full. Later trees are independent."""
        links = [[(a, b, sorted(given)) for a, b, given in tree] for tree in trees]
        structure = pv.RVineStructure.from_trees(d, links)

        def oriented(tree: Mapping[Edge, PairCopula], a: int, b: int, given: frozenset[int]) -> pv.Bicop:
            # The structure may hold a pair the other way round, which matters to asymmetric copulas.
            if Edge(a, b, given) in tree:
                return tree[Edge(a, b, given)].bicop()
            return tree[Edge(b, a, given)].bicop().flip()

        copulas = [
            [oriented(tree, a, b, frozenset(given)) for a, b, given in placed]
            for tree, placed in zip(trees, structure.get_trees(), strict=True)
        ]
        return cls(pv.Vinecop.from_structure(structure, pair_copulas=copulas), np.arange(d), d)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        """Read what `to_json` or pyvinecopulib wrote. Anything else raises ValueError."""
        try:
            _check_complete(saved)
            model = pv.Vinecop.from_json(json.dumps(saved))
            model.var_types = ["c"] * model.dim  # the copula is the same; margins make values discrete
            dimension = int(saved.get("dimension", model.dim))
            columns = np.array(saved.get("columns", range(1, model.dim + 1)), dtype=np.int64) - 1
        except KeyError as error:
            raise ValueError(f"it lacks the key {error}") from error
        except (RuntimeError, TypeError, IndexError, OverflowError, AttributeError) as error:
            raise ValueError(" ".join(str(error).split())) from error
        inside = {column for column in columns.ravel().tolist() if 0 <= column < dimension}
        if (columns.size or model.dim > 1) and not (
            columns.shape == (model.dim,) and len(inside) == model.dim
        ):
            raise ValueError(f"its columns are not {model.dim} different numbers from 1 to {dimension}")
        return cls(model, columns, dimension, saved.get("loglik"))

    def to_json(self) -> dict[str, Any]:
        """pyvinecopulib's own format, and the columns (from 1) that its variables stand for."""
        ours = {"loglik": self.loglik, "dimension": self.dimension, "columns": (self.columns + 1).tolist()}
        return {**json.loads(self.model.to_json()), **ours}

    def rosenblatt(self, u: Floats) -> Floats:
        """(n, d) draws from the vine to independent uniforms, row by row."""
        return self._map(self.model.rosenblatt, u)

    def inverse_rosenblatt(self, w: Floats) -> Floats:
        """(n, d) independent uniforms to draws from the vine, row by row."""
        return self._map(self.model.inverse_rosenblatt, w)

    def _map(self, transform: Any, values: Floats) -> Floats:
        _check_uniform(values)
        result = np.array(values, dtype=np.float64, order="C")
        if len(self.columns) and len(values):
            mapped = transform(np.asfortranarray(result[:, self.columns]))
            result[:, self.columns] = mapped.clip(EDGE, 1 - EDGE, out=mapped)
        return result


def _check_complete(saved: Mapping[str, Any]) -> None:
    """pyvinecopulib takes a missing tree for independence, and crashes on missing parameters."""
    trees = saved["pair copulas"]
    if trees is None:
        return
    if set(trees) != {f"tree{level}" for level in range(len(saved["structure"]["array"]["data"]))}:
        raise ValueError("its pair copulas do not match the trees of its structure")
    for level, tree in trees.items():
        for name, pair in tree.items():
            rows, columns = pair["par"]["shape"]
            if rows * columns != len(pair["par"]["data"] or ()):
                raise ValueError(f"the parameters of {name} in {level} do not match their shape")


def _check_uniform(u: Floats) -> None:
    if u.size and not (u.min() >= 0 and u.max() <= 1):  # NaN fails both
        raise ValueError("a vine takes values in [0, 1], with none missing")


def _columns_to_join(u: Floats, discrete: Bools | None) -> Ints:
    columns, seen = [], set()
    for column, values in enumerate(u.T):
        _, ranks, counts = np.unique(values, return_inverse=True, return_counts=True)
        # Two rows tie as often as they would among this many equally likely values.
        few_valued = len(u) ** 2 / (counts @ counts) < FEWEST_VALUES
        if (
            len(counts) == 1
            or ranks.tobytes() in seen
            or (few_valued if discrete is None else discrete[column])
        ):
            continue
        seen |= {ranks.tobytes(), (ranks.max() - ranks).tobytes()}
        columns.append(column)
    return np.array(columns, dtype=np.int64)
