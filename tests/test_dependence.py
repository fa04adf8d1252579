import json
import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest
import pyvinecopulib as pv
from pydantic import TypeAdapter, ValidationError
from pydantic_core import PydanticCustomError
from scipy import stats

from cbandit.copulas.correlation import block_correlation
from cbandit.copulas.elliptical import BlockSpec
from cbandit.copulas.margins import MarginSpec, apply_margins
from cbandit.copulas.vine import Vine
from cbandit.copulas.vine_settings import VineFitSpec
from cbandit.core.cache import Cache
from cbandit.problems.simulator.environment import DependenceSpec

SPECS = TypeAdapter(DependenceSpec)
MATRIX = [[1, 0.7, -0.3], [0.7, 1, 0], [-0.3, 0, 1]]


def build(config, d):
    spec = SPECS.validate_python(config)
    spec.check(d)
    return spec.build(d, Cache(0))


def draw(config, d, n=6000):
    dependence = build(config, d)
    return dependence.uniforms(np.random.default_rng(0).standard_normal((n, dependence.width)))


def tau(u, i, j):
    return stats.kendalltau(u[:, i], u[:, j]).statistic


def refusal(config, d):
    """The key and the reason."""
    with pytest.raises((ValidationError, PydanticCustomError)) as caught:
        build(config, d)
    error = caught.value
    context = error.errors()[0]["ctx"] if isinstance(error, ValidationError) else error.context
    return f"{context.get('key')}: {context.get('reason', context.get('error'))}"


def vine(*edges):
    return {"kind": "vine", "edges": [{"tau": 0.3, **edge} for edge in edges]}


EVERY_KIND = [
    "independent",
    "block",
    "student",
    "vine",
    {"kind": "gaussian", "matrix": MATRIX},
    {"kind": "student", "matrix": MATRIX, "df": 1},
    {"kind": "vine", "family": "joe", "block_size": 2, "tau_between": -0.2},
    vine({"pair": [3, 1], "family": "student", "df": 3}),
]


@pytest.mark.parametrize("config", EVERY_KIND, ids=str)
def test_draws_are_uniform_and_do_not_depend_on_chunks(config):
    u = draw(config, 3)
    assert all(stats.kstest(column, "uniform").pvalue > 1e-3 for column in u.T)
    np.testing.assert_allclose(draw(config, 3, n=5), u[:5], atol=1e-12)


@pytest.mark.parametrize("config", EVERY_KIND, ids=str)
def test_a_resolved_spec_reads_back(config):
    spec = SPECS.validate_python(config)
    assert SPECS.validate_python(spec.plain()) == spec


@pytest.mark.parametrize("kind", ["gaussian", "student"])
def test_elliptical_tau_is_the_arcsine_of_rho(kind):
    u = draw({"kind": kind, "matrix": MATRIX}, 3)
    for i, j in combinations(range(3), 2):
        assert tau(u, i, j) == pytest.approx(2 / np.pi * np.arcsin(MATRIX[i][j]), abs=0.025)


def test_the_last_block_may_be_short():
    correlation = np.corrcoef(stats.norm.ppf(draw("block", 7)).T)
    np.testing.assert_allclose(correlation[[0, 5, 4], [4, 6, 5]], [0.6, 0.6, 0.2], atol=0.04)


@pytest.mark.parametrize("structure", "CDR")
@pytest.mark.parametrize("family", ["gaussian", "student", "clayton", "gumbel", "frank", "joe"])
def test_short_form_gives_every_pair_its_tau(structure, family):
    config = {"kind": "vine", "structure": structure, "family": family, "block_size": 3}
    u = draw({**config, "tau_within": 0.5, "tau_between": 0.2}, 6, n=4000)
    for i, j in combinations(range(6), 2):
        assert tau(u, i, j) == pytest.approx(0.5 if i // 3 == j // 3 else 0.2, abs=0.06)


@pytest.mark.parametrize(("structure", "degrees"), [("c", [5, 1, 1]), ("d", [2, 2, 2]), ("r", [3, 3, 1])])
def test_short_form_structures(structure, degrees):
    model = build({"kind": "vine", "structure": structure, "block_size": 3, "truncation": 2}, 6).model
    counts = np.bincount(np.ravel([edge["conditioned"] for edge in model.get_trees()[0]]))
    assert (sorted(counts, reverse=True)[:3], model.trunc_lvl) == (degrees, 2)


STUDENT_TAIL = 2 * stats.t.cdf(-np.sqrt(3 * (1 - 0.6) / (1 + 0.6)), 3)


@pytest.mark.parametrize(
    ("config", "lower", "upper"),
    [
        ({"kind": "student", "df": 2, "rho_within": 0.6}, STUDENT_TAIL, STUDENT_TAIL),
        ({"kind": "vine", "family": "clayton", "tau_within": 0.5}, 2**-0.5, 0),
        ({"kind": "vine", "family": "clayton", "tau_within": 0.5, "rotation": 180}, 0, 2**-0.5),
        ({"kind": "vine", "family": "joe", "tau_within": 2 - np.pi**2 / 6}, 0, 2 - 2**0.5),
        ({"kind": "vine", "family": "frank", "tau_within": 0.5}, 0, 0),
    ],
)
def test_tail_dependence_matches_theory(config, lower, upper):
    u, q = draw(config, 2, n=150_000), 0.005
    assert np.mean(u[u[:, 0] < q, 1] < q) == pytest.approx(lower, abs=0.07)
    assert np.mean(u[u[:, 0] > 1 - q, 1] > 1 - q) == pytest.approx(upper, abs=0.07)


@pytest.mark.parametrize("pair", [[1, 3], [3, 1]])
def test_a_rotation_of_90_mirrors_the_first_of_the_pair(pair):
    u = draw(vine({"pair": pair, "family": "clayton", "rotation": 90, "tau": -0.5}), 4, n=20_000)
    first, second = u[:, pair[0] - 1], u[:, pair[1] - 1]
    assert np.mean(second[first > 0.98] < 0.02) > 0.6
    assert np.mean(second[first < 0.02] > 0.98) < 0.15
    assert max(abs(tau(u, 0, 1)), abs(tau(u, 2, 3)), abs(tau(u, 1, 3))) < 0.02


@pytest.mark.parametrize("seed", range(20))
def test_any_regular_vine_can_be_written_edge_by_edge(seed):
    rng = np.random.default_rng(seed)
    structure = pv.RVineStructure.sample(6, seeds=[seed])
    copulas = [
        [pv.Bicop.from_family(pv.families.tawn, 90, rng.uniform([0, 0, 1], [1, 1, 2])[:, None]) for _ in tree]
        for tree in structure.get_trees()
    ]
    model = pv.Vinecop.from_structure(structure, pair_copulas=copulas)
    edges = [
        {"pair": [a, b], "given": given, "family": "tawn", "rotation": 90}
        | {"parameters": copula.parameters.ravel().tolist()}
        for tree, row in zip(structure.get_trees(), copulas, strict=True)
        for (a, b, given), copula in zip(tree, row, strict=True)
    ]
    u = rng.random((20, 6))
    built = build({"kind": "vine", "edges": list(rng.permutation(edges))}, 6)
    np.testing.assert_allclose(built.model.pdf(u), model.pdf(u), rtol=1e-8)

    # Any part of it is completed with independence, whatever d.
    part = build({"kind": "vine", "edges": edges[: rng.integers(1, 15)]}, 9)
    assert part.model.dim == 9


def test_saved_vines(tmp_path):
    fitted = Vine.fit(draw("block", 3, n=200), VineFitSpec().settings())
    normals = np.random.default_rng(0).standard_normal((9, 3))
    file = tmp_path / "vine.json"
    config = {"kind": "vine", "file": file}
    for text in (json.dumps({"fitted": {"vine": fitted.to_json()}}), fitted.model.to_json()):
        file.write_text(text)
        expected = fitted.inverse_rosenblatt(stats.norm.cdf(normals))
        np.testing.assert_allclose(build(config, 3).uniforms(normals), expected)
    assert refusal(config, 4) == "file: this vine has 3 features, and d is 4."

    spec, cache = SPECS.validate_python(config), Cache(0)
    spec.preload(cache)
    broken = [{"columns": [1, 1, 2]}, {"structure": 3}, {"pair copulas": {}}, {"dimension": "many"}]
    pairs = fitted.to_json()["pair copulas"]
    pairs["tree0"]["pc0"]["par"]["data"] = []
    broken.append({"pair copulas": pairs})
    for text in ("{", "[]", *(json.dumps(fitted.to_json() | change) for change in broken)):
        file.write_text(text)
        assert refusal(config, 3).startswith("file: cannot read a vine")
    assert spec.build(3, cache).width == 3  # workers do not go back to the file


def test_block_check_agrees_with_eigenvalues():
    rng = np.random.default_rng(0)
    for _ in range(1500):
        (d, size), (within, between) = rng.integers(1, [13, 7]).tolist(), rng.uniform(-1, 1, 2) ** 3
        try:
            BlockSpec(block_size=size, rho_within=within, rho_between=between).check(d)
            accepted = True
        except PydanticCustomError:
            accepted = False
        assert accepted == (np.linalg.eigvalsh(block_correlation(d, size, within, between))[0] > 0)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"kind": "block", "block_size": 1, "rho_between": -0.6}, "strictly between -0.5 and 1"),
        ({"kind": "student", "rho_within": -0.6}, "rho_within: this gives no valid correlation matrix"),
        ({"kind": "student", "matrix": MATRIX, "rho_within": 0.1}, "rho_within: `matrix` gives"),
        ({"kind": "gaussian", "matrix": [[1, 0], [0, 1]]}, "2 rows, and d is 3"),
        ({"kind": "gaussian", "matrix": [[1, 0, 0], [0, 1], [0, 0, 1]]}, "matrix.1: row 2 has 2 entries"),
        ({"kind": "gaussian", "matrix": [[1, 0, 0], [0, 2, 0], [0, 0, 1]]}, "matrix.1.1"),
        ({"kind": "gaussian", "matrix": [[1, 0.5, 0], [0, 1, 0], [0, 0, 1]]}, "must equal row 1, column 2"),
        (
            {"kind": "gaussian", "matrix": [[1, 0.9, 0.9], [0.9, 1, 0], [0.9, 0, 1]]},
            "row 3, column 2 must be strictly between 0.62 and 1",
        ),
        ({"kind": "vine", "block_size": 2, "tau_within": 0, "tau_between": 0.6}, "between -0.5 and 0.5"),
        ({"kind": "vine", "tau_within": -0.5}, "above -0.3333"),
        ({"kind": "vine", "family": "frank", "tau_within": 0.95}, "tau_within: the frank family reaches"),
        ({"kind": "vine", "family": "bb1"}, "tau does not fix"),
        ({"kind": "vine", "family": "gumble"}, "Did you mean 'gumbel'"),
        ({"kind": "vine", "df": 3}, "df goes with the student family"),
        (vine({"pair": [1, 2]}) | {"tau_within": 0.2}, "tau_within: `edges` gives the whole vine"),
        (vine({"pair": [1, 4]}), "edges.0: the edge 1,4 names feature 4"),
        (vine({"pair": [1, 2], "given": 2}), "1,2 | 2, a feature appears twice"),
        (vine({"pair": [1, 2]}, {"pair": [2, 1]}), "edges.1: the edge 2,1 is there twice"),
        (vine({"pair": [1, 2]}, {"pair": [2, 3]}, {"pair": [1, 3]}), "edges.2: the edge 1,3 closes a cycle"),
        (vine({"pair": [1, 2]}, {"pair": [1, 3], "given": 2}), "needs an edge on the features 2,3 in tree 1"),
        (vine({"pair": [1, 2], "family": "clayton", "tau": -0.3}), "only at rotation 90 or 270"),
        (vine({"pair": [1, 2], "family": "frank", "rotation": 90}), "1,2, the frank family has no rotations"),
        (vine({"pair": [1, 2], "family": "joe", "tau": None, "parameters": 0.5}), "[1 to 30], or a tau"),
        (vine({"pair": [1, 2], "parameters": 0.5}), "either tau or parameters"),
    ],
)
def test_impossible_dependence_is_refused(config, message):
    assert message in refusal(config, 3)


def test_margins_are_scipys_and_finite():
    given = ["norm", {"kind": "gamma", "params": {"a": 2}}, {"kind": "poisson", "params": {"mu": 3}}]
    given += [{"kind": "uniform", "params": {"loc": -1, "scale": 2}}, "cauchy"]
    specs = tuple(map(MarginSpec.model_validate, given))
    u = np.random.default_rng(0).random((50, 5))
    expected = np.array([getattr(stats, s.kind).ppf(u[:, j], **s.params) for j, s in enumerate(specs)]).T
    np.testing.assert_allclose(apply_margins(specs, u), expected)
    np.testing.assert_allclose(apply_margins(specs[1:2], u), stats.gamma.ppf(u, 2))
    corners = apply_margins(specs, np.array([[0.0] * 5, [1.0] * 5]))
    assert np.isfinite(corners).all()
    assert corners[0, 2] == 0  # scipy's ppf(0) is below the support


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("normal", "Did you mean 'norm'"),
        ("multivariate_normal", "of one variable"),
        ("gamma", "needs a value for a"),
        ({"kind": "gamma", "params": {"a": -1}}, "not defined"),
        ({"kind": "norm", "params": {"sd": 2}}, "Allowed: loc, scale"),
        ({"kind": "norm", "params": {"scale": 0}}, "above 0"),
        ({"kind": "pareto", "params": {"b": 0.01}}, "reaches beyond"),
    ],
)
def test_bad_margins_are_refused(given, message):
    with pytest.raises(ValidationError, match=message):
        MarginSpec.model_validate(given)


def test_slow_libraries_load_only_when_needed():
    script = """
import sys
from cbandit.experiment.configs.config import Config
from cbandit.core.streams import Streams
for dependence in ("vine", {"kind": "vine", "edges": [{"pair": [1, 2], "tau": 0.5}]}, "student", "block"):
    config = Config.model_validate({"environment": {"dependence": dependence, "margins": "norm"}})
next(config.environment.open(None, Streams(1, 1)).chunks)
assert not {"scipy.stats", "pyvinecopulib", "pandas", "sklearn", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
