"""The JSON schema of a config as it is written, shorthands and all.

It is for completing and explaining keys. It admits every valid config, and `cbandit check` has the last word.
"""

import ast
import inspect
import json
import textwrap
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from cbandit.agents.presets import PRESETS
from cbandit.core.policy_names import ALWAYS
from cbandit.experiment.configs.config import Config
from cbandit.problems.named import NAMED

Schema = dict[str, Any]
_GRID = {
    "type": "object",
    "additionalProperties": {"type": "array"},
    "description": "A list of values for each dotted key of this policy. The best setting is picked.",
}


def descriptions(spec: type) -> dict[str, str]:
    """The docstring under each field. pydantic can read them too, but would do so at every start."""
    found = {}
    for base in reversed(spec.__mro__):
        if base.__module__.startswith("cbandit."):
            (definition,) = ast.parse(textwrap.dedent(inspect.getsource(base))).body
            for statement, following in pairwise(getattr(definition, "body", [])):
                match statement, following:
                    case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(
                        value=ast.Constant(value=str(text))
                    ):
                        found[name] = " ".join(text.split())
    return found


class _AsWritten(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def field_is_required(self, field: Any, total: bool) -> bool:
        """Presets and other keys fill in many that have no default."""
        return False

    def model_schema(self, schema: Any) -> Schema:
        own = super().model_schema(schema)
        texts = {"kind": own.get("description", "Which kind it is.")} | descriptions(schema["cls"])
        for name, key in own.get("properties", {}).items():
            key |= {"description": texts[name]} if name in texts else {}
        return own

    def tagged_union_schema(self, schema: Any) -> Schema:
        members = list(
            {json.dumps(own): own for own in map(self.generate_inner, schema["choices"].values())}.values()
        )
        if schema["discriminator"] == "kind":
            members.append({"enum": list(schema["choices"])})
            if "copula" in schema["choices"]:
                members += self._named(schema["choices"]["copula"], {"enum": list(NAMED)})
        elif "composed" in schema["choices"]:
            names = {"anyOf": [{"enum": list(PRESETS)}, {"type": "string", "pattern": f"^{ALWAYS}"}]}
            members += self._named(schema["choices"]["composed"], names, grid=_GRID)
        return {"anyOf": members}

    def _named(self, spec: Any, names: Schema, **more: Schema) -> list[Schema]:
        """A preset's or a problem's name, alone or as the `kind` beside the keys that it changes."""
        keys = self.resolve_ref_schema(self.generate_inner(spec))["properties"] | more
        keys["kind"] = names | {"description": "The name of what the other keys change."}
        return [names, {"type": "object", "properties": keys, "required": ["kind"]}]

    def function_before_schema(self, schema: Any) -> Schema:
        """A validator that comes first is there to take a shorthand: a word, a number, or one item for a list."""
        inner = self.generate_inner(schema["schema"])
        if "properties" in inner:  # a spec's own check of its keys
            return inner
        if inner.get("type") == "array" and "items" in inner:
            item = {"anyOf": [inner["items"], {"type": "string"}]}
            return {"anyOf": [inner | {"items": item}, item]}
        return {"anyOf": [inner, {"type": ["string", "number"]}]}

    def function_plain_schema(self, schema: Any) -> Schema:
        return {}

    def str_schema(self, schema: Any) -> Schema:
        """A column or an arm may be named by a number."""
        return super().str_schema(schema) | {"type": ["string", "number"]}


def _references(schema: Schema) -> set[str]:
    """The definitions that a union, or a mapping to one, names as its members."""
    members = [*schema.get("anyOf", []), *schema.get("patternProperties", {}).values()]
    own = {schema["$ref"].rpartition("/")[2]} if "$ref" in schema else set()
    return own.union(*map(_references, members))


def schema_text() -> str:
    schema = Config.model_json_schema(schema_generator=_AsWritten)
    policies = schema["properties"]["policies"]
    for name in _references(policies):
        schema["$defs"][name]["properties"]["grid"] = _GRID
    environments = schema["properties"]["environments"]
    named = {"type": "array", "items": {"enum": list(NAMED)}}
    description = environments.pop("description")
    schema["properties"]["environments"] = {"anyOf": [environments, named], "description": description}
    listed = {"enum": list(PRESETS)}, {"type": "string"}
    forms = [policies, {"type": "array", "items": {"anyOf": listed}}, *listed]
    schema["properties"]["policies"] = {"anyOf": forms, "description": policies.pop("description", "")}
    heading = {"$schema": _AsWritten.schema_dialect, "title": "A cbandit config"}
    return json.dumps(schema | heading, indent=1, ensure_ascii=False)
