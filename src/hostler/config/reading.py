"""Reads the config file's TOML, within limits, and explains common syntax errors."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hostler.errors import ConfigError
from hostler.settings import decode_text
from hostler.util.text import printable

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 32
TOO_DEEP = f"tables and lists are nested more than {MAX_DEPTH} deep"

# tomllib takes quadratic time and memory over a dotted key, so a long one is refused unparsed.
_LONG_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){64}""")
_PLACE = re.compile(r"(.*) \(at (?:line (\d+), column (\d+)|end of document)\)", re.DOTALL)
_HINTS = (
    (re.compile("[\u2018\u2019\u201c\u201d]"), 'use straight quotes (")'),
    (re.compile("[\u00a0\u200b\u202f\ufeff]"), "the line has an invisible character; type it anew"),
    (re.compile(r"=\s*(True|False|TRUE|FALSE)\b"), "write true and false in lower case"),
    (re.compile(r"=\s*\[?\s*[\w/.~]"), 'text and durations go in quotes, as in "5m"'),
    (re.compile("^\\s*```"), "remove the Markdown fence"),
    (re.compile(r"^\s*[\w-]+:(\s|$)"), "this is TOML: write key = value"),
)


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(read_text(path), str(path))


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise ConfigError(
            f"{path}: no such file; write it with `hostler init`, or name another with -c"
        ) from None
    except OSError as error:
        raise ConfigError(f"{path}: cannot read it: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{path}: larger than the limit of {MAX_BYTES // 2**20} MiB")
    try:
        return decode_text(data).rstrip("\x1a")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}: line {line}: not UTF-8 text; save the file as UTF-8") from None


def parse_toml(text: str, path: str) -> dict[str, Any]:
    if _LONG_KEY.search(text):
        raise ConfigError(f"{path}: {TOO_DEEP}")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ConfigError(f"{path}: {TOO_DEEP}") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(printable(f"{path}: {_syntax_problem(str(error), text)}")) from None
    except ValueError:
        raise ConfigError(f"{path}: a number has too many digits") from None


def _syntax_problem(message: str, text: str) -> str:
    """Reword tomllib's error with a hint. The line is never shown, as it may hold a secret."""
    if not (match := _PLACE.fullmatch(message)):
        return message
    cause = match[1][0].lower() + match[1][1:]
    lines = text.split("\n")
    if not match[2]:
        return f"line {len(text.rstrip().splitlines())}: {cause} at the end of the file"
    if cause.startswith("cannot overwrite"):
        return f"line {match[2]}: this key is set twice"
    line = lines[int(match[2]) - 1]
    hint = next((f"; {hint}" for pattern, hint in _HINTS if pattern.search(line)), "")
    return f"line {match[2]}, column {match[3]}: {cause}{hint}"


def too_deep(value: object, depth: int = 0) -> bool:
    if isinstance(value, Mapping):
        value = list(value.values())
    if not isinstance(value, list | tuple):
        return False
    return depth >= MAX_DEPTH or any(too_deep(item, depth + 1) for item in value)
