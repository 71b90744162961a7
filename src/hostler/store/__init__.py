"""Durable state. SQLAlchemy is imported only on the first use of a name that needs it."""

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
