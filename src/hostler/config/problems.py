"""Collects everything that is wrong with a config, each problem with its key path."""

import difflib
import re
from collections.abc import Iterable
from functools import lru_cache
from heapq import nlargest
from itertools import pairwise

from hostler.errors import ConfigError
from hostler.util.text import printable

Place = tuple[str | int, ...]

MAX_PROBLEMS = 200
MAX_COMPARED = 20  # names, by difflib, which is slow


def quoted(word: object) -> str:
    text = str(word)
    return f'"{text[:80]}..."' if len(text) > 80 else f'"{text}"'


def dotted(place: Place) -> str:
    """Return a key path such as pools.small.labels[1]. List entries count from 1."""
    text = ""
    for part in place:
        if isinstance(part, int):
            text += f"[{part + 1}]"
        else:
            text += "." + (part if re.fullmatch(r"[\w-]{1,80}", part) else quoted(part))
    return text.removeprefix(".")


def closest(word: str, known: Iterable[str]) -> str | None:
    """Return the known name that `word` is most likely a misspelling of, or None."""
    by_folded = {name.casefold(): name for name in known}
    folded = word[:80].casefold()
    pairs = _pairs(folded)
    likely = nlargest(MAX_COMPARED, by_folded, key=lambda name: _share(pairs, _pairs(name)))
    matches = difflib.get_close_matches(folded, likely, n=1, cutoff=0.65)
    return by_folded[matches[0]] if matches else None


@lru_cache(maxsize=2048)
def _pairs(name: str) -> frozenset[str]:
    """Return the name's pairs of adjacent letters, for a quick measure of likeness."""
    return frozenset(map("".join, pairwise(f" {name[:80]} ")))


def _share(ours: frozenset[str], theirs: frozenset[str]) -> float:
    return len(ours & theirs) / (len(ours) + len(theirs))


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return "; did you mean ...?" or a list of choices, to end a message about an unknown name."""
    names = sorted(known)
    if match := closest(word, names):
        return f'; did you mean "{match}"?'
    return f"; choose from {', '.join(names)}" if 0 < len(names) <= 40 else ""


class Problems:
    """The errors and warnings so far, and the keys whose values could not be read."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.errors: dict[str, None] = {}
        self.warnings: dict[str, None] = {}
        self._unread: set[Place] = set()
        self._above_unread: set[Place] = set()

    def error(self, place: Place, message: str) -> None:
        if len(self.errors) == MAX_PROBLEMS:
            raise ConfigError(*self.errors, f"{self.source}: stopped after {MAX_PROBLEMS} problems")
        self.errors[self._line(place, message)] = None

    def warn(self, place: Place, message: str) -> None:
        self.warnings[self._line(place, message)] = None

    def mark_unread(self, place: Place) -> None:
        """Note that this value could not be read, so checks that need it can be skipped."""
        self._unread.add(place)
        self._above_unread.update(place[:depth] for depth in range(len(place)))

    def unreadable(self, place: Place, message: str) -> None:
        """Report an error, and mark its value as unread."""
        self.error(place, message)
        self.mark_unread(place)

    def was_read(self, table: Place, *keys: str) -> bool:
        """Whether these keys of a table, or with none the whole of it, were read as written."""
        places = [(*table, key) for key in keys] or [table]
        holders = (place[:depth] for place in places for depth in range(len(place) + 1))
        return self._above_unread.isdisjoint(places) and self._unread.isdisjoint(holders)

    def raise_errors(self) -> None:
        if self.errors:
            raise ConfigError(*self.errors)

    def _line(self, place: Place, message: str) -> str:
        return printable(": ".join(filter(None, (self.source, dotted(place), message))))
