"""Fits, builds and applies vine copulas.

This is the only module that imports pyvinecopulib, so the workarounds for that library's pitfalls are all here.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, Self

import numpy as np
from scipy.special import ndtr

from cbandit.copulas.vine_settings import VineSettings
from cbandit.copulas.vine_trees import Edge
from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.errors import InputError

FEWEST_VINE_ROWS = 30  # below this a fit finds no dependence
FEWEST_VALUES = 10  # a column with fewer effective distinct values counts as discrete
_CLIP = 1e-10  # pyvinecopulib keeps most of its output this far from 0 and 1, but not all


def has_vines() -> bool:
    """Whether pyvinecopulib is installed. On Linux on ARM it has no wheel, so cbandit is installed without it."""
    return find_spec("pyvinecopulib") is not None


def require_vines(purpose: str) -> None:
    """Raise InputError unless vines can be used. `purpose` starts the message, and names what needs one."""
    if not has_vines():
        raise InputError(
            f"{purpose} needs pyvinecopulib, which is not installed. It has no wheel for Linux on ARM, where "
            "`pip install pyvinecopulib` has to compile it."
        )


def _library() -> Any:
    """Import pyvinecopulib on first use. That takes a second, which runs without a vine need not wait for."""
    require_vines("a vine")
    import pyvinecopulib

    return pyvinecopulib


def fit_controls(settings: VineSettings, d: int) -> Any:
    """Return pyvinecopulib's FitControlsVinecop for fitting a vine to d columns with these settings."""
    pv = _library()
    return pv.FitControlsVinecop(
        family_set=[getattr(pv.families, name) for name in settings.families],
        parametric_method=settings.method,
        selection_criterion=settings.criterion,
        trunc_lvl=min(settings.truncation or d, d),
        # Preselection saves time, but can discard every family of a short list. It never discards the Gaussian.
        preselect_families="gaussian" in settings.families and len(settings.families) >= 5,
    )


@dataclass(frozen=True)
class PairCopula:
    """The copula of one edge: a family, its rotation in degrees, and its parameters.

    If Kendall's `tau` is given, it determines the first parameter, and `parameters` holds the rest.
    """

    family: str
    rotation: int = 0
    parameters: tuple[float, ...] = ()
    tau: float | None = None

    def bicop(self) -> Any:
        """Build the equivalent pyvinecopulib.Bicop."""
        pv = _library()
        family = getattr(pv.families, self.family)
        parameters = self.parameters
        if self.tau is not None:
            # Student's correlation has the same tau as the Gaussian's, whatever the degrees of freedom.
            tau_inverter = pv.Bicop.from_family(pv.families.gaussian if self.family == "student" else family)
            parameters = (*tau_inverter.tau_to_parameters(self.tau).ravel(), *parameters)
        if not parameters:
            return pv.Bicop.from_family(family)
        return pv.Bicop.from_family(family, self.rotation, np.array(parameters, dtype=float)[:, None])


@dataclass(frozen=True, eq=False)
class Vine:
    """A fixed vine copula on some of `dimension` columns. Its transforms leave the other columns unchanged."""

    model: Any  # a pyvinecopulib.Vinecop
    columns: Ints  # the columns that the model's variables stand for, counting from 0
    dimension: int
    loglik: float | None = None  # the log-likelihood of the rows that it was fitted to

    @classmethod
    def fit(cls, u: Floats, settings: VineSettings, discrete: Bools | None = None) -> Self:
        """Select and estimate a vine for (n, d) values in [0, 1].

        Ties would be taken for dependence, so the columns in the mask `discrete` are left out of the vine. By
        default those are the columns with few distinct values. Constant columns and copies of an earlier column are
        left out too: see `columns_to_join`.
        """
        if len(u) < FEWEST_VINE_ROWS:
            raise InputError(
                f"a vine needs at least {FEWEST_VINE_ROWS} rows to be fitted to, and got {len(u)}"
            )
        _check_uniform(u)
        columns = columns_to_join(u, discrete)
        if len(columns) < 2:
            return cls.independent(u.shape[1])
        model = _library().Vinecop.from_data(
            np.asfortranarray(u[:, columns]), fit_controls(settings, len(columns))
        )
        return cls(model, columns, u.shape[1], model.loglik())

    @classmethod
    def independent(cls, d: int) -> Self:
        """Return a vine that joins none of the d columns, so that its transforms change nothing."""
        return cls(_library().Vinecop.from_dimension(1), np.arange(0), d, 0.0)

    @classmethod
    def from_trees(cls, d: int, trees: Sequence[Mapping[Edge, PairCopula]]) -> Self:
        """Build a vine from its first trees, each of which must have all its edges. Later trees are independent."""
        edges = [[(a, b, sorted(given)) for a, b, given in tree] for tree in trees]
        structure = _library().RVineStructure.from_trees(d, edges)

        def oriented(tree: Mapping[Edge, PairCopula], a: int, b: int, given: frozenset[int]) -> Any:
            # The structure may hold a pair the other way round, which matters to asymmetric copulas.
            if Edge(a, b, given) in tree:
                return tree[Edge(a, b, given)].bicop()
            return tree[Edge(b, a, given)].bicop().flip()

        copulas = [
            [oriented(tree, a, b, frozenset(given)) for a, b, given in library_edges]
            for tree, library_edges in zip(trees, structure.get_trees(), strict=True)
        ]
        return cls(_library().Vinecop.from_structure(structure, pair_copulas=copulas), np.arange(d), d)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        """Read what `to_json` or pyvinecopulib wrote. Anything else raises ValueError."""
        try:
            _check_complete(saved)
            model = _library().Vinecop.from_json(json.dumps(saved))
            # Treat every variable as continuous. The copula is the same, and only margins make values discrete.
            model.var_types = ["c"] * model.dim
            dimension = int(saved.get("dimension", model.dim))
            columns = np.array(saved.get("columns", range(1, model.dim + 1)), dtype=np.int64) - 1
        except KeyError as error:
            raise ValueError(f"it lacks the key {error}") from error
        except (RuntimeError, TypeError, IndexError, OverflowError, AttributeError) as error:
            raise ValueError(" ".join(str(error).split())) from error
        in_range = {column for column in columns.ravel().tolist() if 0 <= column < dimension}
        joins_columns = columns.size or model.dim > 1  # a vine from `independent` joins none
        columns_are_valid = columns.shape == (model.dim,) and len(in_range) == model.dim
        if joins_columns and not columns_are_valid:
            raise ValueError(f"its columns are not {model.dim} different numbers from 1 to {dimension}")
        return cls(model, columns, dimension, saved.get("loglik"))

    def to_json(self) -> dict[str, Any]:
        """Return pyvinecopulib's own JSON, plus the log-likelihood, the dimension and the columns, counted from 1."""
        extra = {"loglik": self.loglik, "dimension": self.dimension, "columns": (self.columns + 1).tolist()}
        return {**json.loads(self.model.to_json()), **extra}

    @property
    def width(self) -> int:
        return self.dimension

    def uniforms(self, normals: Floats) -> Floats:
        """Map standard normals z to draws from the vine, by the inverse Rosenblatt transform of Φ(z).

        pyvinecopulib's own sampler is not used, since it cannot draw in chunks.
        """
        return self.inverse_rosenblatt(ndtr(normals))

    def rosenblatt(self, u: Floats) -> Floats:
        """Map (n, d) draws from the vine to independent uniforms. Each row is mapped on its own."""
        return self._transform_columns(self.model.rosenblatt, u)

    def inverse_rosenblatt(self, w: Floats) -> Floats:
        """Map (n, d) independent uniforms to draws from the vine. Each row is mapped on its own."""
        return self._transform_columns(self.model.inverse_rosenblatt, w)

    def log_density(self, u: Floats) -> Floats:
        _check_uniform(u)
        if not len(self.columns):
            return np.zeros(len(u))
        return np.asarray(self.model.logpdf(np.asfortranarray(u[:, self.columns])))

    def _transform_columns(self, transform: Any, values: Floats) -> Floats:
        """Return a copy of the values, with one of the model's transforms applied to the vine's columns."""
        _check_uniform(values)
        result = np.array(values, dtype=np.float64, order="C")
        if len(self.columns) and len(values):
            mapped = transform(np.asfortranarray(result[:, self.columns]))
            result[:, self.columns] = mapped.clip(_CLIP, 1 - _CLIP, out=mapped)
        return result


def _check_complete(saved: Mapping[str, Any]) -> None:
    """Raise ValueError if a saved vine lacks a tree or a parameter.

    pyvinecopulib would take a missing tree for independence, and crash on missing parameters.
    """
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


def columns_to_join(u: Floats, discrete: Bools | None = None) -> Ints:
    """Return the indices of the columns that a vine should model.

    That leaves out constant columns, those with the same or the reversed ranks of an earlier one, and those in the
    mask `discrete`. Without a mask, a column is discrete if two rows tie in it more than one time in FEWEST_VALUES.
    """
    columns = []
    seen_ranks = set()
    for column, values in enumerate(u.T):
        _, ranks, counts = np.unique(values, return_inverse=True, return_counts=True)
        # Two rows tie as often as they would among this many equally likely values (the inverse Simpson index).
        effective_values = len(u) ** 2 / (counts @ counts)
        is_discrete = effective_values < FEWEST_VALUES if discrete is None else discrete[column]
        is_constant = len(counts) == 1
        is_copy = ranks.tobytes() in seen_ranks
        if is_constant or is_copy or is_discrete:
            continue
        seen_ranks |= {ranks.tobytes(), (ranks.max() - ranks).tobytes()}
        columns.append(column)
    return np.array(columns, dtype=np.int64)
