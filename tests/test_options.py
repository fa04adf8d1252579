"""Options reach the config, and none is dropped without a word."""

import pytest
import typer.main

from cbandit.cli import experiments, logs
from cbandit.cli.commands import app

EVALUATE = ["evaluate", "log.csv", "--action", "a", "--reward", "r"]


@pytest.mark.parametrize("name", typer.main.get_command(app).commands)
def test_every_option_that_is_not_repeatable_is_refused_twice(name, cli):
    for option in typer.main.get_command(app).commands[name].params:
        if option.param_type_name == "option" and not option.multiple:
            word = option.opts[0]
            result = cli(name, *([word, word] if option.is_flag else [word, "1", f"{word}=2"]))
            assert (result.exit_code, f"{word} is given more than once" in result.stderr) == (2, True)


def test_a_key_is_set_once(cli, write):
    result = cli("check", write("c.yaml", "name: c"), "--set", "seed=1", "--set", "seed=2")
    assert (result.exit_code, "--set seed is given more than once" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("words", "keys"),
    [
        ([*EVALUATE, "--weight", "n", "--time", "day"], {"weight": "n", "time": "day"}),
        ([*EVALUATE, "--group", "false"], {"group": False}),
        ([*EVALUATE, "--group", "shop"], {"group": "shop"}),
        (
            ["realdata", "t.csv", "--target", "y", "--feature", "a", "--feature", "b"],
            {"features": ["a", "b"]},
        ),
        (["realdata", "t.csv", "--reward", "a", "--reward", "b"], {"rewards": ["a", "b"]}),
    ],
)
def test_options_reach_the_config(words, keys, cli, monkeypatch):
    drafts = []
    for commands in (experiments, logs):
        monkeypatch.setattr(commands, "plan_and_run", lambda raw_config, *_, **__: drafts.append(raw_config))
    cli(*words)
    assert {key: drafts[0].content["environment"][key] for key in keys} == keys
