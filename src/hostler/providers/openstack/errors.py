"""Map OpenStack's refusals to the port's errors, in messages that hold no boot data."""

import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from hostler.errors import (
    AdapterError,
    Misconfigured,
    NoCapacity,
    OutcomeUnknown,
    Throttled,
    Unavailable,
)

DEFAULT_WAIT = 10.0
MAX_WAIT = 3600.0
# A quota is a 403 in Nova, like a missing permission, and a 413 in Cinder, like a rate limit.
_QUOTA = re.compile(r"quota|maximum number of \w+ (allowed \(\d+\) )?exceeded", re.IGNORECASE)
_FULL = re.compile(
    r"no valid host|not enough hosts|insufficient compute resources|exhausted all hosts"
    r"|no (more )?(fixed )?ip addresses available|no more available|failed to allocate the network",
    re.IGNORECASE,
)
_ECHO = re.compile(r"Value: [{\[].*[}\]]\.|[A-Za-z0-9+/=]{80,}", re.DOTALL)


def lacks_capacity(message: str) -> bool:
    return bool(_FULL.search(message) or _QUOTA.search(message))


def plain(message: object) -> str:
    """Return a message as one short line, without what Nova quotes, which may be the user data."""
    return " ".join(_ECHO.sub("[...]", str(message)[:300_000]).split())[:400]


def explanation(body: Any) -> str:
    """Return the message in an error's body. Each service wraps it under a key of its own."""
    for part in (body, *body.values()) if isinstance(body, dict) else ():
        if isinstance(part, dict) and isinstance(part.get("message"), str):
            return plain(part["message"])
    return ""


def refusal(
    what: str, status: int, headers: Mapping[str, str], reason: str, *, writes: bool
) -> AdapterError:
    message = f"{what} answered {status}" + (f": {reason}" if reason else "")
    if status in (400, 403, 409, 413) and writes and lacks_capacity(reason):
        return NoCapacity(message)
    if status == 429 or (status == 413 and "Retry-After" in headers):
        return Throttled(message, _wait(headers.get("Retry-After", "")))
    if status == 406:
        return Misconfigured(f"{message} (the cloud is older than `microversion`)")
    if 300 <= status < 400:
        return Misconfigured(f"{message}, a redirect; hostler sends its token to no other address")
    if status in (401, 403) or (writes and status in (400, 404, 405, 409, 413, 422)):
        return Misconfigured(message)
    return OutcomeUnknown(message) if writes else Unavailable(message)


def _wait(header: str) -> float:
    try:
        seconds = int(header) if header.isdigit() else _until(header)
    except (ValueError, OverflowError):
        return DEFAULT_WAIT
    return min(max(float(seconds), 1.0), MAX_WAIT)


def _until(date: str) -> float:
    return parsedate_to_datetime(date).timestamp() - time.time()
