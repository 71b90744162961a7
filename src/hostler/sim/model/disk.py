"""Hold the committed records. At a restart they pass through the real store's codec and JSON."""

import json
import marshal
from collections.abc import Callable
from dataclasses import fields
from operator import attrgetter
from typing import Any, get_args

from hostler.core.model.records import Memo, Record
from hostler.store.codec import decode, encode, kind_of

STORED = {
    cls: tuple(field.name for field in fields(cls) if not field.metadata.get("volatile"))
    for cls in get_args(Record)
}
VALUES: dict[type, Callable[[Any], tuple[Any, ...]]] = {
    cls: attrgetter(*names) for cls, names in STORED.items()
}


def _copy(values: tuple[Any, ...]) -> Any:
    """A deep copy of plain data. Only a memo's value is ever changed in place."""
    return marshal.loads(marshal.dumps(values))


class Disk:
    def __init__(self) -> None:
        self.records: dict[tuple[type[Record], str], Record] = {}  # the core's own objects
        self._values: dict[Record, tuple[Any, ...]] = {}  # as they were committed

    def commit(self, records: list[Record]) -> None:
        stored, committed = self.records, self._values
        for record in records:
            cls = type(record)
            key = (cls, record.id)
            old, live = stored.get(key), record.live
            if old is not None and not (live and old is record):
                del committed[old], stored[key]
            if live:
                values = VALUES[cls](record)
                stored[key] = record
                committed[record] = _copy(values) if cls is Memo else values

    def load(self) -> list[Record]:
        loaded = []
        for record, values in self._values.items():
            cls: Any = type(record)
            data = encode(cls(**dict(zip(STORED[cls], values, strict=True))))
            loaded.append(decode(kind_of(record), json.loads(json.dumps(data))))
        self.records, self._values = {}, {}
        self.commit(loaded)
        return loaded

    def uncommitted(self) -> tuple[str, str] | None:
        """Return a record that the core has changed without storing it, and those fields."""
        for record, then in self._values.items():
            if (now := VALUES[type(record)](record)) != then:
                triples = zip(STORED[type(record)], then, now, strict=True)
                return record.id, ", ".join(name for name, old, new in triples if old != new)
        return None
