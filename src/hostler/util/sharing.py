"""Makes equal values one object. Most jobs have the labels and names of many others."""

from collections.abc import Hashable
from functools import lru_cache
from typing import TypeVar, cast

T = TypeVar("T", bound=Hashable)


@lru_cache(maxsize=4096, typed=True)
def _first(value: Hashable) -> Hashable:
    return value


def shared(value: T) -> T:
    """Return an equal value that was seen lately, or else this one."""
    return cast(T, _first(value))
