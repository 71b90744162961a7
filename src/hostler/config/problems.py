"""Collect everything that is wrong with a config, each problem with its place."""

import difflib
import re
from collections.abc import Iterable

from hostler.errors import ConfigError
from hostler.text import printable

Place = tuple[str | int, ...]

MAX_PROBLEMS = 200


def quoted(word: object) -> str:
    text = str(word)
    return f'"{text[:80]}..."' if len(text) > 80 else f'"{text}"'


def dotted(place: Place) -> str:
    """A key path, with list entries counted from 1."""
    text = ""
    for part in place:
        if isinstance(part, int):
            text += f"[{part + 1}]"
        else:
            text += "." + (part if re.fullmatch(r"[\w-]{1,80}", part) else quoted(part))
    return text.removeprefix(".")


def closest(word: str, known: Iterable[str]) -> str | None:
    by_folded = {name.casefold(): name for name in known}
    matches = difflib.get_close_matches(word[:80].casefold(), by_folded, n=1, cutoff=0.65)
    return by_folded[matches[0]] if matches else None


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about a name that does not exist."""
    names = sorted(known)
    if match := closest(word, names):
        return f'; did you mean "{match}"?'
    return f"; choose from {', '.join(names)}" if 0 < len(names) <= 40 else ""


class Problems:
    def __init__(self, source: str) -> None:
        self.source = source
        self.errors: dict[str, None] = {}
        self.warnings: dict[str, None] = {}
        self._doubted: set[Place] = set()

    def error(self, place: Place, message: str) -> None:
        if len(self.errors) == MAX_PROBLEMS:
            raise ConfigError(*self.errors, f"{self.source}: stopped after {MAX_PROBLEMS} problems")
        self.errors[self._line(place, message)] = None

    def warn(self, place: Place, message: str) -> None:
        self.warnings[self._line(place, message)] = None

    def doubt(self, place: Place) -> None:
        """The value here could not be read, so a check that needs it would only mislead."""
        self._doubted.add(place)

    def unreadable(self, place: Place, message: str) -> None:
        self.error(place, message)
        self.doubt(place)

    def sound(self, table: Place, *keys: str) -> bool:
        """Whether these keys of a table, or with none the whole of it, were read as written."""
        places = [(*table, key) for key in keys] or [table]
        return not any(p[: len(d)] == d[: len(p)] for p in places for d in self._doubted)

    def raise_errors(self) -> None:
        if self.errors:
            raise ConfigError(*self.errors)

    def _line(self, place: Place, message: str) -> str:
        return printable(": ".join(filter(None, (self.source, dotted(place), message))))
