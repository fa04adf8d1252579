"""Rewords advice for whoever reads it, since a setting has three names.

The setting that a config calls `environment.drop` is `--drop` to the command `evaluate`, and `drop` to the function.
Messages may use either of the first two, and are reworded as they leave the program. Text in quotes is the user's own,
and is left alone.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cbandit.core.errors import InputError

Rewording = Callable[[str], str]

_SAME_NAME = (
    "action reward propensity drop group weight time available items minimize baseline budget by sequential whole_log "
    "cost_weight cost_limit wait missing_reward text embedding"
)
_OPTIONS = {key: f"--{key.replace('_', '-')}" for key in _SAME_NAME.split()}
_OPTIONS |= {
    "features": "--feature",
    "candidates": "--candidate",
    "rankings": "--ranking",
    "outcomes": "--outcome",
    "costs": "--cost",
}
"""The option of `evaluate` for each key of a log that has one."""
_KEYS = {option: key for key, option in _OPTIONS.items()}
_SETTING = re.compile(
    r"""--set 'environment\.(?P<set_key>\w+)=(?P<set_value>[^']*)'"""
    r"""|(?<!\w)'[^']*'(?!\w)"""
    r"""|(?<![\w-])(?P<option>--[a-z-]+[a-z])(?P<false> false\b)?"""
    r"""|(?<!--set )(?<![\w./])environment\.(?P<key>[a-z_]+)(?P<inner>\.\w+)?"""
)


def for_command(text: str) -> str:
    """Name a log's settings as the options of `cbandit evaluate`."""

    def reworded(found: re.Match[str]) -> str:
        if not found["key"] or found["key"] == "data":
            return found[0]
        if found["key"] not in _OPTIONS:
            return f"--set {found[0]}"
        return _OPTIONS[found["key"]] + (found["inner"] or "").replace(".", " ")

    return _SETTING.sub(reworded, text)


def for_config(text: str) -> str:
    """Name a log's settings as the keys of a config."""

    def reworded(found: re.Match[str]) -> str:
        if found["option"] not in _KEYS:
            return found[0]
        return f"environment.{_KEYS[found['option']]}{': false' if found['false'] else ''}"

    return _SETTING.sub(reworded, text)


def for_python(text: str) -> str:
    """Name a log's settings as the arguments of `cbandit.evaluate`, and the commands as the methods that match them."""

    def reworded(found: re.Match[str]) -> str:
        if found["set_key"]:
            quoted = re.sub(r"(?<=[{ ])([^{,:]+):", lambda name: f"{name[1].strip()!r}:", found["set_value"])
            return f"{found['set_key']}={quoted}"
        if found["key"]:
            return f"{found['key']}[{found['inner'][1:]!r}]" if found["inner"] else found["key"]
        if found["option"] in _KEYS:
            return (
                f"{_KEYS[found['option']]}=False"
                if found["false"]
                else f"the argument {_KEYS[found['option']]}"
            )
        return found[0]

    return _SETTING.sub(reworded, with_methods(text))


def with_methods(text: str) -> str:
    """Name the method of `Result` in place of the command that does the same."""
    text = text.replace("cbandit recommend", "Result.policy()").replace("with --policy", "in Result.policy()")
    return text.removeprefix("--policy ")


@contextmanager
def rewording_errors(reword: Rewording) -> Iterator[None]:
    """Reword the message of any InputError that the block raises."""
    try:
        yield
    except InputError as error:
        error.args = (reword(str(error)),)
        raise
