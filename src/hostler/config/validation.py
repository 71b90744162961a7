"""Validates one table, rewords pydantic's errors, and keeps the keys that were valid.

The valid part goes on to the checks across tables, so one run reports both kinds of error.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, SecretStr, ValidationError
from pydantic_core import ErrorDetails

from hostler.config.problems import Place, Problems, closest, suggestion
from hostler.settings import alternatives, choices

M = TypeVar("M", bound=BaseModel)

_MESSAGES = {
    "missing": "is required",
    "greater_than": "must be more than {gt:g}",
    "greater_than_equal": "must be at least {ge:g}",
    "less_than": "must be less than {lt:g}",
    "less_than_equal": "must be at most {le:.15g}",
    "too_short": "needs at least {min_length}",
    "too_long": "may have at most {max_length} entries",
    "string_too_short": "needs at least {min_length} character(s)",
    "string_type": "must be text, in quotes",
    "value_error": "{error}",
    "assertion_error": "{error}",
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "must be a whole number"),
    **dict.fromkeys(("float_type", "float_parsing", "finite_number"), "must be a number"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "must be true or false"),
    **dict.fromkeys(("list_type", "tuple_type", "set_type", "frozen_set_type"), "must be a list"),
    **dict.fromkeys(("dict_type", "model_type", "model_attributes_type"), "must be a table"),
}
MAX_FIX_ROUNDS = 4


def plain(value: Any) -> Any:
    """Return a deep copy made of dicts and lists."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def validate(model: type[M], table: Any, at: Place, base_dir: Path, problems: Problems) -> M | None:
    """Return the model, with defaults for the wrong keys, or None if a required key is wrong."""
    table = plain(table)
    for attempt in range(MAX_FIX_ROUNDS):
        try:
            return model.model_validate(table, context={"base_dir": base_dir})
        except ValidationError as failure:
            errors = failure.errors(include_url=False)
        if attempt == 0:
            _report(model, table, errors, at, problems)
        for place, error in [(_place(table, error), error) for error in errors]:
            problems.mark_unread((*at, *place))
            _drop(table, place, is_secret=SecretStr in _types_at(model, error["loc"]))
    return None


def _report(
    model: type[BaseModel], table: Any, errors: list[ErrorDetails], at: Place, problems: Problems
) -> None:
    told: set[Place] = set()
    # Unknown keys go first, since a misspelt key explains a missing one.
    for error in sorted(errors, key=lambda error: error["type"] != "extra_forbidden"):
        place = _place(table, error)
        if error["type"] == "extra_forbidden":
            known = [key for kind in _types_at(model, error["loc"][:-1]) for key in _keys(kind)]
            key = str(place[-1])
            problems.error((*at, *place), f"unknown key{_remedy(model, key, known)}")
            if (meant := closest(key, known)) and meant not in _value_at(table, place[:-1]):
                told.add((*place[:-1], meant))
                problems.mark_unread((*at, *place[:-1], meant))
        elif place not in told:  # a union gives one error for each of its members
            told.add(place)
            problems.error((*at, *place), _message(model, error))


def _remedy(model: type[BaseModel], key: str, known: list[str]) -> str:
    for name, field in model.model_fields.items():
        if any(key in _keys(kind) for kind in alternatives(field.annotation)):
            return f'; it belongs in the "{name}" table'
    if key in model.model_fields:
        return "; it belongs above this table's header"
    return suggestion(key, known)


def _message(model: type[BaseModel], error: ErrorDetails) -> str:
    if error["type"] in ("literal_error", "enum"):
        words = [word for kind in _types_at(model, error["loc"]) for word in choices(kind)]
        if words:
            return f"is not a known choice{suggestion(str(error['input']), words)}"
    try:
        return _MESSAGES[error["type"]].format(**error.get("ctx", {}))
    except (KeyError, ValueError, TypeError):
        return error["msg"].replace("Input should", "must").replace("String should", "must")


def _keys(kind: Any) -> dict[str, Any]:
    if not (isinstance(kind, type) and issubclass(kind, BaseModel)):
        return {}
    return {field.alias or name: field.annotation for name, field in kind.model_fields.items()}


def _types_at(model: type[BaseModel], location: Place) -> list[Any]:
    kinds: list[Any] = [model]
    for part in location:
        inner = [
            _keys(kind)[part] for kind in kinds if isinstance(part, str) and part in _keys(kind)
        ]
        inner = inner or [arg for kind in kinds if not choices(kind) for arg in get_args(kind)]
        kinds = [kind for annotation in inner for kind in alternatives(annotation)] or kinds
    return kinds


def _place(table: Any, error: ErrorDetails) -> Place:
    """Return the error's key path, without the parts that name a member of a union."""
    place: list[str | int] = []
    for part in error["loc"]:
        in_list = isinstance(table, list) and isinstance(part, int) and part < len(table)
        if in_list or (isinstance(table, dict) and part in table):
            place.append(part)
            table = table[part]
    return (*place, error["loc"][-1]) if error["type"] == "missing" else tuple(place)


def _value_at(table: Any, place: Place) -> Any:
    try:
        for part in place:
            table = table[part]
    except (LookupError, TypeError):
        return {}
    return table


def _drop(table: Any, place: Place, *, is_secret: bool) -> None:
    """Remove the nearest key that holds the wrong value. A secret gets a placeholder instead."""
    for length in range(len(place), 0, -1):
        holder, key = _value_at(table, place[: length - 1]), place[length - 1]
        if isinstance(holder, dict) and is_secret:
            holder[key] = SecretStr("unreadable")
            return
        if isinstance(holder, dict) and key in holder:
            del holder[key]
            return
