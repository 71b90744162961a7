"""Durable state, in SQLite or PostgreSQL.

The control loop commits each step's records and decisions in one transaction. At start, the live
records are loaded into the core. Ended records stay as history until they are pruned. Read
`store.py` first.

- Writing: `batch.py` copies a step, `codec.py` and `rows.py` turn records into rows, and `bulk.py`
  inserts them. `schema.py` has the tables; `versions.py` and `migrations/` upgrade them.
- Reading the past: `history.py`. `opening.py` opens a state without its lock.
- `costs.py` keeps the daily sums of cost, which outlive history.
- The two databases: `database.py` is their interface, and `locations.py` parses `server.state`.
- SQLite: `sqlite.py`, its `files.py`, its `lock.py`, and `reserve.py` for a full disk.
- PostgreSQL: `postgres.py`, `postgres_tls.py`, and the leader lock in `election.py`.
- `keys.py` encrypts runners' credentials. `copying.py` makes backups and moves a state.

SQLAlchemy is slow to load, so the names here are imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hostler.store.batch import Batch
    from hostler.store.history import History
    from hostler.store.opening import read_secret
    from hostler.store.store import Store

__all__ = ["Batch", "History", "Store", "read_secret"]

_MODULES = {"Batch": "batch", "History": "history", "Store": "store", "read_secret": "opening"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
