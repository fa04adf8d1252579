"""Generates the JSON schema of a config as users write it, shorthands included.

Editors use the schema to complete and explain keys. It admits every valid config, and some that `cbandit check`
refuses.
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
    """Return the docstring under each field of a settings class, by field name.

    pydantic can read these too, but would then do so at every start of the program.
    """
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
    """A schema generator that also admits the shorthands which the settings' validators expand."""

    def definitions_schema(self, schema: Any) -> Schema:
        """Keep the specs that are used in several places, whose keys `_named_forms` may need before their turn."""
        self._shared_specs = {definition["ref"]: definition for definition in schema["definitions"]}
        return super().definitions_schema(schema)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def field_is_required(self, field: Any, total: bool) -> bool:
        """Require no field, since presets and other keys fill in many that have no default."""
        return False

    def model_schema(self, schema: Any) -> Schema:
        """Describe each key by its docstring. A `kind` that has none takes the class's docstring."""
        generated = super().model_schema(schema)
        texts = {"kind": generated.get("description", "Which kind it is.")} | descriptions(schema["cls"])
        for name, key in generated.get("properties", {}).items():
            if name in texts:
                key["description"] = texts[name]
        return generated

    def tagged_union_schema(self, schema: Any) -> Schema:
        """Admit each member of the union, a bare word for its kind, and the names of presets or problems."""
        choices = map(self.generate_inner, schema["choices"].values())
        members = list({json.dumps(choice): choice for choice in choices}.values())  # without repeats
        if schema["discriminator"] == "kind":
            members.append({"enum": list(schema["choices"])})
            if "copula" in schema["choices"]:
                members += self._named_forms(schema["choices"]["copula"], {"enum": list(NAMED)})
        elif "composed" in schema["choices"]:
            names = {"anyOf": [{"enum": list(PRESETS)}, {"type": "string", "pattern": f"^{ALWAYS}"}]}
            members += self._named_forms(schema["choices"]["composed"], names, grid=_GRID)
        return {"anyOf": members}

    def _named_forms(self, spec: Any, names: Schema, **extra_keys: Schema) -> list[Schema]:
        """Return the two ways to write a preset or a standard problem: its name alone, or as `kind` with changes."""
        if spec["type"] == "definition-ref":
            spec = self._shared_specs[spec["schema_ref"]]
        keys = self.resolve_ref_schema(self.generate_inner(spec))["properties"] | extra_keys
        keys["kind"] = names | {"description": "The name of what the other keys change."}
        return [names, {"type": "object", "properties": keys, "required": ["kind"]}]

    def function_before_schema(self, schema: Any) -> Schema:
        """Admit the shorthands that a "before" validator expands: a word, a number, or one item for a list."""
        inner = self.generate_inner(schema["schema"])
        if "properties" in inner:  # this validator only checks a spec's keys
            return inner
        if inner.get("type") == "array" and "items" in inner:
            item = {"anyOf": [inner["items"], {"type": "string"}]}
            return {"anyOf": [inner | {"items": item}, item]}
        return {"anyOf": [inner, {"type": ["string", "number"]}]}

    def function_plain_schema(self, schema: Any) -> Schema:
        return {}

    def str_schema(self, schema: Any) -> Schema:
        """Admit a number where text is expected, since a column or an arm may be named by one."""
        return super().str_schema(schema) | {"type": ["string", "number"]}


def _references(schema: Schema) -> set[str]:
    """Return the names of the definitions that a union, or a mapping to a union, has as its members."""
    members = [*schema.get("anyOf", []), *schema.get("patternProperties", {}).values()]
    direct = {schema["$ref"].rpartition("/")[2]} if "$ref" in schema else set()
    return direct.union(*map(_references, members))


def schema_text() -> str:
    """Return the schema of a config as JSON text."""
    schema = Config.model_json_schema(schema_generator=_AsWritten)
    policies = schema["properties"]["policies"]
    for name in _references(policies):
        schema["$defs"][name]["properties"]["grid"] = _GRID
    # `environments` and `policies` may also be lists of names, and `policies` may be a single name.
    environments = schema["properties"]["environments"]
    named = {"type": "array", "items": {"enum": list(NAMED)}}
    description = environments.pop("description")
    schema["properties"]["environments"] = {"anyOf": [environments, named], "description": description}
    listed = {"enum": list(PRESETS)}, {"type": "string"}
    forms = [policies, {"type": "array", "items": {"anyOf": listed}}, *listed]
    schema["properties"]["policies"] = {"anyOf": forms, "description": policies.pop("description", "")}
    heading = {"$schema": _AsWritten.schema_dialect, "title": "A cbandit config"}
    return json.dumps(schema | heading, indent=1, ensure_ascii=False)
