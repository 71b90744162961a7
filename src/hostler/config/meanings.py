"""What each key means, read from the manual's tables so that it is written only once.

The files in `manual/` are links to the pages in docs/, and a wheel holds copies of them.
"""

import re
from functools import cache
from importlib.resources import files

Meanings = dict[str, str]

_POOL_OPTIONS = "Pool options"


@cache
def _tables(page: str) -> dict[str, Meanings]:
    """By heading. A plugin has no page here, and may describe its fields itself."""
    file = files(__package__) / "manual" / f"{page}.md"
    tables: dict[str, Meanings] = {}
    heading, of_keys = "", False
    for line in file.read_text(encoding="utf-8").splitlines() if file.is_file() else ():
        if line.startswith("#"):
            heading = line.lstrip("# ")
        of_keys = line.startswith("| Key |") or (of_keys and line.startswith("|"))
        if of_keys:
            keys, *_, meaning = re.split(r"(?<!\\)\|", line.strip()[1:-1])
            text = re.sub(r"\[([^\]]*)\]\([^)]*\)", r"\1", meaning).strip().rstrip(".")
            for key in re.findall(r"`(\w+)`", keys) if text else ():
                tables.setdefault(heading, {})[key] = f"{text}."
    return tables


def of_section(heading: str) -> Meanings:
    """Those of the config's own page."""
    return dict(_tables("config").get(heading, {}))


def of_adapter(kind: str, *, in_pool: bool) -> Meanings:
    """A key that both an adapter and a pool's options for it have may mean two things."""
    tables = sorted(_tables(kind).items(), key=lambda t: (t[0] == _POOL_OPTIONS) == in_pool)
    return {key: text for _, table in tables for key, text in table.items()}
