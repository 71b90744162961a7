"""Handle signals between a command's start and its event loop.

This module is loaded first, so it imports almost nothing.
"""

import os
import signal
from typing import Any

STOPS: tuple[int, ...] = (signal.SIGTERM, signal.SIGINT)

_usual: dict[int, Any] = {}  # the handlers from before `hold`
_held: list[int] = []


def hold() -> None:
    """Record SIGHUP, SIGTERM and SIGINT until `release`, as the command is not yet known."""
    for number in (signal.SIGHUP, *STOPS):
        _usual[number] = signal.signal(number, lambda number, _: _held.append(number))


def release(*, to_server: bool) -> None:
    """Restore the signals' usual handlers, or set a starting server's, and replay the held ones."""
    if _usual and to_server:
        for number in STOPS:  # it has begun nothing yet; a SIGHUP stays held
            signal.signal(number, lambda *_: os._exit(0))
    elif _usual:
        for number, handler in _usual.items():
            signal.signal(number, handler)
    _usual.clear()
    for number in [*_held]:
        _held.remove(number)
        signal.raise_signal(number)


def take_hangup() -> bool:
    """Return whether a SIGHUP has been held since the last call."""
    came = signal.SIGHUP in _held
    _held.clear()
    return came
