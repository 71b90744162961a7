"""`Source`: a table of the old settings that remembers which keys have been read."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from hostler.config.problems import Place, dotted
from hostler.errors import ConfigError
from hostler.util.text import printable

_TRUTH = {"true": True, "false": False}


class Source:
    """Keys match in any letter case, as in Go. A key that is absent or empty reads as None."""

    def __init__(self, file: str, data: Any, at: Place = ()) -> None:
        self.file = file
        self.at = at
        if not isinstance(data, dict):
            raise self.error("must be a table of keys and values")
        self.data: dict[str, Any] = data
        self._spelling = {key.strip().lower(): key for key in data}
        self._read: set[str] = set()
        self._parts: list[Source] = []

    def place(self, key: str = "") -> str:
        at = (*self.at, self._spelling.get(key.lower(), key)) if key else self.at
        return printable(": ".join(filter(None, (self.file, dotted(at)))))

    def error(self, message: str, key: str = "") -> ConfigError:
        return ConfigError(f"{self.place(key)}: {message}")

    def __contains__(self, key: str) -> bool:
        return key.lower() in self._spelling

    def value(self, key: str) -> Any:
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
        return [word for item in items if (word := str(item).strip())]

    def table(self, key: str) -> "Source":
        at = (*self.at, self._spelling.get(key.lower(), key))
        return self.adopt(Source(self.file, self.value(key) or {}, at))

    def tables(self, key: str) -> list["Source"]:
        value, at = self.value(key) or [], (*self.at, self._spelling.get(key.lower(), key))
        items = value if isinstance(value, list) else [value]
        return [self.adopt(Source(self.file, item, (*at, n))) for n, item in enumerate(items)]

    def adopt(self, part: "Source") -> "Source":
        self._parts.append(part)
        return part

    def unread(self, pattern: str = "") -> Iterator[tuple["Source", str]]:
        """Yield the keys with a value that nobody has read, here and in the tables below."""
        for folded, key in self._spelling.items():
            wanted = folded not in self._read and re.search(pattern, folded)
            if wanted and self.data[key] not in ("", [], {}):
                yield self, key
        for part in self._parts:
            yield from part.unread(pattern)
