"""Error messages for the names and options that a config gives to a cloud."""

import difflib
import json
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from hostler.errors import Misconfigured


def unknown(kind: str, name: str, known: Iterable[str] = ()) -> Misconfigured:
    """Return the error for a name that does not exist, with the closest known one."""
    near = difflib.get_close_matches(name, list(known), 1)
    return Misconfigured(f'no {kind} "{name}"' + (f'; did you mean "{near[0]}"?' if near else ""))


async def check_each(pools: Iterable[str], check: Callable[[str], Awaitable[object]]) -> None:
    """Raise one `Misconfigured` that names the problem of every pool that has one."""
    problems = []
    for pool in pools:
        try:
            await check(pool)
        except Misconfigured as error:
            problems.append(f"pool {pool}: {error}")
    if problems:
        raise Misconfigured("; ".join(problems))


def passable(options: dict[str, Any], reserved: Mapping[str, str]) -> dict[str, Any]:
    """Return options for a JSON request, or raise `ValueError` if they cannot be passed on.

    `reserved` maps each key that hostler sets itself to the reason.
    """
    for key in sorted(options.keys() & reserved.keys()):
        raise ValueError(f"cannot set {key}: {reserved[key]}")
    try:
        json.dumps(options, allow_nan=False)
    except (TypeError, ValueError):
        raise ValueError("holds a date, time or number that JSON lacks; put it in quotes") from None
    return options
