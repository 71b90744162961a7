"""Reads a JSON, TOML, YAML or HCL file within limits. No error quotes it, as it may hold secrets.

The content decides the format, since the input may be a pipe and have no name.
"""

import json
import math
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from hostler.config.reading import MAX_DEPTH, TOO_DEEP, parse_toml
from hostler.errors import ConfigError
from hostler.onboarding.importers import hcl, limits
from hostler.onboarding.importers.limits import MAX_BYTES
from hostler.settings import decode_text
from hostler.util.text import printable

MAX_NUMBER_LENGTH = 20

_JSON = re.compile(r"\s*(\{|\[\s*[{\]])")
_TOML = re.compile(r"""\s*(\[|[\w."'-]+\s*=)""")

_HCL_BLOCK = re.compile(r"""(?m)^[ \t]*[a-z_]+([ \t]+("[^"\n]*"|[\w-]+))*[ \t]*\{""")
_TEMPLATE = re.compile(r"\{\{|\{%|%\{|(?m:^[ \t]*|= *)\$\{")
_RENDER_IT = (
    "it looks like a template; give what it renders to, such as the output of `helm template`, "
    "`helm get values` or `kubectl get -o yaml`"
)

_Quickest: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Loader(_Quickest):  # type: ignore[misc]
    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        """Keep a long number as text, since YAML's base 60 takes quadratic time."""
        if node.tag.endswith((":int", ":float")) and len(node.value) > MAX_NUMBER_LENGTH:
            return self.construct_scalar(node)
        try:
            return super().construct_object(node, deep)
        except (LookupError, AttributeError):  # as for `!!bool maybe`
            raise yaml.MarkedYAMLError(problem_mark=node.start_mark) from None


class Table(dict[str, Any]):
    """A table without its nulls. It keeps their keys, since in Helm a null removes a value."""

    nulls: frozenset[str] = frozenset()


def read_documents(path: str) -> list[Any]:
    """Return the file's documents; most files hold one. `-` is standard input."""
    name = printable(path)
    try:
        if path == "-":
            data = sys.stdin.buffer.read(MAX_BYTES + 1)
        else:
            with Path(path).open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ConfigError(f"{name}: {limits.TOO_LARGE}")
        text = decode_text(data).rstrip("\x1a")
    except IsADirectoryError:
        raise ConfigError(f"{name}: is a directory; name the files in it") from None
    except OSError as error:
        raise ConfigError(f"{name}: cannot read it: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"{name}: not UTF-8 or UTF-16 text") from None
    return parse_documents(text, name)


def parse_documents(text: str, name: str) -> list[Any]:
    """Like `read_documents`, for text such as the values that a manifest holds in a string."""
    try:
        return [plain(each, name) for each in _parse(text, name) if each is not None]
    except RecursionError:
        problem = f"{name}: {TOO_DEEP}"
    except json.JSONDecodeError as error:
        problem = f"{name}: line {error.lineno}, column {error.colno}: not valid JSON: {error.msg}"
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        problem = f"{name}: {place}not valid YAML, JSON or TOML"
    except ConfigError as error:
        problem = str(error)
    is_template = ": line " in problem and _TEMPLATE.search(text)
    raise ConfigError(f"{problem}; {_RENDER_IT}" if is_template else problem)


def _parse(text: str, name: str) -> list[Any]:
    if text.lstrip().startswith("```"):
        raise ConfigError(f"{name}: line 1: remove the Markdown fence")
    content = re.sub(r"(?m)^[ \t]*(#|//).*", "", text)
    if _JSON.match(content) and not content.lstrip().startswith("{{"):
        limits.check_json_or_toml(text, name)
        return list(_json_values(text))
    if name.endswith(hcl.SUFFIXES) or _HCL_BLOCK.match(content.lstrip()):
        return [hcl.parse(text, name)]
    if _TOML.match(content):
        limits.check_json_or_toml(text, name)
        try:
            return [parse_toml(text, name)]
        except ConfigError:
            if hcl.has_its_own_syntax(content):  # variables from a pipe begin just as TOML does
                return [hcl.parse(text, name)]
            raise
    limits.check_yaml(text, name, _Loader)
    return list(yaml.load_all(text, _Loader))


def _json_values(text: str) -> Iterator[Any]:
    """Yield each of several JSON values in a row, as when two exports go to one file."""
    decoder, at = json.JSONDecoder(), 0
    while found := re.compile(r"\S").search(text, at):
        value, at = decoder.raw_decode(text, found.start())
        yield value


def plain(value: Any, name: str, depth: int = 0) -> Any:
    """Return a copy that TOML can hold: no nulls, only text for keys, and nothing shared."""
    if depth > MAX_DEPTH:
        raise ConfigError(f"{name}: {TOO_DEEP}")
    if isinstance(value, dict):
        pairs = ((key, item) for key, item in value.items() if item is not None)
        table = Table({plain(str(k), name): plain(v, name, depth + 1) for k, v in pairs})
        table.nulls = frozenset(str(key) for key, item in value.items() if item is None)
        return table
    if isinstance(value, list | tuple):
        return [plain(item, name, depth + 1) for item in value if item is not None]
    if isinstance(value, int | float) and abs(value) < 2**63 and math.isfinite(value):
        return value
    return str(value).encode(errors="replace").decode()
