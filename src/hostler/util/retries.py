"""Exponential backoff for retry and polling loops."""

from collections.abc import Iterator
from itertools import count


def delays(
    first: float, longest: float, *, factor: float = 2.0, times: int | None = None
) -> Iterator[float]:
    """Yield the seconds to wait before each new try: `times` of them, or without end.

    Each delay is `factor` times the one before, up to `longest`. To start again after a success,
    make a new iterator.
    """
    delay = first
    for _ in count() if times is None else range(times):
        yield min(delay, longest)
        delay = min(delay * factor, longest)
