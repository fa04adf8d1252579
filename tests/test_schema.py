import json

import pytest
from jsonschema import Draft202012Validator

from cbandit.experiment.configs.bundled import bundled_configs
from cbandit.experiment.configs.resolving import RawConfig
from cbandit.experiment.configs.schema import schema_text


@pytest.fixture(scope="module")
def editor():
    Draft202012Validator.check_schema(schema := json.loads(schema_text()))
    return Draft202012Validator(schema)


@pytest.mark.parametrize("path", bundled_configs().values(), ids=bundled_configs())
def test_it_admits_every_bundled_config(editor, path):
    editor.validate(RawConfig.read(path).content)


@pytest.mark.parametrize(
    "config",
    [
        {"replication": 3},
        {"environment": {"kind": "table", "trget": "y"}},
        {"policies": {"p": {"model": "linear", "rule": {"kind": "ucb", "alpha": -1}}}},
        {"policies": {"p": {"kind": "linucb", "rule": {"alfa": 1}}}},
    ],
)
def test_it_marks_wrong_keys_and_values(editor, config):
    assert not editor.is_valid(config)


def test_every_setting_is_described(editor):
    specs = editor.schema["$defs"]
    keys = {
        f"{name}.{key}": own
        for name, spec in specs.items()
        for key, own in spec.get("properties", {}).items()
    }
    assert [key for key, own in keys.items() if not own.get("description")] == []
