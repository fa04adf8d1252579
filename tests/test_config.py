import subprocess
import sys

import pytest
import yaml

from cbandit.core.yaml_text import dump_yaml, parse_yaml
from cbandit.experiment.configs.bundled import bundled_config
from cbandit.experiment.configs.resolving import RawConfig, resolve

BAD = {
    "environment: {dependance: block}": ["environment.dependance", "Did you mean 'dependence'"],
    "seed: 1\nseed: 2": ["line 2", "'seed' is already on line 1"],
    "environment: {dependence: {rho_within: 0.1, rho_between: 0.9}}": [
        "environment.dependence.rho_between = 0.9",
        "strictly between",
    ],
    "environment: {K: 20, d: 5}": ["environment.K = 20", "at most d, which is 5"],
    "protocol: {train: 1000}": ["protocol.train = 1000", "leaves none to score", "below 1,000"],
    "protocol: {train: 0.0001}": ["protocol.train", "none to train on"],
    "protocol: {learn: false}": ["protocol.learn = false", "Set `train`"],
    "protocol: {train: 5, learn: no, batch: 4}": ["protocol.batch = 4", "learn: false"],
    "protocol: {delay: -3}": ["protocol.delay = -3", "greater than or equal to 0"],
    "policies: {e: {model: gp, rule: {kind: epsilon_greedy, epsilon: 1.5}}}": [
        "policies.e.rule.epsilon = 1.5",
        "from 0 to 1",
    ],
    "policies: {e: {model: gp, rule: {kind: ucb, alpha: big}}}": [
        'policies.e.rule.alpha = "big"',
        "number",
        "'log' or 'ellipsoid'",
    ],
    "policies: {e: {model: gp, rule: {kind: ucb, alpha: ellipsoid}}}": [
        "policies.e.rule.alpha",
        "only the linear model",
    ],
    "policies: {e: {model: linear, rule: {kind: ucb, delta: 0.1}}}": [
        "policies.e.rule.delta = 0.1",
        "ellipsoid",
    ],
    "policies: {e: {model: gp, rule: tompson}}": ["policies.e.rule", "Did you mean 'thompson'"],
    "policies: {e: {model: gp}}": ["policies.e.rule", "needed"],
    "policies: [linucbb]": ["Did you mean 'linucb'"],
    "policies: {e: {model: {kind: gp, variance: profile}, rule: ucb}}": [
        "policies.e.model.variance",
        "cold start",
    ],
    "policies: {e: {model: logistic, rule: ucb}}": ["policies.e.model", "0 or 1"],
    "policies: {e: {model: {kind: linear, features: interaction}, rule: ucb}}": [
        "policies.e.model.arm_features"
    ],
    "policies: {e: {model: {kind: sklearn, estimator: Rige}, rule: ucb}}": ["Did you mean 'Ridge'"],
    "policies: {e: {model: {kind: sklearn, estimator: subprocess.Popen}, rule: ucb}}": ["no estimator"],
    "policies: {e: {model: {kind: sklearn, params: {max_depth: -1}}, rule: ucb}}": ["max_depth"],
    "policies: {e: {python: 'absent:Policy'}}": ["absent:Policy cannot be imported"],
    "environment: {reward: {kind: beta, alpha: -1, beta: 5}}": [
        "environment.reward.alpha = -1",
        "greater than 0",
    ],
    "environment: {reward: {kind: beta, beta: -5}}": ["environment.reward.beta = -5"],
    "environment: {T: true}": ["environment.T = true"],
    "environment: {T: 10.5}": ["environment.T = 10.5", "integer"],
    "environment: {T: 1e7}\npolicies: [gp_ucb]": ["policies.gp_ucb.model", "GB", "sparse_gp"],
    "environment: {d: 100000}": ["100,000 features", "GB"],
    "environment: {T: 1e10}\ntrace: true": ["trace", "GB"],
    "sweep: {environment.k: [2, 3]}": ["environment.k", "Did you mean 'K'"],
    "sweep: {environment.K: [2, 30]}": ["environment.K = 30"],
    "sweep: {seed: [1, 2]}": ["sweep.seed"],
    "environment: {T: 10": ["not valid YAML", "line 1"],
    "name: !!python/object/apply:os.getcwd []": ["not valid YAML"],
    "environment: &loop {reward: *loop}": ["refers to itself"],
    "environment:\n\tT: 10": ["Line 2 has a tab"],
    "seed:\xa01\nname: x": ["Line 1 has a no-break space"],
    "environment: {kind: Table}": ['environment.kind = "Table"', "Did you mean 'table'"],
    "environment: {T: 1e13}": ["it should be less than or equal to 1,000,000,000,000."],
    "environment: {serial: .nan}": ["environment.serial", "number"],
    "environment: {rosenblatt: maybe}": ["it should be true or false."],
    "environment: {reward: {kind: gp, kernel: matern_32}}": ["'rbf', ", "Did you mean 'matern32'?"],
    "environment: {dependence: {kind: vine, edges: [{pair: [1]}]}}": [
        "edges.0.pair = [1]: the list is too short."
    ],
    "environment: {dependence: {kind: vine, edges: [{pair: [1, 2, 3]}]}}": ["a list of at most 2 items."],
    "name: ''": ["it should not be empty."],
    "- a list": ["a mapping"],
    "": ["a mapping"],
}


@pytest.mark.parametrize(("text", "words"), BAD.items())
def test_bad_input_gets_one_message_and_no_folder(text, words, cli, write, tmp_path):
    result = cli("simulate", write("bad.yaml", text).name)
    assert result.exit_code == 2
    assert result.stderr.startswith("Error: bad.yaml")
    assert len(result.stderr.splitlines()) == 1
    assert [word for word in words if word not in result.stderr] == []
    assert not (tmp_path / "results").exists()


def test_an_output_folder_that_cannot_be_made(cli, write):
    result = cli("simulate", bundled_config("sim"), "--out", write("file", "") / "results")
    assert (result.exit_code, "--out" in result.stderr) == (2, True)


def test_yaml_has_no_surprises_and_survives_a_round_trip():
    parsed = parse_yaml("{a: 1e-6, no: on, 3: 007, true: 2027-01-02, t: 1:30, n: 10_000, s: '1e3'}", "")
    assert parsed == {
        "a": 1e-6,
        "no": "on",
        "3": "007",
        "true": "2027-01-02",
        "t": "1:30",
        "n": 10_000,
        "s": "1e3",
    }
    assert parse_yaml(dump_yaml(parsed), "") == yaml.safe_load(dump_yaml(parsed)) == parsed


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows(encoding, tmp_path):
    (path := tmp_path / "sim.yaml").write_text(bundled_config("sim").read_text(), encoding, newline="\r\n")
    assert RawConfig.read(path).validate() == RawConfig.read(bundled_config("sim")).validate()


def test_set_reaches_inside_one_policy_and_leaves_the_anchors_other_uses(cli):
    settings = [
        "policies.thompson.model.nugget=1e-3",
        "policies.thompson.rule.scale=2",
        "environment.reward.noise.sd=1",
    ]
    shown = yaml.safe_load(cli("check", bundled_config("sim"), *(f"--set={s}" for s in settings)).stdout)
    assert [shown["policies"][name]["model"]["nugget"] for name in ("thompson", "ucb")] == [1e-3, 1e-6]
    assert shown["policies"]["thompson"]["rule"] == {"kind": "thompson", "scale": 2}
    assert shown["environment"]["reward"]["noise"] == {"kind": "gaussian", "sd": 1}


def test_set_reaches_inside_a_default_preset_and_policy_adds_one():
    config = RawConfig({}).changed({"policies.lints.model.ridge": 3}, ["lints", "gp_ucb"]).validate()
    assert list(config.policies) == ["lints", "gp_ucb"]
    assert (config.policies["lints"].model.ridge, config.policies["lints"].model.variance) == (3, "pooled")


def test_setting_a_swept_key_ends_its_sweep():
    raw_config = RawConfig.read(bundled_config("sweep")).changed(
        {"environment.dependence.rho_within": 0.5}, ["lints"]
    )
    assert resolve(raw_config)[0].sweep == {}


def test_a_sweep_can_change_a_bundled_table_or_a_kind():
    sweep = {"environment.data": ["wine", "boston"], "policies.linucb.rule.kind": ["ucb", "softmax"]}
    _, cells = resolve(RawConfig({"environment": {"kind": "table", "data": "wine"}, "sweep": sweep}))
    found = [(cell.config.environment.target, cell.config.policies["linucb"].rule.kind) for cell in cells]
    assert found == [("quality", "ucb"), ("quality", "softmax"), ("medv", "ucb"), ("medv", "softmax")]


@pytest.mark.parametrize("arguments", [["--help"], ["check", str(bundled_config("sim"))], ["init"]])
def test_light_commands_import_no_slow_library(arguments):
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "cbandit", *arguments],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"scipy.stats", "pandas", "sklearn", "matplotlib", "pyvinecopulib"}
    assert arguments[0] == "check" or not imported & {"numpy", "numba"}  # settings lie beside their models


@pytest.mark.parametrize("command", [[], ["update"], ["simulate"], ["init"]])
def test_the_help_shows_no_type_beside_a_flag(command, cli):
    shown = cli(*command, "--help").stdout
    assert "--help" in shown and "<bool>" not in shown
