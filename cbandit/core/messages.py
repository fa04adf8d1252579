"""Turns pydantic's errors into one message: the key, its value, and what is allowed."""

import json
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from cbandit.core.errors import suggest

_ABSENT = object()  # stands for a key that the user did not write
_EXPECTED = {
    error_type: phrase
    for phrase, error_types in {
        "greater than {gt}": ["greater_than"],
        "greater than or equal to {ge}": ["greater_than_equal"],
        "less than {lt}": ["less_than"],
        "less than or equal to {le}": ["less_than_equal"],
        "a multiple of {multiple_of}": ["multiple_of"],
        "an integer": ["int_type", "int_parsing", "int_from_float"],
        "a smaller integer": ["int_parsing_size"],
        "a number": ["float_type", "float_parsing"],
        "a finite number": ["finite_number"],
        "true or false": ["bool_type", "bool_parsing"],
        "text": ["string_type", "string_unicode"],
        "at most {max_length} characters long": ["string_too_long"],
        "a file's path": ["path_type"],
        "a list": ["tuple_type", "list_type"],
        "a list of at most {max_length} items": ["too_long"],
        "a mapping of keys to values": ["dict_type", "model_type"],
        "a kind's name, or a mapping of keys to values": ["model_attributes_type"],
        "{expected}": ["literal_error", "enum"],
    }.items()
    for error_type in error_types
}
"""What follows "it should be", by pydantic's error type. The braces are filled from the error's context."""

_REASONS = {
    "refused": "{reason}",
    "value_error": "{error}",
    "missing": "this key is needed",
    "union_tag_not_found": "it needs a `kind`",
    "string_pattern_mismatch": "a name cannot hold control characters",
}
"""The whole reason, for error types that do not fit "it should be"."""


def describe(error: ValidationError, given: dict[str, Any]) -> str:
    """Return "key = value: reason" for the first key at fault. `given` is the config as the user wrote it."""
    problems = error.errors()
    keys, value = _locate(problems[0], given)
    # Each member of a union such as "a number or a word" reports on the same key.
    reason = _explain([problem for problem in problems if _locate(problem, given)[0] == keys])
    shown = "" if value is _ABSENT else json.dumps(value, default=str, ensure_ascii=False)
    shown = f" = {shown[:77] + '...' if len(shown) > 80 else shown}" if shown else ""
    return f"{'.'.join(keys)}{shown}: {reason}"


def _explain(problems: list[ErrorDetails]) -> str:
    """Join the reasons of all the errors about one key into one sentence."""
    expected = [_fill(_EXPECTED[p["type"]], p) for p in problems if p["type"] in _EXPECTED]
    reasons = [_reason(p).rstrip(".") for p in problems if p["type"] not in _EXPECTED]
    if expected:
        reasons.append(f"it should be {', or '.join(dict.fromkeys(expected))}")
    return f"{', or '.join(dict.fromkeys(reasons))}.{_did_you_mean(problems)}"


def _fill(template: str, problem: ErrorDetails) -> str:
    """Fill a template from an error's context, writing numbers with thousands separators."""
    context = problem.get("ctx", {})
    numbers = {key: f"{value:,.15g}" for key, value in context.items() if isinstance(value, int | float)}
    return template.format_map(context | numbers)


def _reason(problem: ErrorDetails) -> str:
    """Word an error whose type is not in `_EXPECTED`, falling back on pydantic's own message."""
    error_type, context = problem["type"], problem.get("ctx", {})
    if error_type == "union_tag_invalid":
        return f"unknown kind. {suggest(context['tag'], _quoted_words(context['expected_tags']))}"
    if error_type in ("too_short", "string_too_short"):
        fewest = context["min_length"]
        return "it should not be empty" if fewest == 1 else f"its length should be at least {fewest}"
    if error_type == "missing" and isinstance(problem["loc"][-1], int):
        return "the list is too short"
    return _fill(_REASONS[error_type], problem) if error_type in _REASONS else problem["msg"]


def _did_you_mean(problems: list[ErrorDetails]) -> str:
    """Return a sentence that suggests the allowed word nearest to a misspelt one, or "" if none is near."""
    words = [
        word for p in problems if p["type"] == "literal_error" for word in _quoted_words(p["ctx"]["expected"])
    ]
    nearest = get_close_matches(str(problems[0]["input"]).casefold(), words, n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def _quoted_words(listing: str) -> list[str]:
    """Split pydantic's list of allowed words, which is one string with each word in quotes."""
    return listing.split("'")[1::2]


def _locate(problem: ErrorDetails, given: Any) -> tuple[list[str], Any]:
    """Return the keys that lead to an error in what the user wrote, and the value there or `_ABSENT`.

    pydantic's path also holds the names of union members, which the user never wrote, so those are skipped.
    """
    steps = list(problem["loc"])
    lacks_key = problem["type"] == "missing" and isinstance(steps[-1], str)
    final_keys: list[str] = [str(steps.pop())] if lacks_key else []
    if problem["type"] == "refused":
        final_keys = [problem["ctx"]["key"]]
    keys: list[str] = []
    value = given
    for index, step in enumerate(steps):
        is_tag = isinstance(value, dict) and index < len(steps) - 1 and _is_tag(step, steps[index + 1], value)
        child = _child(value, str(step))
        if child is not _ABSENT and not is_tag:
            keys.append(str(step))
            value = child
    if problem["type"] == "union_tag_invalid" and isinstance(value, dict):
        final_keys = ["kind"]
    for dotted in filter(None, final_keys):
        keys.append(dotted)
        for step in [dotted] if _child(value, dotted) is not _ABSENT else dotted.split("."):
            value = _child(value, step)
    return keys, value


def _is_tag(step: object, following: object, value: dict[str, Any]) -> bool:
    """Whether a step of an error's path names a union member and not a key.

    The two can share a name, as in `{kind: beta, beta: 5}`.
    """
    return (
        step in (value.get("kind"), "python")
        and following in value
        and not isinstance(value.get(str(step)), dict)
    )


def _child(value: Any, step: str) -> Any:
    """Return the item of a list or dict that `step` names, or `_ABSENT`."""
    if isinstance(value, list) and step.isdigit() and int(step) < len(value):
        return value[int(step)]
    return value.get(step, _ABSENT) if isinstance(value, dict) else _ABSENT
