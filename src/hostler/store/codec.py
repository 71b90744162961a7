"""Converts records to plain JSON data and back, driven by their dataclass fields.

A missing field takes its default and an unknown key is dropped, so adding or removing a field with
a default needs no migration. Renaming a field does need one, or its data is silently lost.
"""

from collections.abc import Callable
from dataclasses import fields
from enum import Enum
from operator import attrgetter, itemgetter, methodcaller
from typing import Any, get_args, get_origin

from hostler.core.model.problem_keys import ProblemKey
from hostler.core.model.reasons import NO_MESSAGE, Message, Reason
from hostler.core.model.records import Record
from hostler.util.sharing import shared

Convert = Callable[[Any], Any]

RECORD_TYPES: dict[str, type[Record]] = {cls.__name__.lower(): cls for cls in get_args(Record)}


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_copy(item) for item in value]
    return value


def _message_to_data(message: Message) -> Any:
    """Return a message as [code, summary, detail], or as plain text if it has no code."""
    if message.code is Reason.OTHER:
        return str(message)
    detail = message.detail
    return [
        message.code._name_,
        message.summary,
        _message_to_data(detail) if isinstance(detail, Message) else detail,
    ]


def _message_from_data(data: Any) -> Message:
    if isinstance(data, str):
        return Message(Reason.OTHER, data) if data else NO_MESSAGE
    code, summary, detail = data
    nested = isinstance(detail, list)
    return Message(Reason[code], summary, _message_from_data(detail) if nested else detail)


def _converters(hint: Any) -> tuple[Convert, Convert] | None:
    """Return functions to JSON data and back, or None if the type needs no conversion."""
    if type(None) in get_args(hint):
        (hint,) = (member for member in get_args(hint) if member is not type(None))
    origin = get_origin(hint) or hint
    if origin in (str, int, float, bool):
        return None
    if origin is Message:
        return _message_to_data, _message_from_data
    if origin is ProblemKey:
        return str, ProblemKey.from_id
    if origin is frozenset:
        return sorted, lambda data: shared(frozenset(data))
    if origin is set:
        return sorted, set
    if origin is tuple:
        return list, tuple
    if origin in (Any, dict, list):
        return _copy, _copy
    if issubclass(origin, tuple) and hasattr(origin, "_fields"):
        return methodcaller("_asdict"), lambda data: origin(**data)
    if issubclass(origin, Enum):
        return attrgetter("_value_"), {member.value: member for member in origin}.__getitem__
    raise TypeError(f"a record cannot store a {hint}")


class _Layout:
    """The stored fields of one record type, worked out once."""

    def __init__(self, kind: str, cls: type[Record]) -> None:
        self.kind = kind
        self.cls: Callable[..., Record] = cls
        stored = [f for f in fields(cls) if not f.metadata.get("volatile")]
        assert stored == list(fields(cls))[: len(stored)], "volatile fields come last"
        self.names = tuple(f.name for f in stored)
        self.keys = tuple(f.metadata.get("stored_as", f.name) for f in stored)
        self.in_order = itemgetter(*self.keys)
        self.values = attrgetter(*self.names)
        converters = ((key, _converters(f.type)) for key, f in zip(self.keys, stored, strict=True))
        self.converted = [(key, *pair) for key, pair in converters if pair]


_BY_KIND = {kind: _Layout(kind, cls) for kind, cls in RECORD_TYPES.items()}
_BY_TYPE = {cls: _BY_KIND[kind] for kind, cls in RECORD_TYPES.items()}


def kind_of(record: Record) -> str:
    return _BY_TYPE[type(record)].kind


def encode(record: Record) -> dict[str, Any]:
    """Return the record's stored fields. The result shares nothing mutable with the record."""
    layout = _BY_TYPE[type(record)]
    data = dict(zip(layout.keys, layout.values(record), strict=True))
    for name, to_data, _ in layout.converted:
        if (value := data[name]) is not None:
            data[name] = to_data(value)
    return data


def decode(kind: str, data: dict[str, Any]) -> Record:
    """Build a record from stored fields. This modifies `data`."""
    layout = _BY_KIND[kind]
    for name, _, from_data in layout.converted:
        if (value := data.get(name)) is not None:
            data[name] = from_data(value)
    try:
        values = layout.in_order(data)  # several times quicker than by name
    except KeyError:
        names = zip(layout.names, layout.keys, strict=True)
        return layout.cls(**{name: data[key] for name, key in names if key in data})
    return layout.cls(*values)
