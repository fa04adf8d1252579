"""The bundled studies against thirty replications of each in the paper's own R tools."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cbandit.experiment.configs.bundled import bundled_config, bundled_configs
from cbandit.experiment.configs.resolving import RawConfig, resolve

IN_R = pd.read_csv(Path(__file__).parent / "reference" / "paper-in-r.csv").set_index(["study", "policy"])


@pytest.mark.parametrize(
    ("config", "study", "rounds"),
    [
        ("sim", "simulation", 200),
        ("wine", "wine", 480),
        ("boston", "boston", 156),
        ("paper-test-rows-only", "boston test rows only", 156),
    ],
)
def test_mean_regrets_agree_with_r(config, study, rounds, run):
    reference = IN_R.loc[study]
    result = run(bundled_config(config), policies=list(reference.index), settings={"replications": 10})
    ours = result.replications.groupby("policy")["regret"].agg(["mean", "sem"])
    errors = (ours["mean"] - reference["regret_mean"]) / np.hypot(
        ours["sem"], reference["regret_sd"] / np.sqrt(30)
    )
    assert result.metrics["round"].max() == rounds
    assert errors.abs().max() < 3.3


def test_learning_the_hyperparameters_helps_on_boston(run):
    assert run(
        bundled_config("boston"), policies=["ucb", "learned_gp"], settings={"replications": 6}
    ).verdict.startswith("learned_gp is best")


def test_learned_length_scales_leave_greedy_play_almost_no_regret(run):
    smaller = {
        "replications": 1,
        "environment.K": 4,
        "environment.d": 6,
        "environment.T": 500,
        "protocol.train": 300,
    }
    assert run(bundled_config("sim-learned"), settings=smaller).summary["final_regret"].item() < 0.05


def test_forgetting_wins_after_a_change_and_loses_without_one(run):
    summary = run(
        bundled_config("drift"), policies=["linucb", "linucb_discount"], settings={"replications": 3}
    ).summary
    (steady, steady_forgetting), *changing = summary["final_pseudo_regret"].to_numpy().reshape(3, 2)
    assert steady < steady_forgetting
    assert all(forgetting < remembering / 2 for remembering, forgetting in changing)


@pytest.mark.parametrize("name", bundled_configs())
def test_every_bundled_config_is_valid_and_only_one_copies_the_papers_mismatch(name, tmp_path):
    raw_config = RawConfig.read(bundled_config(name))
    if name == "eight-tables":
        for table in raw_config.content["environments"].values():
            (tmp_path / table["data"]).touch()
        raw_config = raw_config.changed({"data_folder": str(tmp_path)})
    config, _ = resolve(raw_config)
    assert config.name == name
    assert any(getattr(part, "test_rows_only", False) for part in config.walk()) == (
        name == "paper-test-rows-only"
    )
