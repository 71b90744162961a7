"""The base class and value types of every config model, ours and plugins' alike.

Relative paths start from the config file's directory, which the loader passes as the validation
context's `base_dir`. A model that is built directly takes them from the working directory.
"""

import io
import json
import os
import re
from datetime import timedelta
from enum import Enum
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    SecretStr,
    ValidationInfo,
    field_validator,
)

MAX_SECRET_BYTES = 64 * 1024
MAX_DURATION = 100 * 365 * 86400.0
MAX_SIZE = 2**60
MAX_REPOS = 1000

_SECONDS = {
    name: seconds
    for seconds, names in {
        1e-9: "ns",
        1e-6: "us µs",
        1e-3: "ms msec millisecond milliseconds",
        1.0: "s sec secs second seconds",
        60.0: "m min mins minute minutes",
        3600.0: "h hr hrs hour hours",
        86400.0: "d day days",
        604800.0: "w week weeks",
    }.items()
    for name in names.split()
}
_NUMBER = r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})"
_DURATION_PART = re.compile(rf"{_NUMBER}\s*([a-zµ]+)(?:[\s,]+(?:and\s+)?(?=\d))?")
_SIZE = re.compile(rf"{_NUMBER}\s*(?:([kmgt])i?)?b?")
_COLLECTIONS = (list, tuple, set, frozenset)


def alternatives(annotation: Any) -> list[Any]:
    """Return the types that an annotation allows, without None and without `Annotated`."""
    origin = get_origin(annotation)
    if origin is Annotated:
        return alternatives(get_args(annotation)[0])
    if origin in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in alternatives(member)]
    return [] if annotation is NoneType else [annotation]


def choices(kind: Any) -> list[str]:
    """Return the words that a `Literal` or an enum allows."""
    if get_origin(kind) is Literal:
        return [word for word in get_args(kind) if isinstance(word, str)]
    if isinstance(kind, type) and issubclass(kind, Enum):
        return [member.value for member in kind if isinstance(member.value, str)]
    return []


class Settings(BaseModel):
    """Refuses unknown keys. Reads a choice in any letter case, and one value as a list of one.

    The docstring under a field describes that key, in `hostler schema` and in the manual.
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
        allow_inf_nan=False,
        defer_build=True,
        use_attribute_docstrings=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _as_people_write_it(cls, value: Any, info: ValidationInfo) -> Any:
        kinds = alternatives(cls.model_fields[info.field_name or ""].annotation)
        if isinstance(value, bool) and all(kind in (int, float) for kind in kinds):
            raise ValueError("must be a number")
        if isinstance(value, str) and str not in kinds:
            for word in (word for kind in kinds for word in choices(kind)):
                if word.casefold() == value.strip().casefold():
                    return word
        if isinstance(value, str | dict) and all(get_origin(k) in _COLLECTIONS for k in kinds):
            return [value]
        return value


def decode_text(data: bytes, errors: str = "strict") -> str:
    """Decode UTF-8 or UTF-16, dropping any BOM and turning every line end into a newline."""
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors).read()


def _amount(value: object, example: str) -> float | str:
    """Return a number unchanged, or text in lower case. Refuse a negative amount."""
    if isinstance(value, bool) or not isinstance(value, int | float | str) or value != value:
        raise ValueError(f"must be {example}")
    if isinstance(value, str):
        text = value.strip().lower()
        if not text.startswith("-"):
            return float(text) if re.fullmatch(_NUMBER, text) else text
    elif value >= 0:
        return value
    raise ValueError("must not be negative")


def parse_duration(value: object) -> float:
    """Return the seconds in "90s", "1h30m", "1.5h", "5 min" or a bare number."""
    example = 'a duration, such as "90s", "5m" or "1h30m"'
    amount = _amount(value.total_seconds() if isinstance(value, timedelta) else value, example)
    if isinstance(amount, str):
        parts = _DURATION_PART.findall(amount)
        if not parts or _DURATION_PART.sub("", amount) or any(u not in _SECONDS for _, u in parts):
            raise ValueError(f"must be {example}")
        amount = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if amount > MAX_DURATION:
        raise ValueError("must be under 100 years")
    return float(amount)


def parse_size(value: object) -> int:
    """Return the bytes in "512MiB", "2g" or a bare number. As in Docker, units are binary."""
    example = 'a size, such as "512MiB" or "2g"'
    amount = _amount(value, example)
    if isinstance(amount, str):
        if not (match := _SIZE.fullmatch(amount)):
            raise ValueError(f"must be {example}")
        amount = float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")
    if amount > MAX_SIZE:
        raise ValueError("is too large")
    return int(amount)


def parse_url(value: object) -> str:
    """Return an http or https URL, normalised and with no trailing slash."""
    text = value.strip() if isinstance(value, str) else ""
    if not re.fullmatch(r"(?i:https?)://[^\s\x00-\x1f\x7f\"'`<>\\]+", text):
        raise ValueError('must be a URL that begins with "https://" or "http://"')
    try:
        parts = urlsplit(text)
        sound = parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound:
        raise ValueError("must be a URL with a valid host and port")
    if "@" in parts.netloc:
        raise ValueError("must not hold a user name or password")
    if "?" in text or "#" in text:
        raise ValueError('must end before any "?" or "#"')
    return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/')}"


def resolve_path(value: object, info: ValidationInfo) -> Path:
    """Return an absolute path. A relative one starts from the config file's directory."""
    if not isinstance(value, str | Path) or not str(value).strip() or "\0" in str(value):
        raise ValueError("must be a path")
    base = Path((info.context or {}).get("base_dir", "."))
    try:
        return (base / Path(value).expanduser()).absolute()
    except RuntimeError:
        raise ValueError('begins with a "~" that names no home directory') from None


def read_text(path: Path, limit: int, what: str) -> str:
    """Read a text file of at most `limit` bytes. `what` names its content in errors."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
        if len(data) > limit:
            raise ValueError(f"{path} is over {limit // 1024} KiB, too much for {what}")
        return decode_text(data)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise ValueError(f"{path} is not UTF-8 or UTF-16 text") from None


def split_reference(value: object) -> tuple[str, str]:
    """Return "env" and the NAME of "env:NAME", "file" and the PATH of "file:PATH", or two ""."""
    scheme, colon, rest = value.partition(":") if isinstance(value, str) else ("", "", "")
    scheme = scheme.strip().lower()
    return (scheme, rest.strip()) if colon and scheme in ("env", "file") else ("", "")


def is_reference(text: str) -> bool:
    """Whether the text is "env:NAME" or "file:PATH", rather than a secret itself."""
    return bool(split_reference(text)[0])


def resolve_secret(value: object, info: ValidationInfo) -> SecretStr:
    """Read a secret from "env:NAME" or "file:PATH", or take the text as the secret."""
    if isinstance(value, SecretStr):
        return value
    if not isinstance(value, str):
        raise ValueError('must be "env:NAME", "file:PATH" or the secret itself, in quotes')
    scheme, rest = split_reference(value)
    if scheme == "env":
        # What follows may be the secret itself, pasted by mistake, so only a usual name is shown.
        shown = rest if re.fullmatch(r"[A-Z_][A-Z0-9_]{0,63}", rest) else "that it names"
        origin = f"the environment variable {shown} "
        if rest not in os.environ:
            raise ValueError(f"{origin}is not set")
        value = os.environ[rest]
    elif scheme == "file":
        path = resolve_path(rest, info)
        origin, value = f"{path} ", read_text(path, MAX_SECRET_BYTES, "a secret")
    else:
        origin = ""
    if not (secret := value.lstrip("\ufeff").strip()):
        raise ValueError(f"{origin}is empty")
    return SecretStr(secret)


def split_commas(value: Any) -> Any:
    """Read "a, b" as a list of two. No label or name can hold a comma."""
    items = [value] if isinstance(value, str | dict) else value
    if not isinstance(items, list | tuple):
        return value
    split = (map(str.strip, item.split(",")) if isinstance(item, str) else [item] for item in items)
    return [item for group in split for item in group if item != ""]


def _words(words: tuple[str, ...]) -> tuple[str, ...]:
    for word in words:
        if len(word) > 512 or not word.isprintable():
            raise ValueError(f"{word[:60]!r} must be at most 512 printable characters")
    return tuple(dict.fromkeys(words))


def as_environment(env: dict[str, str]) -> dict[str, str]:
    for name, value in env.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise ValueError(f"{name[:60]!r} cannot be the name of an environment variable")
        if "\0" in value:
            raise ValueError(f"{name} cannot hold a NUL")
    return env


def _repos(words: tuple[str, ...]) -> tuple[str, ...]:
    if len(words) > MAX_REPOS:
        raise ValueError(f"has more than {MAX_REPOS} entries; use an owner's name, or a *")
    patterns = tuple(word.lower().strip("/") for word in words)
    for word, pattern in zip(words, patterns, strict=True):
        if not re.fullmatch(r"[\w.*?\[\]!-]+(/[\w.*?\[\]!-]+)*", pattern):
            raise ValueError(f'{word[:60]!r} must be like "acme/app", "acme/app-*" or "acme"')
    return patterns


Env = Annotated[dict[str, str], AfterValidator(as_environment)]
Words = Annotated[tuple[str, ...], BeforeValidator(split_commas), AfterValidator(_words)]
Repos = Annotated[Words, AfterValidator(_repos)]  # owners or repositories, with * for any text
Duration = Annotated[float, BeforeValidator(parse_duration)]  # in seconds
Size = Annotated[int, BeforeValidator(parse_size)]  # in bytes
Url = Annotated[str, BeforeValidator(parse_url)]  # http or https, with no trailing slash
Secret = Annotated[SecretStr, BeforeValidator(resolve_secret)]  # env:NAME, file:PATH or the value
FilePath = Annotated[Path, BeforeValidator(resolve_path)]  # absolute; it need not exist


class Login(Settings):
    username: str
    """The user name at the registry."""
    password: Secret
    """The password or access token at the registry."""


Logins = dict[str, Login]  # by registry
