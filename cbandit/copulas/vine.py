"""Vine copulas. This is the only importer of pyvinecopulib, and it keeps that library's traps inside."""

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
FEWEST_VALUES = 10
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
    """pyvinecopulib takes a second to load, so only those who use a vine wait for it."""
    require_vines("a vine")
    import pyvinecopulib

    return pyvinecopulib


def fit_controls(settings: VineSettings, d: int) -> Any:
    pv = _library()
    return pv.FitControlsVinecop(
        family_set=[getattr(pv.families, name) for name in settings.families],
        parametric_method=settings.method,
        selection_criterion=settings.criterion,
        trunc_lvl=min(settings.truncation or d, d),
        # Preselection saves time, but can empty a short list. It never drops the Gaussian.
        preselect_families="gaussian" in settings.families and len(settings.families) >= 5,
    )


@dataclass(frozen=True)
class PairCopula:
    """A family with its parameters. If `tau` is given it fixes the first, and `parameters` are the rest."""

    family: str
    rotation: int = 0
    parameters: tuple[float, ...] = ()
    tau: float | None = None

    def bicop(self) -> Any:
        pv = _library()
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

    model: Any  # a pyvinecopulib.Vinecop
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
        columns = columns_to_join(u, discrete)
        if len(columns) < 2:
            return cls.independent(u.shape[1])
        model = _library().Vinecop.from_data(
            np.asfortranarray(u[:, columns]), fit_controls(settings, len(columns))
        )
        return cls(model, columns, u.shape[1], model.loglik())

    @classmethod
    def independent(cls, d: int) -> Self:
        return cls(_library().Vinecop.from_dimension(1), np.arange(0), d, 0.0)

    @classmethod
    def from_trees(cls, d: int, trees: Sequence[Mapping[Edge, PairCopula]]) -> Self:
        """The vine whose first trees are these, each in full. Later trees are independent."""
        edges = [[(a, b, sorted(given)) for a, b, given in tree] for tree in trees]
        structure = _library().RVineStructure.from_trees(d, edges)

        def oriented(tree: Mapping[Edge, PairCopula], a: int, b: int, given: frozenset[int]) -> Any:
            # The structure may hold a pair the other way round, which matters to asymmetric copulas.
            if Edge(a, b, given) in tree:
                return tree[Edge(a, b, given)].bicop()
            return tree[Edge(b, a, given)].bicop().flip()

        copulas = [
            [oriented(tree, a, b, frozenset(given)) for a, b, given in placed]
            for tree, placed in zip(trees, structure.get_trees(), strict=True)
        ]
        return cls(_library().Vinecop.from_structure(structure, pair_copulas=copulas), np.arange(d), d)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        """Read what `to_json` or pyvinecopulib wrote. Anything else raises ValueError."""
        try:
            _check_complete(saved)
            model = _library().Vinecop.from_json(json.dumps(saved))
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

    @property
    def width(self) -> int:
        return self.dimension

    def uniforms(self, normals: Floats) -> Floats:
        """The inverse Rosenblatt transform of Φ(z). pyvinecopulib's own sampler cannot draw in chunks."""
        return self.inverse_rosenblatt(ndtr(normals))

    def rosenblatt(self, u: Floats) -> Floats:
        """(n, d) draws from the vine to independent uniforms, row by row."""
        return self._map(self.model.rosenblatt, u)

    def inverse_rosenblatt(self, w: Floats) -> Floats:
        """(n, d) independent uniforms to draws from the vine, row by row."""
        return self._map(self.model.inverse_rosenblatt, w)

    def log_density(self, u: Floats) -> Floats:
        _check_uniform(u)
        if not len(self.columns):
            return np.zeros(len(u))
        return np.asarray(self.model.logpdf(np.asfortranarray(u[:, self.columns])))

    def _map(self, transform: Any, values: Floats) -> Floats:
        _check_uniform(values)
        result = np.array(values, dtype=np.float64, order="C")
        if len(self.columns) and len(values):
            mapped = transform(np.asfortranarray(result[:, self.columns]))
            result[:, self.columns] = mapped.clip(_CLIP, 1 - _CLIP, out=mapped)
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


def columns_to_join(u: Floats, discrete: Bools | None = None) -> Ints:
    """All but the discrete ones, constant ones, and those with the same or reversed ranks as an earlier one."""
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
