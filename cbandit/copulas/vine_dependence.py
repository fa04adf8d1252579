"""Defines the settings of a vine that the simulator draws contexts from.

A vine is given in one of three forms: the short form, which is one family and Kendall's tau within and between
blocks of features; a list of edges; or a saved file.
"""

import json
from collections.abc import Iterator
from math import asin, pi, sin
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from cbandit.copulas import vine_trees
from cbandit.copulas.correlation import block_correlation, lowest_within, partial_correlation, range_between
from cbandit.copulas.vine import PairCopula, Vine, require_vines
from cbandit.copulas.vine_settings import BY_TAU, FAMILIES
from cbandit.copulas.vine_trees import Edge
from cbandit.core.cache import Cache
from cbandit.core.errors import InputError, suggest
from cbandit.core.settings import DataFile, OneOrMore, Spec, refuse

Tau = Annotated[float, Field(gt=-1, lt=1)]
Feature = Annotated[int, Field(ge=1)]
MOST_EDGES = 20_000


class PairSpec(Spec):
    """The settings of a pair copula, which a single edge and the short form both have."""

    family: str = "gaussian"
    """The pair copula's family, by pyvinecopulib's name."""
    rotation: Literal[0, 90, 180, 270] = 0
    """The pair copula's rotation in degrees: 90 mirrors the first feature of a pair, 270 the second, and 180 both."""
    df: Annotated[float, Field(ge=2, le=50)] = 4.0
    """Degrees of freedom, for the `student` family."""

    @field_validator("family")
    @classmethod
    def _check_family(cls, name: str) -> str:
        if name not in FAMILIES:
            raise ValueError(f"unknown family. {suggest(name, FAMILIES)}")
        return name

    def unused_keys(self) -> dict[str, str]:
        return {} if self.family == "student" else {"df": "df goes with the student family."}

    def _check_pair(self, where: str, taus: dict[str, float]) -> None:
        """Refuse a rotation or a tau that the family cannot have. `taus` is by key, and `where` starts the reason."""
        family = FAMILIES[self.family]
        if self.rotation and not family.rotates:
            raise refuse("rotation", f"{where}the {self.family} family has no rotations. Use a negative tau.")
        for key, tau in taus.items():
            if family.largest_tau is None:
                reason = f"tau does not fix the parameters of {self.family}. Give an edge `parameters`"
                raise refuse("family", f"{where}{reason}, or use one of {', '.join(BY_TAU)}.")
            if abs(tau) > family.largest_tau:
                raise refuse(
                    key, f"{where}the {self.family} family reaches |tau| = {family.largest_tau} at most."
                )

    def _copula_with_tau(self, tau: float, rotation: int) -> PairCopula:
        if abs(tau) < 1e-9:
            return PairCopula("indep")
        return PairCopula(self.family, rotation, (self.df,) if self.family == "student" else (), tau)


class EdgeSpec(PairSpec):
    """One edge of a vine: two features, the features that they are conditional on, and their pair copula."""

    pair: tuple[Feature, Feature]
    """The two features that the edge joins. Features count from 1."""
    given: OneOrMore[Feature] = ()
    """The features that the pair is conditional on."""
    tau: Tau | None = None
    """The pair's Kendall's tau. Give either this or `parameters`."""
    parameters: OneOrMore[float] = ()
    """The family's parameters. Give either these or `tau`."""

    @property
    def edge(self) -> Edge:
        return Edge(*self.pair, frozenset(self.given))

    def unused_keys(self) -> dict[str, str]:
        if self.parameters:
            return {"df": "df goes with a tau. Student's `parameters` are its correlation and df."}
        return super().unused_keys()

    @model_validator(mode="after")
    def _check(self) -> Self:
        where = f"in the edge {self.edge}, "
        family = FAMILIES[self.family]
        if len({*self.pair, *self.given}) < 2 + len(self.given):
            raise refuse("pair", f"{where}a feature appears twice.")
        self._check_pair(where, {} if self.tau is None else {"tau": self.tau})
        if self.tau is not None:
            if self.parameters:
                raise refuse("tau", f"{where}give either tau or parameters, not both.")
            sign_suits_rotation = (self.tau < 0) == (self.rotation in (90, 270))
            if family.rotates and self.tau and not sign_suits_rotation:
                rotations = "90 or 270" if self.tau < 0 else "0 or 180"
                raise refuse(
                    "tau", f"{where}{self.family} has a tau of this sign only at rotation {rotations}."
                )
        elif len(self.parameters) != len(family.bounds) or not all(
            low <= value <= high for value, (low, high) in zip(self.parameters, family.bounds, strict=True)
        ):
            ranges = ", ".join(f"{low:g} to {high:g}" for low, high in family.bounds)
            or_tau = ", or a tau" if family.largest_tau else ""
            raise refuse("parameters", f"{where}{self.family} takes the parameters [{ranges}]{or_tau}.")
        return self

    def copula(self) -> PairCopula:
        if self.tau is None:
            return PairCopula(self.family, self.rotation, self.parameters)
        return self._copula_with_tau(self.tau, self.rotation)


class VineSpec(PairSpec):
    kind: Literal["vine"] = "vine"
    """A regular vine copula, given by `tau_within` and `tau_between`, by its `edges`, or by a `file`."""
    structure: Literal["c", "d", "r"] = "r"
    """The first tree: a star (c), a path (d), or a star in each block with their centres joined (r)."""
    block_size: Annotated[int, Field(ge=1)] = 5
    """How many consecutive features make a block."""
    tau_within: Tau = 0.4
    """Kendall's tau between two features in the same block."""
    tau_between: Tau = 0.1
    """Kendall's tau between two features in different blocks."""
    truncation: Annotated[int, Field(ge=1)] | None = None
    """How many trees to keep. Later ones are independent. By default, all are kept."""
    edges: Annotated[tuple[EdgeSpec, ...], Field(min_length=1)] | None = None
    """The whole vine, edge by edge. Edges that are left out are independent."""
    file: DataFile | None = None
    """A JSON file with one vine, as a run or pyvinecopulib saves it."""

    @field_validator("structure", mode="before")
    @classmethod
    def _lower_case(cls, given: Any) -> Any:
        return given.lower() if isinstance(given, str) else given

    def unused_keys(self) -> dict[str, str]:
        if self.file or self.edges:
            form = "file" if self.file else "edges"
            others = [key for key in type(self).model_fields if key not in ("kind", form)]
            return dict.fromkeys(others, f"`{form}` gives the whole vine. Remove this key.")
        return super().unused_keys()

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_pair("", {"tau_within": self.tau_within, "tau_between": self.tau_between})
        if self.rotation in (90, 270):
            raise refuse(
                "rotation", "the short form takes 0 or 180, and turns edges with a negative tau itself."
            )
        return self

    def check(self, d: int) -> None:
        """Refuse settings that do not give a valid vine on d features."""
        if self.edges:
            vine_trees.check_edges([spec.edge for spec in self.edges], d)
        elif self.file:
            try:
                saved = _read_vine(self.file)
            except InputError as error:
                raise refuse("file", str(error)) from error
            if saved.dimension != d:
                raise refuse("file", f"this vine has {saved.dimension} features, and d is {d}.")
        else:
            self._check_short_form(d)

    def _check_short_form(self, d: int) -> None:
        depth = self._depth(d)
        blocks = f"{d} features in blocks of {self.block_size}"
        n_edges = depth * (2 * d - depth - 1) // 2
        if n_edges > MOST_EDGES:
            reason = f"this vine has {n_edges:,} edges, and the limit is {MOST_EDGES:,}"
            raise refuse("truncation", f"{reason}. Keep fewer trees, or lower d.")
        lowest = lowest_within(d, self.block_size)
        if _tau_to_rho(self.tau_within) <= lowest:
            raise refuse("tau_within", f"with {blocks}, it must be above {_rho_to_tau(lowest):.4g}.")
        low, high = range_between(d, self.block_size, _tau_to_rho(self.tau_within))
        if not low < _tau_to_rho(self.tau_between) < high:
            allowed = f"strictly between {_rho_to_tau(low):.4g} and {_rho_to_tau(high):.4g}"
            raise refuse(
                "tau_between", f"with {blocks} and tau_within {self.tau_within}, it must be {allowed}."
            )

    def _depth(self, d: int) -> int:
        """Return the number of trees that the short form keeps."""
        return min(self.truncation or d, d - 1)

    def preload(self, cache: Cache) -> None:
        """Check that pyvinecopulib is installed, and read any saved vine into the cache."""
        require_vines("environment.dependence = vine: a vine")
        if self.file:
            self._load_saved(self.file, cache)

    def _load_saved(self, file: Path, cache: Cache) -> Vine:
        return cache.once(["saved vine", file], lambda: _read_vine(file))

    def build(self, d: int, cache: Cache) -> Vine:
        if self.file:
            return self._load_saved(self.file, cache)
        return cache.once(["vine", d, self.model_dump()], lambda: self._assemble(d))

    def _assemble(self, d: int) -> Vine:
        """Build the vine from its edges or from the short form. Edges that were not given are independent."""
        if self.edges:
            copulas = {spec.edge: spec.copula() for spec in self.edges}
            trees = vine_trees.complete(list(copulas), d, 1 + max(len(edge.given) for edge in self.edges))
        else:
            first = vine_trees.first_tree(self.structure, d, self.block_size)
            trees = vine_trees.complete(first, d, self._depth(d))
            copulas = self._short_form_copulas([edge for tree in trees for edge in tree], d)
        return Vine.from_trees(
            d, [{edge: copulas.get(edge, PairCopula("indep")) for edge in tree} for tree in trees]
        )

    def _short_form_copulas(self, edges: list[Edge], d: int) -> dict[Edge, PairCopula]:
        """Give each edge the conditional tau that it has in the Gaussian copula with `tau_within` and `tau_between`.

        A family that rotates has only positive taus, so its copula is turned by 90 degrees for a negative one.
        """
        R = block_correlation(d, self.block_size, _tau_to_rho(self.tau_within), _tau_to_rho(self.tau_between))
        copulas = {}
        for a, b, given in edges:
            tau = _rho_to_tau(
                partial_correlation(R, a - 1, b - 1, [variable - 1 for variable in sorted(given)])
            )
            turn = 90 if tau < 0 and FAMILIES[self.family].rotates else 0
            copulas[Edge(a, b, given)] = self._copula_with_tau(tau, self.rotation + turn)
        return copulas


def _tau_to_rho(tau: float) -> float:
    """Return the correlation of the Gaussian copula that has this Kendall's tau."""
    return sin(pi / 2 * tau)


def _rho_to_tau(rho: float) -> float:
    return 2 / pi * asin(rho)


def _vines_in(content: object) -> Iterator[dict[str, Any]]:
    """Yield each saved vine at any depth of parsed JSON."""
    if isinstance(content, dict) and "pair copulas" in content:
        yield content
    elif isinstance(content, dict | list):
        for item in content.values() if isinstance(content, dict) else content:
            yield from _vines_in(item)


def _read_vine(file: Path) -> Vine:
    """Read the one vine in a JSON file, which may be a job's record. Identical copies count as one."""
    try:
        found = list(_vines_in(json.loads(file.read_bytes())))
        if not found or any(other != found[0] for other in found):
            raise ValueError(f"it holds {len(found)} vines")
        return Vine.from_json(found[0])
    except (OSError, ValueError, RecursionError) as error:
        remedy = "Name a JSON file with one vine, as a run or pyvinecopulib saves it."
        raise InputError(f"cannot read a vine from {file}: {str(error).rstrip('.')}. {remedy}") from error
