"""Converts records and decisions to table rows and back."""

import hashlib
import json
from typing import Any

from pydantic_core import from_json
from sqlalchemy import RowMapping

from hostler.core.model.reasons import Message, Reason
from hostler.core.model.records import Decision, Job, Record
from hostler.store.codec import decode
from hostler.store.database import Database
from hostler.store.keys import Key
from hostler.store.schema import RECORD_TABLES, SUBJECTS

MAX_MESSAGE = 8000
MAX_INDEXED = 2000  # bytes; PostgreSQL refuses an index entry of 2,700

_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_REPEATED = {
    kind: sorted(set(table.c.keys()) - {"live", "updated_at", "data", "sealed", "counted"})
    for kind, table in RECORD_TABLES.items()
}


def storable(value: Any) -> Any:
    """Escape NULs and lone surrogates, which a forge's JSON can hold and a text column cannot."""
    if not isinstance(value, str) or value.isprintable():
        return value
    return value.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def indexable(value: Any) -> Any:
    """Return a value as an indexed column holds it: a long one is shortened and hashed."""
    value = storable(value)
    if not isinstance(value, str) or len(whole := value.encode()) <= MAX_INDEXED:
        return value
    return f"{value[: MAX_INDEXED // 8]}...{hashlib.sha256(whole).hexdigest()}"


def record_row(kind: str, live: bool, data: dict[str, Any], now: float, key: Key) -> dict[str, Any]:
    """Return a record's row. A live runner's credentials are encrypted; an ended one's dropped."""
    row = {name: indexable(data[name]) for name in _REPEATED[kind]}
    if kind == "runner":
        data = dict(data)
        credentials = data.pop("credentials")
        row["sealed"] = key.seal(credentials, row["id"]) if credentials and live else None
    row.update(live=live, updated_at=now, data=_to_json(data))
    return row


def record_from(kind: str, row: RowMapping, database: Database) -> Record:
    record = record_of(kind, row["id"], row["data"], database)
    if isinstance(record, Job):
        record.live = row["live"]  # a re-run may have ended this attempt
    return record


def record_of(kind: str, record_id: str, data: str, database: Database) -> Record:
    """Decode a stored record. A runner comes without its credentials."""
    try:
        try:
            fields = from_json(data)  # much the quicker, and it shares the strings that repeat
        except ValueError:  # but it refuses a lone surrogate
            fields = json.loads(data)
        return decode(kind, fields)
    except (ValueError, TypeError, KeyError, AttributeError):
        raise database.damaged(f"{kind} {record_id!r} cannot be read") from None


def decision_row(decision: Decision) -> dict[str, Any]:
    return {
        "at": decision.at,
        "kind": decision.kind,
        "message": storable(decision.message[:MAX_MESSAGE]),
        "code": decision.message.code._name_,
        "summary_length": len(storable(decision.message.summary)),
        "warning": decision.warning,
        **{subject: indexable(getattr(decision, subject)) or None for subject in SUBJECTS},
    }


def decision_from(row: RowMapping) -> Decision:
    subjects = {subject: row[subject] or "" for subject in SUBJECTS}
    text, length = row["message"], row["summary_length"] or len(row["message"])
    message = Message(Reason[row["code"] or "OTHER"], text[:length], text[length + len(": ") :])
    return Decision(row["at"], row["kind"], message, warning=row["warning"], **subjects)
