"""Read a file of JSON, TOML or YAML, whatever its name, within limits. No error quotes it."""

import json
import math
import re
import sys
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from hostler.config.reading import MAX_DEPTH, TOO_DEEP, parse_toml
from hostler.errors import ConfigError
from hostler.settings import decode_text
from hostler.text import printable

MAX_BYTES = 4 * 1024 * 1024  # an export of pools lists their runners too
MAX_VALUES = 200_000  # with YAML's aliases spelled out

_JSON = re.compile(r"\s*(\{|\[\s*[{\]])")
_TOML = re.compile(r"""\s*(\[|[\w."'-]+\s*=)""")


def read_documents(path: str) -> list[Any]:
    """Most files hold one. `-` is standard input."""
    name = printable(path)
    try:
        if path == "-":
            data = sys.stdin.buffer.read(MAX_BYTES + 1)
        else:
            with Path(path).open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ConfigError(f"{name}: larger than the limit of {MAX_BYTES // 2**20} MiB")
        seen = count()
        documents = _parse(decode_text(data).rstrip("\x1a"), name)
        return [_plain(each, name, seen) for each in documents if each is not None]
    except OSError as error:
        raise ConfigError(f"{name}: cannot read it: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"{name}: not UTF-8 or UTF-16 text") from None
    except RecursionError:
        raise ConfigError(f"{name}: {TOO_DEEP}") from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise ConfigError(f"{name}: {place}: not valid JSON: {error.msg}") from None
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        raise ConfigError(f"{name}: {place}not valid YAML, JSON or TOML") from None


def _parse(text: str, name: str) -> list[Any]:
    if name.endswith((".tf", ".tfvars")):
        raise ConfigError(
            f"{name}: HCL is not read; give the variables as JSON, such as a .tfvars.json file"
        )
    if text.lstrip().startswith(("```", "//")):
        raise ConfigError(f"{name}: line 1: remove the Markdown fence or the comment")
    content = re.sub(r"(?m)^[ \t]*#.*", "", text)
    if _JSON.match(text):
        return list(_json_values(text))
    if _TOML.match(content):
        return [parse_toml(text, name)]
    return list(yaml.safe_load_all(text))


def _json_values(text: str) -> Iterator[Any]:
    """One after another, as when two exports go to one file."""
    decoder, at = json.JSONDecoder(), 0
    while found := re.compile(r"\S").search(text, at):
        value, at = decoder.raw_decode(text, found.start())
        yield value


def _plain(value: Any, name: str, seen: Iterator[int], depth: int = 0) -> Any:
    """A copy that TOML can hold: no nulls, text for keys, and nothing shared."""
    if next(seen) > MAX_VALUES:
        raise ConfigError(f"{name}: holds more than {MAX_VALUES} values")
    if depth > MAX_DEPTH:
        raise ConfigError(f"{name}: {TOO_DEEP}")
    if isinstance(value, dict):
        pairs = ((key, item) for key, item in value.items() if item is not None)
        return {_plain(str(k), name, seen): _plain(v, name, seen, depth + 1) for k, v in pairs}
    if isinstance(value, list):
        return [_plain(item, name, seen, depth + 1) for item in value if item is not None]
    if isinstance(value, int | float) and abs(value) < 2**63 and math.isfinite(value):
        return value
    return str(value).encode(errors="replace").decode()
