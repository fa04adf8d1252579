import io
import pickle

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError
from scipy.stats import kendalltau, ks_2samp
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import ExtraTreeRegressor

import cbandit
from cbandit.core.cache import Cache
from cbandit.core.errors import InputError
from cbandit.core.streams import Streams
from cbandit.problems.copies import groups_of_copies
from cbandit.problems.twin import fidelity, fitting, models, selection
from cbandit.problems.twin.mixture import VineMixture
from cbandit.problems.twin.settings import TwinSpec
from cbandit.problems.twin.variables import Variables
from cbandit.report.fidelity import fidelity_figure
from cbandit.tables.encoding.encoder import Encoder

ODD_NAME = r"_cost $\frac$"


def mixed_frame(n, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.standard_normal(n)
    town = np.digitize(z + 0.3 * rng.standard_normal(n), [-0.5, 0.5])
    return pd.DataFrame(
        {
            ODD_NAME: np.exp(z),
            "visits": rng.poisson(np.exp(0.7 * z)).astype(float),
            "town": np.array(["Bath", "York", "Ely"])[town],
            "age": np.where(rng.random(n) < 0.2, np.nan, rng.uniform(20, 60, n)),
            **{f"soil{k}": (soil == k) * 1.0 for soil in [rng.integers(3, size=n)] for k in range(3)},
        }
    )


def spec_for(frame, folder, **keys):
    frame.to_csv(folder / "data.csv", index=False)
    return TwinSpec(data=folder / "data.csv", **keys)


def draw(spec, cache, n=4096):
    return next(spec.but(T=n).open(cache, Streams(1, 1)).chunks)


def fit_mixture(frame):
    encoder = Encoder.fit(frame)
    X, rng = encoder.encode(frame), np.random.default_rng(0)
    mixture = VineMixture.fit(X, np.zeros(len(X), dtype=int), Variables.find(frame, encoder, X), rng)
    return X, mixture.contexts(mixture.uniforms(rng.standard_normal((4000, mixture.width))))


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    frame = mixed_frame(300)
    frame["label"] = np.where(
        np.log(frame[ODD_NAME]) > np.random.default_rng(1).normal(0, 0.4, 300), "a", "b"
    )
    frame.loc[7, "label"] = "seen once"
    spec, cache = spec_for(frame, tmp_path_factory.mktemp("twin"), target="label"), Cache(1)
    spec.preload(cache)
    return spec, cache


def test_columns_keep_their_ranges_and_levels(labelled):
    spec, cache = labelled
    features = spec.outline(cache).features
    real = pd.DataFrame(spec.table(cache).contexts, columns=features)
    drawn = pd.DataFrame(draw(spec, cache).offers.contexts, columns=features)
    assert ((drawn >= real.min()) & (drawn <= real.max())).all(axis=None)
    assert drawn[ODD_NAME].nunique() > 3000
    for block in ("visits", "town", "age", "soil"):  # one level is set, and a flag keeps its fill
        seen, made = (set(map(tuple, rows.filter(like=block).to_numpy())) for rows in (real, drawn))
        assert made == seen
    assert all(ks_2samp(real[name], drawn[name]).statistic < 0.04 for name in features)
    for name in ("visits", "town=Bath", "town=Ely"):
        taus = [kendalltau(rows[ODD_NAME], rows[name]).statistic for rows in (real, drawn)]
        assert taus[1] == pytest.approx(taus[0], abs=0.06)


def test_one_class_is_drawn_with_its_expected_chance(labelled):
    spec, cache = labelled
    rounds, table = draw(spec, cache), spec.table(cache)
    assert set(rounds.rewards.ravel()) == {0, 1}
    np.testing.assert_allclose([rounds.rewards.sum(axis=1), rounds.expected.sum(axis=1)], 1)
    np.testing.assert_allclose(rounds.rewards.mean(axis=0), rounds.expected.mean(axis=0), atol=0.02)
    np.testing.assert_allclose(rounds.expected.mean(axis=0), table.rewards.mean(axis=0), atol=0.05)
    # The best rule for these labels is right with probability 1 - arctan(0.4) / π.
    assert rounds.expected.max(axis=1).mean() == pytest.approx(1 - np.arctan(0.4) / np.pi, abs=0.05)


def test_the_fit_is_repeatable_and_done_once(labelled, monkeypatch):
    spec, cache = labelled
    spec.preload(again := Cache(1))
    assert again.files == cache.files

    monkeypatch.delattr(fitting, "fit_twin")
    first = draw(spec, cache, 50)
    assert spec.outline(Cache(1, dict(cache.files))) == spec.outline(cache)
    for other in (again, pickle.loads(pickle.dumps(cache))):
        np.testing.assert_array_equal(draw(spec, other, 50).expected, first.expected)
        np.testing.assert_array_equal(draw(spec, other, 500).rewards[:50], first.rewards)
    drifting = TwinSpec(data=spec.data, target="label", drift={"at": 20})
    np.testing.assert_array_equal(draw(drifting, cache, 50).expected[20:], first.expected[20:, [1, 2, 0]])


def test_fidelity_is_told_and_drawn(labelled):
    spec, cache = labelled
    report = spec.fidelity(cache)
    assert (report["verdict"], report["held_out_rows"]) == ("good", 150)
    assert [margin["name"] for margin in report["margins"]][3:] == ["age", "soil0 to soil2"]
    assert f"AUC of {report['auc']:.2f}" in " ".join(spec.outline(cache).notes)
    report["margins"][0]["gap"] = 1
    figure = fidelity_figure(report)
    figure.savefig(io.BytesIO(), format="png", dpi=30)  # the name is not valid mathtext
    assert ODD_NAME in figure.axes[0].get_legend().get_texts()[0].get_text()


def test_a_poor_twin_is_called_poor():
    rng = np.random.default_rng(0)
    real, fresh = (rng.standard_normal((400, 1)) + 0.1 * rng.standard_normal((400, 2)) for _ in range(2))

    def judge(drawn):
        report = fidelity.compare(real, drawn, np.arange(400), ("x", "y"), 0)
        return report | {"verdict": fidelity.verdict(report["auc"]), "surface": {"model": "gp", "score": 0}}

    assert judge(fresh)["auc"] == pytest.approx(0.5, abs=0.06)
    shuffled = rng.permuted(fresh, axis=0)
    report = judge(shuffled)
    assert report["margins"][1]["gap"] == pytest.approx(ks_2samp(real[:, 1], shuffled[:, 1]).statistic)
    assert report["taus"][0]["real"] - report["taus"][0]["drawn"] > 0.8
    contexts, _, rewards = fidelity.sentences(report)
    assert "This twin is poor" in contexts
    assert "a poor guide" in rewards


def test_copies_of_a_row_are_not_held_out_from_it():
    rng = np.random.default_rng(0)
    rows = rng.random((100, 2))
    groups = groups_of_copies(np.r_[rows, rows[:50]], rng)
    assert groups[100:].tolist() == groups[:50].tolist()
    assert len(set(groups_of_copies(rows.round(), rng))) == 100
    assert len(set(groups_of_copies(np.r_[rows, np.zeros((60, 2))], rng))) == 160


def test_clumps_keep_their_gaps():
    rng = np.random.default_rng(0)
    corners = rng.integers(2, size=(400, 2))
    parity = np.c_[corners, corners.sum(axis=1) % 2]  # every pair is independent
    _, drawn = fit_mixture(pd.DataFrame(parity + rng.normal(0, 0.05, (400, 3)), columns=list("xyz")))
    assert np.mean((drawn > 0).sum(axis=1) % 2 == 0) > 0.9


def test_a_column_that_follows_another_still_does():
    x = np.random.default_rng(0).random(100)
    _, drawn = fit_mixture(pd.DataFrame({"celsius": x, "fahrenheit": 1.8 * x + 32, "frost": -x}))
    np.testing.assert_allclose(drawn, drawn[:, :1] * [1, 1, -1], atol=1e-9)


def test_ties_neither_invent_nor_hide_dependence():
    rng = np.random.default_rng(0)
    coins = rng.integers(2, size=(80, 4)).astype(float)
    coins[:, 3] = np.where(rng.random(80) < 0.9, coins[:, 2], 1 - coins[:, 2])
    real, drawn = fit_mixture(pd.DataFrame(coins, columns=list("wxyz")))
    assert abs(np.corrcoef(drawn.T)[0, 1]) < 0.2
    assert np.corrcoef(drawn.T)[2, 3] == pytest.approx(np.corrcoef(real.T)[2, 3], abs=0.15)


def test_models_match_scikit_learn():
    rng = np.random.default_rng(0)
    X, new, Y = rng.standard_normal((80, 3)), rng.standard_normal((40, 3)), rng.standard_normal((80, 2))
    linear = next(models.fit_linear(X, Y, [3], 0))
    np.testing.assert_allclose(linear(new), Ridge(3).fit(X, Y).predict(new), atol=1e-10)

    gp = next(models.fit_gp(X, Y, [(0.5, 0.1)], 0))
    exact = GaussianProcessRegressor(Matern(1 / gp.stretch, "fixed", nu=1.5), alpha=0.1).fit(
        X, Y - gp.intercepts
    )
    np.testing.assert_allclose(gp(new), exact.predict(new) + Y.mean(axis=0), atol=1e-4)

    path = list(models.fit_gp(X, Y, [(0.5, 0.1), (0.5, 1), (2, 1)], 0))
    np.testing.assert_allclose(list(models.predict_each(path, new)), [model(new) for model in path])

    trees = [ExtraTreeRegressor(min_samples_leaf=n, random_state=0).fit(X, Y.round()) for n in (1, 5, 80)]
    packed = models.pack_trees((tree.tree_ for tree in trees), 1.0)
    np.testing.assert_allclose(packed(new), np.mean([tree.predict(new) for tree in trees], axis=0), atol=1e-6)

    for seen in ([0, 2], [0, 1, 3]):
        labels = rng.choice(seen, 80)
        logistic = next(models.fit_logistic(X, np.eye(4)[labels], [1], 0))
        np.testing.assert_allclose(
            logistic(new)[:, seen], LogisticRegression().fit(X, labels).predict_proba(new)
        )


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        ("linear", lambda X: X.sum(axis=1)),
        ("gp", lambda X: np.sin(X[:, :4].sum(axis=1))),
        ("trees", lambda X: 2.0 * (np.abs(X[:, 0]) < 0.6)),
    ],
)
def test_each_kind_of_surface_wins_on_its_own_ground(kind, shape):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((250, 4))
    Y = np.c_[shape(X), -shape(X)] + rng.normal(0, 0.1, (250, 2))
    rewards, report = selection.fit_columns(X, Y, np.arange(250) % 3, 0)
    assert report["model"] == kind
    noise = rewards.noise(np.zeros((20_000, 2)), rng)
    np.testing.assert_allclose(noise.mean(axis=0), 0, atol=0.02)
    assert noise.var() == pytest.approx((1 - report["score"]) * Y.var(axis=0).mean(), rel=0.1)


def test_a_confounded_log_gives_each_arm_its_true_surface(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 400)
    chance = 0.5 + 0.4 * x
    treated = rng.random(400) < chance  # those who would do well anyway
    noise = rng.standard_normal(400) * np.where(treated, 0.4, 0.1)
    log = pd.DataFrame({"x": x, "arm": treated * 1, "y": 3 * x + treated * (x - 0.5) + noise, "p": chance})
    spec, cache = spec_for(log, tmp_path, action="arm", reward="y", propensity="p"), Cache(1)
    assert spec.outline(cache).features == ("x",)
    rounds = draw(spec, cache)
    new = rounds.offers.contexts[:, 0] * x.std() + x.mean()
    assert np.abs(rounds.expected - np.c_[3 * new, 4 * new - 0.5]).mean() < 0.08
    np.testing.assert_allclose((rounds.rewards - rounds.expected).std(axis=0), [0.1, 0.4], atol=0.04)


def test_a_log_of_failures_to_minimise_with_an_arm_seen_once(tmp_path):
    rng = np.random.default_rng(0)
    arm = np.r_[rng.integers(2, size=299), 2]
    log = pd.DataFrame({"x": rng.integers(3, size=300), "arm": arm, "y": rng.random(300) < 0.2 + 0.4 * arm})
    spec = spec_for(log, tmp_path, action="arm", reward="y", minimize=True)
    rewards = draw(spec, cache := Cache(1)).rewards
    assert "no sign that the best arm depends on the context" in spec.outline(cache).notes[-1]
    assert set(rewards.ravel()) == {-1, 0}
    np.testing.assert_allclose(rewards.mean(axis=0)[:2], -log.groupby("arm").y.mean()[:2], atol=0.04)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"data": "wine", "action": "a"}, "column of rewards"),
        ({"data": "wine", "reward": "r"}, "name its `action` column"),
        ({"data": "wine", "action": "a", "reward": "r", "target": "t"}, "for a labelled table"),
        ({"data": __file__}, "column of classes"),
    ],
)
def test_keys_of_a_table_and_a_log_do_not_mix(keys, message):
    with pytest.raises(ValidationError, match=message):
        TwinSpec(**keys)


@pytest.mark.parametrize(
    ("shape", "message"), [((59, 2), "at least 60 rows"), ((60, 301), "up to 300 columns")]
)
def test_tables_beyond_the_limits_are_refused(tmp_path, shape, message):
    frame = pd.DataFrame(np.random.default_rng(0).random(shape)).add_prefix("x")
    with pytest.raises(InputError, match=message):
        spec_for(frame.assign(y=np.arange(shape[0]) % 2), tmp_path, target="y").preload(Cache(1))


def test_a_run_outlasts_its_table_keeps_none_of_it_and_resumes_after_a_move(tmp_path_factory):
    frame, tmp_path = mixed_frame(60), tmp_path_factory.mktemp("project")
    frame.assign(rich=frame[ODD_NAME] > 1).to_csv(tmp_path / "data.csv", index=False)
    environment = {"kind": "twin", "data": str(tmp_path / "data.csv"), "target": "rich", "T": 5000}
    config = {"replications": 2, "environment": environment, "policies": ["linucb", "random"]}
    result = cbandit.run(config, out=tmp_path, jobs=1, report=False)
    regret = result.summary.set_index("policy").final_regret
    assert regret["linucb"] < regret["random"] / 2
    assert [path.name for path in result.folder.glob("data/*/*")] == ["fidelity.json"]
    saved = "".join(path.read_text() for path in result.folder.rglob("*") if path.is_file())
    assert not any(repr(value)[:10] in saved for value in frame[ODD_NAME].tolist())

    folder = tmp_path.rename(tmp_path.with_name("renamed")) / result.folder.name
    first, second = sorted(folder.glob("jobs/*"))
    kept = first.read_bytes()
    second.unlink()
    (older := folder / "data" / "twin-0123").mkdir()
    for name in ("twin.json", "arrays.npz", "fidelity.json"):
        (older / name).write_text("{")
    with pytest.raises(InputError, match="damaged"):
        cbandit.load(folder)
    pd.testing.assert_frame_equal(cbandit.resume(folder, jobs=1).metrics, result.metrics, check_exact=True)
    assert (first.read_bytes(), len(list(folder.glob("jobs/*"))), older.exists()) == (kept, 2, False)


def test_a_twin_sees_only_the_features_that_are_named(labelled):
    spec, cache = labelled
    narrow = TwinSpec(data=spec.data, target="label", features=["age"])
    assert narrow.outline(fresh := Cache(1)).features == ("age", "age=(missing)")
    assert fresh.files.keys().isdisjoint(cache.files)


def test_a_logs_propensities_undo_a_choice_that_the_features_do_not_explain(tmp_path):
    rng = np.random.default_rng(0)
    is_keen = rng.random(3000) < 0.5  # the logger knew it, and the log does not show it
    treated = rng.random(3000) < (chance := np.where(is_keen, 0.8, 0.2))
    log = pd.DataFrame(
        {"x": rng.random(3000), "arm": treated * 1, "p": np.where(treated, chance, 1 - chance)}
    )
    log["y"] = 2 * is_keen - 0.3 * treated + rng.normal(0, 0.2, 3000)
    spec = spec_for(log, tmp_path, action="arm", reward="y", propensity="p")
    assert np.diff(draw(spec, Cache(1)).expected.mean(axis=0)) == pytest.approx(-0.3, abs=0.15)


def test_a_run_on_the_twin_of_a_log_trains_its_policy_on_the_log(run):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"x": rng.normal(size=200), "arm": rng.choice(["low", "high"], 200)})
    log["y"] = np.where(log.arm == "high", log.x, -log.x)
    twin = {"kind": "twin", "data": log, "action": "arm", "reward": "y", "T": 50}
    policy = run({"replications": 1, "environment": twin, "policies": ["linucb"]}).policy("linucb")
    assert (policy.rounds, policy.choose({"x": 1}).action, policy.choose({"x": -1}).action) == (
        200,
        "high",
        "low",
    )
