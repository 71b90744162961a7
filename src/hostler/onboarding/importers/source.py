"""`Source`: a table of the old settings that remembers which keys have been read."""

from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from hostler.config.problems import Place, dotted
from hostler.errors import ConfigError
from hostler.onboarding.importers.placeholders import placeholder
from hostler.util.text import printable

_TRUTH = {"true": True, "false": False}


class Source:
    """Keys match in any letter case, as in Go. A key that is absent or empty reads as None.

    So does one that holds a placeholder. Its place then goes in `unresolved`, which all the
    tables of an import share, so that no default stands in for it unnoticed.
    """

    def __init__(self, file: str, data: Any, unresolved: dict[str, str], at: Place = ()) -> None:
        self.file = file
        self.at = at
        self.unresolved = unresolved
        if not isinstance(data, dict):
            raise self.error("must be a table of keys and values")
        self.data: dict[str, Any] = data
        self._spelling: dict[str, str] = {key.strip().lower(): key for key in data}
        self._read: set[str] = set()
        self._parts: list[Source] = []
        self._tables: dict[Place, Source] = {}

    def place(self, key: str = "") -> str:
        at = (*self.at, self.spelling(key)) if key else self.at
        return printable(": ".join(filter(None, (self.file, dotted(at)))))

    def error(self, message: str, key: str = "") -> ConfigError:
        return ConfigError(f"{self.place(key)}: {message}")

    def __contains__(self, key: str) -> bool:
        return key.lower() in self._spelling

    def respell(self, **theirs: str) -> None:
        """Read keys under other names. Each keyword is the name to use, and its value the key."""
        for name, key in theirs.items():
            if key in self:
                self._spelling[name] = self._spelling.pop(key.lower())

    def value(self, key: str) -> Any:
        return self._known(self.raw(key), key)

    def _known(self, value: Any, key: str) -> Any:
        if words := placeholder(value, key):
            self.unresolved[self.place(key)] = words
        return None if words else value

    def raw(self, key: str) -> Any:
        """Read a value even if it is a placeholder, to learn only whether or how it is given."""
        self._read.add(key.lower())
        value = self.data.get(self._spelling.get(key.lower(), ""))
        value = value.strip() if isinstance(value, str) else value
        return None if value in ("", [], {}) else value

    def skip(self, *keys: str) -> None:
        """Mark keys as read, because they mean nothing outside the other program."""
        self._read.update(key.lower() for key in keys)

    def skip_all(self) -> None:
        self.skip(*self._spelling)
        self._parts.clear()

    def text(self, key: str) -> str | None:
        value = self.value(key)
        if isinstance(value, dict | list | bool):
            raise self.error("must be text", key)
        return None if value is None else str(value)

    def number(self, key: str) -> float | None:
        if (value := self.value(key)) is None:
            return None
        with suppress(ValueError, TypeError):
            if not isinstance(value, bool) and abs(float(value)) < 2**63:
                return float(value)
        raise self.error("must be a number", key)

    def count(self, key: str) -> int | None:
        if (number := self.number(key)) is not None and number % 1:
            raise self.error("must be a whole number", key)
        return None if number is None else int(number)

    def flag(self, key: str) -> bool | None:
        if (value := self.value(key)) is not None and str(value).lower() not in _TRUTH:
            raise self.error("must be true or false", key)
        return None if value is None else _TRUTH[str(value).lower()]

    def words(self, key: str) -> list[str]:
        """Read a list of texts, or one text with commas."""
        value = self.value(key) or []
        items = value.split(",") if isinstance(value, str) else value
        if not isinstance(items, list) or any(isinstance(item, dict | list) for item in items):
            raise self.error("must be a list of texts", key)
        return [word for item in items if (word := self._known(str(item).strip(), key))]

    def table(self, key: str) -> "Source":
        return self._part(self.value(key) or {}, self.spelling(key))

    def tables(self, key: str) -> list["Source"]:
        value, name = self.value(key) or [], self.spelling(key)
        items = enumerate(value if isinstance(value, list) else [value])
        known = ((n, item) for n, item in items if self._known(item, key) is not None)
        return [self._part(item, name, n) for n, item in known]

    def _part(self, data: Any, *at: str | int) -> "Source":
        if at not in self._tables:
            self._tables[at] = self.adopt(self.inner(data, *at))
        return self._tables[at]

    def below(self, *keys: str) -> "Source":
        """Return the table at a path of keys."""
        return self.table(keys[0]).below(*keys[1:]) if keys else self

    def spelling(self, key: str) -> str:
        """Return the key as the file has it."""
        return self._spelling.get(key.strip().lower(), key)

    def inner(self, data: Any, *at: str | int) -> "Source":
        """Return a table for data that came from this place, or from one below it."""
        return Source(self.file, data, self.unresolved, (*self.at, *at))

    def adopt(self, part: "Source") -> "Source":
        self._parts.append(part)
        return part

    def unread(self, patterns: str = "*") -> Iterator[tuple["Source", str]]:
        """Yield the keys with a value that nobody has read, here and in the tables below.

        `patterns` are shell patterns in lower case, with spaces between them. One with a dot also
        names the key's table, as in "kubernetes.*".
        """
        table = next((part.lower() for part in reversed(self.at) if isinstance(part, str)), "")
        for folded, key in self._spelling.items():
            if folded not in self._read and self.data[key] not in ("", [], {}):
                names = ((f"{table}.{folded}" if "." in p else folded, p) for p in patterns.split())
                if any(fnmatchcase(name, pattern) for name, pattern in names):
                    yield self, key if key.strip().lower() == folded else folded
        for part in self._parts:
            yield from part.unread(patterns)
