"""JSON Schemas of job and space files, for editors. They describe the files as written, short forms included."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from duoscope.config.settings import Listed, Settings
from duoscope.config.space import Dimension, Space

Schema = dict[str, Any]


class _AsWritten(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        return {**super().str_schema(schema), "type": ["string", "number"]}  # an editor takes `name: 007` for a number

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        found = super().function_before_schema(schema)
        listed = schema["function"]["function"] is Listed.func
        return {"anyOf": [found, {"type": ["string", "number"]}]} if listed else found

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        found = super().model_schema(schema)
        properties = found["properties"]
        # A setting's `#:` comment is its description.
        for kind in reversed(schema["cls"].__mro__):
            if issubclass(kind, Settings):
                for comment, key in re.findall(r"((?:^ +#: .*\n)+) +(\w+):", inspect.getsource(kind), re.MULTILINE):
                    if key in properties:
                        properties[key]["description"] = " ".join(comment.replace("#:", "").split())
        if schema["cls"] is Dimension:
            properties["log-uniform"] = properties["log_uniform"]
        return found


def _schema_of(settings: type[Settings]) -> Schema:
    return settings.model_json_schema(schema_generator=_AsWritten)


def space_schema() -> Schema:
    return {"$schema": _AsWritten.schema_dialect, **_schema_of(Space), "title": "Duoscope search space"}


def job_schema(kinds: Mapping[str, type[Settings]]) -> Schema:
    """`kinds` are the settings of each kind of job. Nothing is required, since `--set` may give it."""
    definitions: Schema = {}
    keys: dict[str, Schema] = {}
    for kind, settings in kinds.items():
        schema = _schema_of(settings)
        definitions |= schema.get("$defs", {})
        keys[kind] = _with_dotted_keys(schema["properties"], definitions)
        if "data" in keys[kind]:
            keys[kind]["data"] = {"anyOf": [keys[kind]["data"], {"type": "string"}]}
    definitions["DataSettings"].pop("required")
    keys["tune"] = keys["build"] | keys["train"] | keys["tune"]  # a trial's settings may stand beside the campaign's
    return {
        "$schema": _AsWritten.schema_dialect,
        "title": "Duoscope job",
        "type": "object",
        "properties": {"kind": {"enum": list(kinds), "default": "build"}},
        "allOf": [
            {
                "if": {"properties": {"kind": {"const": kind}}, "required": [] if kind == "build" else ["kind"]},
                "then": {"properties": properties, "additionalProperties": False, "patternProperties": _FREE_KEYS},
            }
            for kind, properties in keys.items()
        ],
        "$defs": definitions,
    }


#: Dotted keys that lead into a mapping, whose own keys are not fixed.
_FREE_KEYS: Schema = {r"^(job|variants|data\.columns|topic_columns)\.": {}}


def _with_dotted_keys(properties: Schema, definitions: Schema) -> Schema:
    found = dict(properties)
    for key, value in properties.items():
        if section := definitions.get(value.get("$ref", "").rpartition("/")[2], {}).get("properties"):
            found |= {f"{key}.{below}": each for below, each in _with_dotted_keys(section, definitions).items()}
    return found
