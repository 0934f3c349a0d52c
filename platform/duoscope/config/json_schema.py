"""JSON Schemas of job and space files, for editors. They describe the files as written, short forms included."""

from collections.abc import Mapping
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from duoscope.config.settings import Listed, Settings
from duoscope.config.space import Dimension, Space

Schema = dict[str, Any]
#: Dotted keys that lead into a mapping, whose own keys are not fixed.
_FREE_KEYS: Schema = {r"^(job|variants|data\.columns|topic_columns)\.": {}}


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
        if schema["cls"] is Dimension:
            found["properties"]["log-uniform"] = found["properties"]["log_uniform"]
        return found


def _schema_of(settings: type[Settings]) -> Schema:
    return settings.model_json_schema(schema_generator=_AsWritten)


def space_schema() -> Schema:
    return {"$schema": _AsWritten.schema_dialect, **_schema_of(Space), "title": "Duoscope search space"}


def job_schema(kinds: Mapping[str, type[Settings]]) -> Schema:
    """`kinds` are the settings of each kind of job. Nothing is required, since `--set` may give it."""
    definitions: Schema = {}
    keys_by_kind: dict[str, Schema] = {}
    for kind, settings in kinds.items():
        schema = _schema_of(settings)
        definitions |= schema.get("$defs", {})
        keys = _with_dotted_keys(schema["properties"], definitions)
        if "data" in keys:  # `data: PATH` is short for `data: {path: PATH}`
            keys["data"] = {"anyOf": [keys["data"], {"type": "string"}]}
        keys_by_kind[kind] = keys
    del definitions["DataSettings"]["required"]
    # A trial's settings may stand beside the campaign's.
    keys_by_kind["tune"] = keys_by_kind["build"] | keys_by_kind["train"] | keys_by_kind["tune"]
    return {
        "$schema": _AsWritten.schema_dialect,
        "title": "Duoscope job",
        "type": "object",
        "properties": {"kind": {"enum": list(kinds), "default": "build"}},
        "allOf": [_keys_of_kind(kind, keys) for kind, keys in keys_by_kind.items()],
        "$defs": definitions,
    }


def _keys_of_kind(kind: str, keys: Schema) -> Schema:
    """The rule that a job of this kind has no other keys. A job that names no kind is a build."""
    required = [] if kind == "build" else ["kind"]
    return {
        "if": {"properties": {"kind": {"const": kind}}, "required": required},
        "then": {"properties": keys, "additionalProperties": False, "patternProperties": _FREE_KEYS},
    }


def _with_dotted_keys(properties: Schema, definitions: Schema) -> Schema:
    """`properties`, and the keys of each nested section as `section.key`."""
    found = dict(properties)
    for key, value in properties.items():
        definition = value.get("$ref", "").rpartition("/")[2]
        section = definitions.get(definition, {}).get("properties", {})
        for below, schema in _with_dotted_keys(section, definitions).items():
            found[f"{key}.{below}"] = schema
    return found
