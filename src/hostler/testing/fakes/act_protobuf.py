"""Convert the runner protocol between protobuf, which the real runners speak, and JSON.

Only the fields that the fakes use are known. Others are skipped, as protobuf allows.
"""

import base64
import struct
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]
Fields = dict[int, tuple[str, Any]]  # by number: the name, and a scalar's kind or more fields

RESULTS = [
    f"RESULT_{word}" for word in ("UNSPECIFIED", "SUCCESS", "FAILURE", "CANCELLED", "SKIPPED")
]
_STATE: Fields = {1: ("id", "int"), 2: ("result", "result")}
_NEED: Fields = {2: ("result", "result")}
_TASK: Fields = {
    1: ("id", "int"),
    2: ("workflowPayload", "bytes"),
    3: ("context", "struct"),
    4: ("secrets", ("map", "text")),
    6: ("needs", ("map", _NEED)),
}
_RUNNER: Fields = {1: ("id", "int"), 4: ("name", "text"), 9: ("labels", ["text"])}
_VERSION = ("tasksVersion", "int")
# By method, its request and its reply. A list's kind is in a list.
METHODS: dict[str, tuple[Fields, Fields]] = {
    "Declare": ({1: ("version", "text"), 2: ("labels", ["text"])}, {1: ("runner", _RUNNER)}),
    "FetchTask": ({1: _VERSION}, {1: ("task", _TASK), 2: _VERSION}),
    "FetchSingleTask": ({1: _VERSION, 2: ("handle", "text")}, {1: _VERSION, 2: ("task", _TASK)}),
    "UpdateTask": ({1: ("state", _STATE)}, {1: ("state", _STATE)}),
    "UpdateLog": (
        {1: ("taskId", "int"), 2: ("index", "int"), 3: ("rows", [{2: ("content", "text")}])},
        {1: ("ackIndex", "int")},
    ),
}


def decode(data: bytes, fields: Fields) -> Json:
    message: Json = {}
    for number, raw in _split(data):
        if number in fields:
            name, kind = fields[number]
            if isinstance(kind, list):
                message.setdefault(name, []).append(_value(raw, kind[0]))
            else:
                message[name] = _value(raw, kind)
    return message


def encode(message: Json, fields: Fields) -> bytes:
    present = ((n, message[name], kind) for n, (name, kind) in fields.items() if name in message)
    return b"".join(_field(*each) for each in present)


def _value(raw: Any, kind: Any) -> Any:
    if isinstance(kind, dict):
        return decode(raw, kind)
    return raw.decode() if kind == "text" else RESULTS[raw] if kind == "result" else raw


def _field(number: int, value: Any, kind: Any) -> bytes:
    match kind:
        case "int" | "result":
            whole = RESULTS.index(value) if kind == "result" else int(value)
            return _varint(number << 3) + _varint(whole)
        case ("map", of):
            entries = ({"key": key, "value": each} for key, each in value.items())
            return _field(number, entries, [{1: ("key", "text"), 2: ("value", of)}])
        case [of]:
            return b"".join(_field(number, each, of) for each in value)
        case "struct":
            data = _field(1, value, ("map", "any"))
        case "any" if isinstance(value, int):
            data = _varint(2 << 3 | 1) + struct.pack("<d", value)
        case "any":
            data = (
                _field(5, value, "struct") if isinstance(value, dict) else _field(3, value, "text")
            )
        case "text":
            data = value.encode()
        case "bytes":
            data = base64.b64decode(value)
        case _:
            data = encode(value, kind)
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _split(data: bytes) -> Iterator[tuple[int, int | bytes]]:
    """Yield each field's number and raw value. Runners send only varints and sized fields."""
    stream = iter(data)

    def varint(first: int) -> int:
        return first if first < 128 else first & 127 | varint(next(stream)) << 7

    for first in stream:
        number, has_length = divmod(varint(first), 8)
        value = varint(next(stream))
        yield number, bytes(next(stream) for _ in range(value)) if has_length else value
