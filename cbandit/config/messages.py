"""Turns pydantic's errors into one message: the key, its value, and what is allowed."""

import json
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from cbandit.errors import suggest

_ABSENT = object()
_SHAPES = {
    "model_type": "it should be a mapping of keys to values",
    "model_attributes_type": "it should be a kind's name, or a mapping of keys to values",
    "dict_type": "it should be a mapping of keys to values",
    "tuple_type": "it should be a list",
    "list_type": "it should be a list",
    "missing": "this key is needed",
    "union_tag_not_found": "it needs a `kind`",
    "string_pattern_mismatch": "a name cannot hold control characters",
    "too_short": "it should not be empty",
}


def describe(error: ValidationError, given: dict[str, Any]) -> str:
    problems = error.errors()
    keys, value = _locate(problems[0], given)
    # Each member of a union such as "a number or a word" reports on the same key.
    reasons = dict.fromkeys(_reason(problem) for problem in problems if _locate(problem, given)[0] == keys)
    reason = ", or ".join(reasons).replace(", or it should be", ", or").rstrip(".")
    shown = "" if value is _ABSENT else json.dumps(value, default=str, ensure_ascii=False)
    shown = f" = {shown[:77] + '...' if len(shown) > 80 else shown}" if shown else ""
    return f"{'.'.join(keys)}{shown}: {reason}."


def _locate(problem: ErrorDetails, given: Any) -> tuple[list[str], Any]:
    """Follow the error's path through what the user wrote, passing over the names of union members."""
    steps = list(problem["loc"])
    own: list[str] = [str(steps.pop())] if problem["type"] == "missing" else []
    if problem["type"] == "refused":
        own = [problem["ctx"]["key"]]
    keys: list[str] = []
    value = given
    for index, step in enumerate(steps):
        is_tag = isinstance(value, dict) and index < len(steps) - 1 and _is_tag(step, steps[index + 1], value)
        if (child := _child(value, str(step))) is not _ABSENT and not is_tag:
            keys, value = [*keys, str(step)], child
    if problem["type"] == "union_tag_invalid" and isinstance(value, dict):
        own = ["kind"]
    for dotted in filter(None, own):
        keys.append(dotted)
        for step in [dotted] if _child(value, dotted) is not _ABSENT else dotted.split("."):
            value = _child(value, step)
    return keys, value


def _is_tag(step: object, following: object, value: dict[str, Any]) -> bool:
    """A union member may share its name with a key, as in `{kind: beta, beta: 5}`."""
    return (
        step in (value.get("kind"), "python")
        and following in value
        and not isinstance(value.get(str(step)), dict)
    )


def _child(value: Any, step: str) -> Any:
    if isinstance(value, list) and step.isdigit() and int(step) < len(value):
        return value[int(step)]
    return value.get(step, _ABSENT) if isinstance(value, dict) else _ABSENT


def _reason(problem: ErrorDetails) -> str:
    context = problem.get("ctx", {})
    if problem["type"] == "union_tag_invalid":
        known = [tag.strip(" '") for tag in context["expected_tags"].split(",")]
        return f"unknown kind. {suggest(context['tag'], known)}"
    if problem["type"] == "value_error":
        return str(context["error"])
    message = (
        problem["msg"].replace("Input should", "it should").replace("a valid", "a").replace("a int", "an int")
    )
    return _SHAPES.get(problem["type"], message.split(", unable to parse")[0].split(", got a")[0])
