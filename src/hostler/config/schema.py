"""The config's JSON Schema, made from the models of the server, the pools and every adapter.

It describes the file, so it allows what people may write, such as "5m", and not what that becomes.
"""

from contextlib import suppress
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema
from pydantic_core import core_schema

from hostler import settings
from hostler.config import shapes
from hostler.config.caches import CacheConfig
from hostler.config.models import PoolConfig
from hostler.config.notify import NotifyConfig
from hostler.config.plugins import Kinds
from hostler.config.server import ServerConfig
from hostler.config.teams import TeamConfig
from hostler.config.values import NAME
from hostler.forges.port import Forge
from hostler.providers.port import Provider

Json = dict[str, Any]

_TEXT: Json = {"type": "string"}
_BOUNDS = {"gt": "exclusiveMinimum", "ge": "minimum", "lt": "exclusiveMaximum", "le": "maximum"}
_DEFS = "#/definitions/"


def _amount(examples: list[str], meaning: str) -> Json:
    shape = {"type": ["string", "number"], "pattern": r"^\s*[0-9.]", "minimum": 0}
    return shape | {"examples": examples, "title": meaning}


_WRITTEN_AS: dict[object, Json] = {
    settings.parse_duration: _amount(["90s", "1h30m"], "A duration; a bare number is seconds."),
    settings.parse_size: _amount(["512MiB", "2g"], "A size; a bare number is bytes."),
    settings.parse_url: _TEXT | {"pattern": r"^\s*[Hh][Tt][Tt][Pp][Ss]?://"},
    settings.resolve_path: _TEXT | {"title": "A path, relative to this file."},
}
_ITEMS_FOR_A_TABLE: dict[object, Json] = {  # tables that may be written as a list, or as one item
    shapes.as_allowed: {"type": "number"},
    shapes.images_by_name: _TEXT,
}
_SECRET = _TEXT | {"title": 'A secret: "env:NAME", "file:PATH" or the value itself.'}


class _AsWritten(GenerateJsonSchema):
    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> Json:
        reader = schema["function"]["function"]
        read = self.generate_inner(schema["schema"])
        if reader in _WRITTEN_AS:
            return _WRITTEN_AS[reader] | {k: v for k, v in read.items() if k in _BOUNDS.values()}
        if item := _ITEMS_FOR_A_TABLE.get(reader):
            return {"anyOf": [read, {"type": "array", "items": item}, item, _TEXT]}
        if read.get("format") == "password":
            return dict(_SECRET)
        if schema["schema"]["type"] == "model-fields":  # a check of a whole table
            return read
        if getattr(reader, "__name__", "") == "_as_people_write_it":
            return read
        if reader is settings.split_commas:
            return read | {"type": ["array", "string"]}
        return _also_text(read)

    def nullable_schema(self, schema: core_schema.NullableSchema) -> Json:
        return self.generate_inner(schema["schema"])  # TOML has no null

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> Json:
        return {k: v for k, v in super().default_schema(schema).items() if v is not None}

    def model_field_schema(self, schema: core_schema.ModelField) -> Json:
        field = super().model_field_schema(schema)
        if field.get("type") != "array":
            return field
        default = {"default": field.pop("default")} if "default" in field else {}
        return {"anyOf": [field, field.get("items", {})], **default}  # one value is a list of one

    def model_fields_schema(self, schema: core_schema.ModelFieldsSchema) -> Json:
        """Each key's description says what it means, and then how its value is written."""
        table = super().model_fields_schema(schema)
        for key in table["properties"].values():
            if words := f"{key.get('description', '')} {key.pop('title', '')}".split():
                key["description"] = " ".join(words)
        return table

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _also_text(read: Json) -> Json:
    """Any other reader takes short forms as well: text for a table, lines for a text."""
    if read.get("type") == "array":
        return read | {"items": {"anyOf": [read.get("items", {}), _TEXT]}}
    if read.get("type") == "string":
        return {"type": ["string", "number", "array"]}
    if read.get("additionalProperties") == _TEXT:
        read = read | {"additionalProperties": {"type": ["string", "number"]}}
    return {"anyOf": [read, _TEXT]}


def _adapters(noun: str, port: type) -> dict[str, Any]:
    """By kind. One that cannot be loaded is None, and its table may then have any keys."""
    kinds = Kinds(noun, port)
    adapters = dict.fromkeys(kinds.names)
    for kind in adapters:
        with suppress(ValueError):
            adapters[kind] = kinds.load(kind)
    return adapters


def _tables(each: Json) -> Json:
    names = {"pattern": f"^{NAME.pattern}$"}
    return {"type": "object", "propertyNames": names, "additionalProperties": each}


def config_schema() -> Json:
    ports = {"forge": _adapters("forge", Forge), "provider": _adapters("provider", Provider)}
    models: list[type[settings.Settings]] = [ServerConfig, CacheConfig, NotifyConfig, PoolConfig]
    models.append(TeamConfig)
    for adapter in (a for adapters in ports.values() for a in adapters.values() if a):
        models += [adapter.Config, adapter.PoolOptions]
    made, shared = models_json_schema(
        [(model, "validation") for model in dict.fromkeys(models)],
        ref_template=_DEFS + "{model}",
        schema_generator=_AsWritten,
    )
    ref = {model: schema for (model, _), schema in made.items()}
    tables = {model: shared["$defs"][to["$ref"].removeprefix(_DEFS)] for model, to in ref.items()}
    sections = {"server": ref[ServerConfig], "pools": _tables(ref[PoolConfig])}
    sections["notify"] = _tables(ref[NotifyConfig])
    sections["caches"] = _tables(ref[CacheConfig])
    sections["teams"] = _tables(ref[TeamConfig])
    for noun, adapters in ports.items():
        by_kind = [
            {"if": {"required": ["kind"], "properties": {"kind": {"const": kind}}}}
            | {"then": ref[adapter.Config]}
            for kind, adapter in adapters.items()
            if adapter
        ]
        kind = {"required": ["kind"], "properties": {"kind": {"enum": list(adapters)}}}
        sections[f"{noun}s"] = _tables({"type": "object", **kind, "allOf": by_kind})
        # A schema cannot follow a name to its kind, so any kind's options will do.
        options = [ref[adapter.PoolOptions] for adapter in adapters.values() if adapter]
        tables[PoolConfig]["properties"][noun] = _tables({"anyOf": options})
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "hostler.toml",
        "type": "object",
        "required": ["pools"],
        "additionalProperties": False,
        "properties": sections,
        "definitions": _with_standard_bounds(shared["$defs"]),
    }


def _with_standard_bounds(value: Any) -> Any:
    """Pydantic leaves a bound under its own name when a reader stands before it."""
    if isinstance(value, list):
        return [_with_standard_bounds(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {_BOUNDS.get(key, key): _with_standard_bounds(item) for key, item in value.items()}
