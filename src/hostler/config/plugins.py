"""Finds adapters through entry points, and imports only those that the config uses."""

import os
import sys
from functools import cached_property, lru_cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from hostler.config.problems import quoted, suggestion


@lru_cache(maxsize=4)
def _installed(group: str, _import_path: object) -> dict[str, EntryPoint]:
    """Return the group's entry points. Finding them is slow, and only an install changes them."""
    return {entry.name.lower(): entry for entry in entry_points(group=group)}


class Kinds:
    """The installed adapters of one port, by their `kind`."""

    def __init__(self, noun: str, port: type) -> None:
        self.noun = noun
        self.port = port

    @cached_property
    def _entries(self) -> dict[str, EntryPoint]:
        changed = tuple(
            (path, Path(path).stat().st_mtime_ns) for path in sys.path if os.access(path, os.F_OK)
        )
        return _installed(f"hostler.{self.noun}s", changed)

    @property
    def names(self) -> list[str]:
        return sorted(self._entries)

    def load(self, kind: object) -> Any:
        """Import and return the adapter's class. Raises a `ValueError` that says what to fix."""
        if not isinstance(kind, str):
            cause = "is required" if kind is None else "must be text, in quotes"
            raise ValueError(cause + suggestion("", self._entries))
        if kind not in self._entries:
            hint = suggestion(kind, self._entries)
            raise ValueError(f"no {self.noun} of kind {quoted(kind)} is installed{hint}")
        entry = self._entries[kind]
        try:
            adapter = entry.load()
        except ModuleNotFoundError as error:
            raise ValueError(f"{quoted(kind)} needs {error.name}; {_remedy(entry)}") from None
        except Exception as error:  # anybody's code
            cause = f"{type(error).__name__}: {error}"
            raise ValueError(f"cannot load {entry.value}: {cause}") from None
        is_adapter = isinstance(adapter, type) and issubclass(adapter, self.port)
        if not (is_adapter and hasattr(adapter, "Config")):
            raise ValueError(f"{entry.value} is not a {self.port.__name__} with a Config")
        return adapter


def _remedy(entry: EntryPoint) -> str:
    """Say which extra to install: the entry point's own, or else the one named like the kind."""
    if entry.dist is None:
        return "install it"
    offered = entry.dist.metadata.get_all("Provides-Extra") or []
    extras = entry.extras or [extra for extra in offered if extra == entry.name]
    if not extras:
        return f"install it, or install {entry.dist.name} again"
    return f'run: pip install "{entry.dist.name}[{",".join(extras)}]"'
