"""Copulas that are fitted to data, against closed forms and data whose truth is known."""

import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import ndtr, ndtri

import cbandit
from cbandit.agents.transforms import ScoreTransformSpec
from cbandit.copulas.fitted import ScoreCopula, fit_copula
from cbandit.copulas.mixture import Mixture
from cbandit.copulas.scores import random_ranks
from cbandit.copulas.vine_settings import VineFitSpec
from cbandit.core.cache import Cache
from cbandit.experiment import runner
from cbandit.problems.simulator.fitted import FittedSpec

MODELS = ("gaussian", "vine", "mixture", "flow")


def bent(n, seed=0):
    """The second column is a parabola in the first, so that the two have no correlation."""
    x, noise = np.random.default_rng(seed).standard_normal((2, n))
    return np.column_stack([x, x * x + 0.3 * noise])


def ranks(values):
    return random_ranks(values, np.random.default_rng(0))


@cache
def fitted(model):
    values = bent(600) if model in ("mixture", "flow") else np.abs(bent(600))
    return fit_copula(model, ranks(values), VineFitSpec().settings(), np.random.default_rng(1))


def gap_from_uniform(u):
    return np.abs(np.sort(u, axis=0) - np.linspace(0, 1, len(u))[:, None]).max()


@pytest.mark.parametrize("model", MODELS)
def test_margins_are_uniform_and_the_rosenblatt_transform_is_independent_and_invertible(model):
    copula = fitted(model)
    u = copula.uniforms(np.random.default_rng(2).standard_normal((100_000, copula.width)))
    assert gap_from_uniform(u) < 0.01
    w = copula.rosenblatt(u[:4000])
    assert stats.chisquare(np.histogram2d(*w.T, 6, [(0, 1), (0, 1)])[0].ravel()).pvalue > 0.001
    np.testing.assert_allclose(copula.inverse_rosenblatt(w[:300]), u[:300], atol=1e-6)
    assert np.isfinite(copula.rosenblatt(np.array([[0.0, 1.0], [1.0, 0.0]]))).all()


@pytest.mark.parametrize("model", MODELS)
def test_the_density_is_the_jacobian_of_the_rosenblatt_transform(model):
    copula, h = fitted(model), 1e-7
    u = copula.uniforms(np.random.default_rng(3).standard_normal((40, copula.width)))
    columns = [
        (copula.rosenblatt(u + step) - copula.rosenblatt(u - step)) / (2 * h) for step in h * np.eye(2)
    ]
    np.testing.assert_allclose(copula.log_density(u), np.linalg.slogdet(np.stack(columns, 2))[1], atol=1e-3)


@pytest.mark.parametrize("model", ["mixture", "flow"])
def test_it_comes_close_to_the_true_likelihood(model):
    """A copula's mean log density is the mutual information, here h(y) - h(noise)."""
    truth = stats.differential_entropy(bent(50_000)[:, 1]) - stats.norm(0, 0.3).entropy()
    assert truth - 0.2 < fitted(model).log_density(ranks(bent(5000, 4))).mean() < truth + 0.03


def test_one_component_is_the_gaussian_copula_whatever_its_mean_and_scale():
    R = np.array([[1, 0.6, -0.3], [0.6, 1, 0.1], [-0.3, 0.1, 1]])
    L, rng = np.linalg.cholesky(R), np.random.default_rng(0)
    mixture = Mixture(np.ones(1), np.array([[0.5, -1, 0]]), (np.diag([2, 1, 0.5]) @ L)[None])
    copula, z = ScoreCopula(mixture, *mixture.margins(rng)), rng.standard_normal((50, 3)) @ L.T
    expected = stats.multivariate_normal(cov=R).logpdf(z) - stats.norm.logpdf(z).sum(axis=1)
    np.testing.assert_allclose(copula.log_density(ndtr(z)), expected, atol=1e-6)
    np.testing.assert_allclose(copula.rosenblatt(ndtr(z)), ndtr(np.linalg.solve(L, z.T).T), atol=1e-6)


def test_ties_and_blanks_neither_invent_dependence_nor_hide_it():
    rng = np.random.default_rng(0)
    z = rng.standard_normal((3000, 4))
    z[:, 1], z[:, 3] = 0.8 * z[:, 0] + 0.6 * z[:, 1], z[:, 3] > 1
    z[rng.random(3000) < 0.4, 1:3] = np.nan
    expected = np.eye(4)
    expected[0, 1] = expected[1, 0] = 0.8
    u = ranks(z)
    np.testing.assert_allclose(np.corrcoef(ndtri(u).T), expected, atol=0.08)
    assert gap_from_uniform(u) < 0.001


def test_the_transform_removes_dependence_and_passes_flags_and_constants_round():
    sample = np.column_stack([bent(400), np.arange(400) % 2, np.ones(400)])
    transform = ScoreTransformSpec(kind="mixture").fit(sample)
    w = transform(sample)
    assert abs(stats.spearmanr(np.abs(w[:, 0] - 0.5), w[:, 1])[0]) < 0.15
    assert (len(set(w[:, 2])), len(set(w[:, 3]))) == (2, 1)
    np.testing.assert_allclose(transform.row(sample[7]), w[7])


@pytest.fixture
def config(tmp_path):
    frame = pd.DataFrame(bent(250).round(5) + 1000, columns=["a", "b"])
    frame.assign(
        id=range(250), town=["Oslo", "Lima"] * 125, twice=2 * frame.a, one=1, out=frame.a * frame.b
    ).to_csv(tmp_path / "rows.csv", index=False)

    def make(world=(), **keys):
        dependence = {"kind": "fitted", "data": str(tmp_path / "rows.csv"), "drop": "out"} | keys
        world = {"T": 400, "K": 2, "dependence": dependence} | dict(world)
        return {"replications": 1, "environment": world, "policies": ["random"], "trace": True}

    return make


def test_a_run_picks_the_best_shows_each_and_resumes_with_no_data_in_its_folder(config, run):
    result = run(config())
    notes = " ".join(result.notes)
    shown = dict(re.findall(r"(gaussian|vine|mixture|flow) (-?\d+\.\d\d)", notes))
    assert list(shown) == ["gaussian", "vine", "mixture"] and float(shown["mixture"]) > 0.6
    assert "from the mixture copula, fitted to 250 rows" in notes
    assert all(part in notes for part in ("for: a, b.", "ids: id", "categories: town", "ranks: twice", "one"))
    trace = pd.read_csv(result.folder / "trace" / "random_1.csv")
    assert "x3" not in trace and stats.spearmanr((trace.x1 - 0.5).abs(), trace.x2)[0] > 0.7
    assert not list(result.folder.glob("data/**/*.*"))

    runner.resume(result.folder, 2, runner.Options(jobs=1, report=False))
    whole = run(config() | {"replications": 2})
    pd.testing.assert_frame_equal(cbandit.load(result.folder).replications, whole.replications)


def test_the_model_the_rows_the_vine_and_the_margins_are_heeded(config, run):
    def fit(**keys):
        return FittedSpec(**config(**keys)["environment"]["dependence"]).fit(Cache(1))

    assert "gaussian copula, fitted to 100 rows" in fit(model="gaussian", rows=100).notes[-1]
    assert fit(model="vine", vine={"families": "nonparametric"}).likelihoods["vine"] > 0.5
    assert fit(model="vine").likelihoods["vine"] < 0.3
    world = {"margins": ["norm", "uniform"], "reward": "linear", "K": 4, "d": 2}
    trace = pd.read_csv(run(config(world, model="gaussian")).folder / "trace" / "random_1.csv")
    assert trace.x1.min() < -1 and trace.x2.min() > 0


@pytest.mark.parametrize(
    ("world", "keys", "message"),
    [
        ({"d": 15}, {}, r"environment\.d = 15: rows\.csv gives 2 features"),
        ({"K": 3}, {}, r"environment\.K: .* at most d, which is 2"),
        ({"margins": ["norm"] * 3}, {}, r"environment\.margins: .* or 2"),
        ({}, {"drop": "outt"}, r"environment\.dependence\.drop.*outt"),
        ({}, {"drop": ["b", "out"]}, r"dependence\.data: .* there are 1\. Left out as ids"),
        ({}, {"model": "mixture", "vine": {"truncation": 1}}, "the mixture model has no vine"),
    ],
)
def test_what_does_not_suit_the_data_is_refused(world, keys, message, config, run, tmp_path):
    with pytest.raises(cbandit.InputError, match=message):
        run(config(world, **keys))
    assert not (tmp_path / "results").exists()


def test_a_data_frame_serves_and_too_few_rows_are_refused(config, run):
    frame = pd.DataFrame(bent(60), columns=["a", "b"])
    assert "the data frame" in " ".join(run(config(data=frame, drop=[])).notes)
    with pytest.raises(cbandit.InputError, match="at least 60 rows, and there are 59"):
        run(config(data=frame[1:], drop=[]))
