"""Refuses a file with too many values before they are built, since building is the slow part."""

import re
from itertools import islice

import yaml

from hostler.config.reading import MAX_DEPTH, TOO_DEEP
from hostler.errors import ConfigError

MAX_BYTES = 4 * 1024 * 1024  # an export of pools lists their runners too
MAX_HCL_BYTES = 256 * 1024  # its parser is slower than the others
MAX_VALUES = 200_000  # keys too
MAX_SECRETS = 2000  # each is looked for in every value
TOO_LARGE = f"larger than the limit of {MAX_BYTES // 2**20} MiB"
TOO_MANY = f"more than {MAX_VALUES:,} values"

# A key, a value, a comment, or the start of a table or list. An unclosed text is still one.
_TOKEN = re.compile(
    r'"""(?:[^"\\]++|\\.|"(?!""))*+"{0,5}|"(?:[^"\\\n]++|\\.)*+"?'
    r"|'''(?:[^']++|'(?!''))*+'{0,5}|'[^'\n]*+'?"
    r"""|#[^\n]*+|[\[{]|[^\s\[\]{}"'#,=:.]++""",
    re.DOTALL,
)


def check_json_or_toml(text: str, name: str) -> None:
    if any(islice(_TOKEN.finditer(text), MAX_VALUES, None)):
        raise ConfigError(f"{name}: holds {TOO_MANY}")


def check_yaml(text: str, name: str, loader: type[yaml.SafeLoader]) -> None:
    """Raise if the YAML is too large or too deep once its aliases are expanded."""
    values = letters = 0
    opened: list[tuple[str | None, int, int]] = []  # each with the counts before it
    sizes: dict[str | None, tuple[int, int]] = {}  # by anchor
    for event in yaml.parse(text, loader):
        if isinstance(event, yaml.ScalarEvent):
            more = sizes[event.anchor] = 1, len(event.value)
        elif isinstance(event, yaml.AliasEvent):
            more = sizes.get(event.anchor, (1, 0))
            if any(anchor == event.anchor for anchor, _, _ in opened):
                raise ConfigError(f"{name}: {TOO_DEEP}")
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values, letters))
            more = 1, 0
            if len(opened) > MAX_DEPTH + 1:
                raise ConfigError(f"{name}: {TOO_DEEP}")
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, letters_before = opened.pop()
            sizes[anchor] = values - values_before, letters - letters_before
            continue
        else:
            more = int(isinstance(event, yaml.DocumentStartEvent)), 0
        values, letters = values + more[0], letters + more[1]
        if values > MAX_VALUES or letters > MAX_BYTES:
            excess = f"holds {TOO_MANY}" if values > MAX_VALUES else f"is {TOO_LARGE}"
            line = f"line {event.start_mark.line + 1}: " if event.start_mark else ""
            raise ConfigError(f"{name}: {line}with any aliases spelled out, it {excess}")
