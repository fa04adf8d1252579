import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import pyvinecopulib as pv
from pydantic import ValidationError
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata

from cbandit.copulas.correlation import block_correlation
from cbandit.copulas.vine import Vine
from cbandit.copulas.vine_dependence import VineSpec
from cbandit.copulas.vine_settings import FAMILIES, FAMILY_SETS, VineFitSpec
from cbandit.core.cache import Cache
from cbandit.core.errors import InputError

QUICK = VineFitSpec().settings()


def gaussian_sample(n, d, seed=0):
    L = np.linalg.cholesky(block_correlation(d, 2, 0.7, 0.3))
    return ndtr(np.random.default_rng(seed).standard_normal((n, d)) @ L.T)


def families(vine):
    return {family.name for tree in vine.model.families for family in tree}


def test_transform_matches_r():
    reference = np.loadtxt(Path(__file__).parent / "reference/rvinepit.csv", delimiter=",", skiprows=1)
    u, w, density = reference[:, :4], reference[:, 4:8], reference[:, 8]
    edges = [
        {"pair": [4, 3], "family": "student", "parameters": [0.5, 4]},
        {"pair": [3, 2], "family": "gumbel", "parameters": 1.8},
        {"pair": [2, 1], "family": "clayton", "parameters": 2},
        {"pair": [4, 2], "given": 3, "family": "clayton", "parameters": 0.7, "rotation": 270},
        {"pair": [3, 1], "given": 2, "family": "frank", "parameters": 3},
        {"pair": [4, 1], "given": [2, 3], "parameters": 0.25},
    ]
    vine = VineSpec(edges=edges).build(4, Cache(0))
    np.testing.assert_allclose(vine.rosenblatt(u), w, atol=1e-10)
    np.testing.assert_allclose(vine.inverse_rosenblatt(w), u, atol=1e-7)
    np.testing.assert_allclose(vine.model.pdf(u), density, rtol=1e-9)

    # The same copula, with every pair written the other way round.
    edges[3]["rotation"] = 90
    mirrored = VineSpec(edges=[{**edge, "pair": edge["pair"][::-1]} for edge in edges]).build(4, Cache(0))
    np.testing.assert_allclose(mirrored.model.pdf(u), density, rtol=1e-9)


def test_gaussian_vine_is_cholesky_whitening():
    vine = VineSpec(block_size=3, tau_within=0.5, tau_between=0.2).build(7, Cache(0))
    order = np.array(vine.model.order[::-1]) - 1
    R = block_correlation(7, 3, np.sin(np.pi / 4), np.sin(np.pi / 10))[np.ix_(order, order)]
    u = np.random.default_rng(0).uniform(0.2, 0.8, (50, 7))
    whitened = np.linalg.solve(np.linalg.cholesky(R), ndtri(u[:, order]).T).T
    np.testing.assert_allclose(vine.rosenblatt(u)[:, order], ndtr(whitened), atol=1e-9)


def test_fit_removes_dependence_and_is_frozen():
    u = gaussian_sample(1000, 5)
    vine = Vine.fit(u, QUICK)
    w = vine.rosenblatt(u)
    assert np.abs(np.corrcoef(w.T) - np.eye(5)).max() < 0.07
    assert vine.loglik == pytest.approx(np.log(vine.model.pdf(u)).sum())
    assert "tll" not in families(vine)
    assert w.flags.c_contiguous
    np.testing.assert_allclose(vine.rosenblatt(u[7:8]), w[7:8], atol=1e-14)
    np.testing.assert_allclose(vine.inverse_rosenblatt(w), u, atol=1e-6)


def test_settings_reach_the_fit():
    vine = Vine.fit(gaussian_sample(200, 5), VineFitSpec(families=["joe"], truncation=2).settings())
    assert (families(vine), vine.model.trunc_lvl) == ({"joe"}, 2)


def test_a_short_list_of_families_is_not_preselected_away():
    clayton = pv.Bicop.from_family(pv.families.clayton, 0, np.array([[3.0]])).sample(1000, seeds=[1])
    assert families(Vine.fit(clayton, VineFitSpec(families="frank").settings())) == {"frank"}


def test_ties_invent_no_dependence():
    rng = np.random.default_rng(0)
    mostly_zero = rng.random((300, 2)) * (rng.random((300, 2)) < 0.3)
    u = rankdata(np.c_[rng.integers(2, size=(300, 2)), mostly_zero], axis=0) / 301
    vine = Vine.fit(u, QUICK)
    assert vine.loglik == 0
    np.testing.assert_array_equal(vine.rosenblatt(u), u)
    assert Vine.fit(u, QUICK, discrete=np.array([True, False, False, False])).columns.tolist() == [1, 2, 3]


def test_constant_and_copied_columns_pass_around_the_vine():
    u = gaussian_sample(200, 2)
    padded = np.c_[np.full((200, 2), 0.5), u, u[:, 0], 1 - u[:, 1] ** 2]
    w = Vine.fit(padded, QUICK, discrete=np.zeros(6, dtype=bool)).rosenblatt(padded)
    np.testing.assert_array_equal(w[:, [0, 1, 4, 5]], padded[:, [0, 1, 4, 5]])
    np.testing.assert_array_equal(w[:, 2:4], Vine.fit(u, QUICK).rosenblatt(u))


def test_too_few_rows_are_refused():
    with pytest.raises(InputError, match="at least 30 rows"):
        Vine.fit(gaussian_sample(29, 3), QUICK)


@pytest.mark.parametrize("bad", [np.nan, 1.5, -0.1])
def test_values_that_are_not_uniform_are_refused(bad):
    u = gaussian_sample(50, 3)
    vine = Vine.fit(u, QUICK)
    u[3, 1] = bad
    for call in (lambda u: Vine.fit(u, QUICK), vine.rosenblatt, vine.inverse_rosenblatt):
        with pytest.raises(ValueError, match="none missing"):
            call(u)


def test_the_corners_stay_finite():
    vine = Vine.fit(gaussian_sample(100, 3), QUICK)
    corners = np.array([[0.0, 1.0, 0.0], [1.0, 1.0, 1.0]])
    assert np.isfinite(ndtri([vine.rosenblatt(corners), vine.inverse_rosenblatt(corners)])).all()


@pytest.mark.parametrize(("names", "d"), [("one_parameter", 4), ("nonparametric", 3), ("one_parameter", 1)])
def test_json_and_pickle_keep_the_transform(names, d):
    u = np.c_[np.full(100, 0.5), gaussian_sample(100, d)]
    vine = Vine.fit(u, VineFitSpec(families=names).settings())
    saved = json.loads(json.dumps(vine.to_json(), allow_nan=False))
    assert ("tll" in families(vine)) == (names == "nonparametric")
    for copy in (Vine.from_json(saved), pickle.loads(pickle.dumps(vine))):
        assert copy.loglik == vine.loglik
        np.testing.assert_array_equal(copy.rosenblatt(u), vine.rosenblatt(u))


def test_family_limits_are_the_librarys():
    assert {family.name for family in pv.families.all} == set(FAMILY_SETS["all"])
    assert {family.name for family in pv.families.itau} == set(FAMILY_SETS["itau"])
    for name, family in FAMILIES.items():
        bicop = pv.Bicop.from_family(getattr(pv.families, name))
        bounds = np.c_[bicop.parameters_lower_bounds.ravel(), bicop.parameters_upper_bounds.ravel()]
        np.testing.assert_allclose(np.reshape(family.bounds, (-1, 2)), bounds, atol=2e-4)
        assert family.rotates == (bicop.family not in pv.families.rotationless)
        if family.largest_tau:
            reach = bicop.parameters_to_tau(bicop.parameters_upper_bounds)
            assert reach - 0.011 < family.largest_tau <= reach


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"families": ["claytn"]}, "Did you mean 'clayton'"),
        ({"families": "nonparametric", "method": "itau"}, "of tll. Use mle"),
    ],
)
def test_bad_fit_settings_are_refused(keys, message):
    with pytest.raises(ValidationError, match=message):
        VineFitSpec(**keys)
