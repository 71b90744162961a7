"""Builds a config key by key, and renders it as TOML with comments."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import tomlkit

from hostler.config import Config, parse
from hostler.config.loading import SECTIONS
from hostler.errors import ConfigError
from hostler.util.text import printable

Key = tuple[str, ...]

_OWN_HEADER = ("warm", "forge", "provider", "tokens")  # any other table goes on one line
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")


class ConfigBuilder:
    """Nested plain tables, with an optional comment for each key."""

    def __init__(self) -> None:
        self.tables: dict[str, Any] = {}
        self.heading: list[str] = []
        self._comments: dict[Key, str] = {}

    def put(self, key: Key, value: object, comment: str = "") -> None:
        """Set a key, creating its tables. A value of None is ignored."""
        if value is None:
            return
        table = self.tables
        for part in key[:-1]:
            if not isinstance(table.get(part), dict):
                table[part] = {}
            table = table[part]
        table[key[-1]] = value
        self._comments[key] = comment

    def update(self, table: Key, **values: object) -> None:
        for name, value in values.items():
            self.put((*table, name), value)

    def get(self, *key: str) -> Any:
        value: Any = self.tables
        for part in key:
            value = value.get(part) if isinstance(value, dict) else None
        return value

    def config(self, base_dir: Path, source: str) -> Config:
        """Validate the tables as a config. Raises `ConfigError`."""
        return parse(self.tables, base_dir, source)

    def text(self) -> str:
        blocks = ["\n".join(f"# {printable(line)}".rstrip() for line in self.heading)]
        for name in dict.fromkeys((*SECTIONS, *self.tables)):
            if isinstance(table := self.tables.get(name), dict):
                blocks += self._blocks((name,), table)
        return "\n\n".join(filter(None, blocks)) + "\n"

    def _blocks(self, at: Key, table: dict[str, Any], header: str = "[{}]") -> Iterator[str]:
        def has_header(key: str, value: object) -> bool:
            names = at[-1] in ("forge", "provider", "tokens") or at in [(s,) for s in SECTIONS[1:]]
            return isinstance(value, dict) and (names or key in _OWN_HEADER)

        lines: list[str] = []
        later: list[str] = []
        for key, value in table.items():
            if has_header(key, value):
                later += self._blocks((*at, key), value)
            elif key == "schedule" and isinstance(value, list):
                later += [b for entry in value for b in self._blocks((*at, key), entry, "[[{}]]")]
            else:
                comment = printable(self._comments.get((*at, key), ""))
                line = f"{_key([key])} = {_escaped(_inline(value).as_string())}"
                lines.append(f"{line:<38}  # {comment}" if comment else line)
        if lines or not later:
            yield "\n".join((header.format(_key(at)), *lines))
        yield from later


def _key(parts: Iterable[str]) -> str:
    quoted = (p if _BARE_KEY.fullmatch(p) else tomlkit.string(p).as_string() for p in parts)
    return _escaped(".".join(quoted))


def _escaped(toml: str) -> str:
    """Escape all that is not printable, since tomlkit escapes only ASCII's control characters."""
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in toml)


def _inline(value: Any) -> Any:
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({key: _inline(item) for key, item in value.items()})
        return table
    if isinstance(value, list | tuple):
        array = tomlkit.array()
        array.extend(map(_inline, value))
        return array
    return tomlkit.item(value)


def parse_setting(text: str) -> tuple[Key, object]:
    """Parse KEY=VALUE from the command line. A value that is not valid TOML is taken as text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (equals and re.fullmatch(r"[\w-]+(\.[\w-]+){1,8}", key)):
        raise ConfigError('--set: write KEY=VALUE, as in "pools.small.warm.min_idle=1"')
    try:
        return tuple(key.split(".")), tomllib.loads(f"value = {value}")["value"]
    except (ValueError, RecursionError):
        return tuple(key.split(".")), value
