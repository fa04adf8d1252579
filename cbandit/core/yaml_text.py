"""Reads and writes YAML safely, without YAML 1.1's surprises such as reading `no` as false."""

import re
from collections.abc import Hashable
from typing import Any

import yaml

from cbandit.core.errors import InputError

_MOST_VALUES = (
    1_000_000  # in one document with its aliases expanded, since a few lines can expand to billions
)
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(?:0|[1-9][0-9]*(?:_[0-9]+)*)",
    "float": r"[-+]?(?:(?:[0-9]+\.[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+|\.inf)|\.nan",
    "merge": r"<<",
}


class _Resolver(yaml.resolver.BaseResolver):
    """Types scalars as YAML 1.2 does: `1e-6` is a number, while `no`, `on`, `007`, `1:30` and dates are text."""


for _tag, _pattern in _SCALARS.items():
    _Resolver.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^(?:{_pattern})$"), None)


class _Loader(yaml.SafeLoader):
    """A safe loader that refuses a repeated key, and reads every key as text."""

    yaml_implicit_resolvers = _Resolver.yaml_implicit_resolvers

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen: dict[Hashable, int] = {}
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key {key.value!r} is already on line {seen[key.value]}. Keep one"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen[key.value] = key.start_mark.line + 1
                if key.value != "<<":
                    key.tag = "tag:yaml.org,2002:str"  # a policy or an arm may be named 1 or true
        return node


class _Dumper(yaml.SafeDumper):
    """A dumper that quotes any text which YAML 1.1 or `_Loader` would read as another type, and writes no aliases."""

    yaml_implicit_resolvers = yaml.SafeDumper.yaml_implicit_resolvers | _Resolver.yaml_implicit_resolvers

    def ignore_aliases(self, data: Any) -> bool:
        return True


def unshared(value: Any) -> Any:
    """Return a deep copy in which no list or dict appears twice.

    Setting a key then leaves the other uses of a YAML anchor unchanged. Raises RecursionError if the value contains
    itself, or is too large.
    """
    budget = iter(range(_MOST_VALUES))

    def copy(value: Any) -> Any:
        if next(budget, None) is None:
            raise RecursionError
        if isinstance(value, dict):
            return {key: copy(item) for key, item in value.items()}
        return [copy(item) for item in value] if isinstance(value, list | tuple) else value

    return copy(value)


def _invisible_cause(mark: Any) -> str:
    """Return a sentence about any tab or no-break space near an error, or "".

    These are the commonest causes of broken YAML, and they look like spaces.
    """
    lines = (mark.buffer or "").splitlines()[: mark.line + 2] if mark else []
    for number, line in reversed(list(enumerate(lines, 1))[-3:]):
        for character, name in (("\t", "a tab"), ("\xa0", "a no-break space")):
            if character in line:
                return f" Line {number} has {name}: use plain spaces."
    return ""


def parse_yaml(text: str | bytes, source: str) -> Any:
    """Parse YAML, or raise an InputError whose message starts with `source`."""
    try:
        return unshared(yaml.load(text, _Loader))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        where = f", line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        started = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
        raise InputError(
            f"{source}{where}: not valid YAML: {error.problem}{started}.{_invisible_cause(mark)}"
        ) from error
    except yaml.reader.ReaderError as error:
        raise InputError(f"{source}: not UTF-8 or UTF-16 text ({error.reason}). Save it as UTF-8.") from error
    except RecursionError as error:
        raise InputError(f"{source}: it refers to itself, or holds over {_MOST_VALUES:,} values.") from error
    except (ValueError, KeyError) as error:
        raise InputError(f"{source}: not valid YAML: a value does not suit its tag ({error}).") from error


def dump_yaml(value: Any, inline: bool = False) -> str:
    """Return a value as YAML, with its keys in their own order. `inline` uses brackets and braces throughout."""
    return yaml.dump(
        value,
        Dumper=_Dumper,
        sort_keys=False,
        allow_unicode=True,
        default_flow_style=inline or None,
        width=110,
    )
