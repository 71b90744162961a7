"""What providers of virtual machines share, besides cloud-init."""

import asyncio
import re
from collections.abc import Callable, Coroutine, Hashable, Mapping
from math import inf
from typing import Annotated, Any, Generic, TypeVar

from cachetools import TTLCache
from pydantic import BeforeValidator

from hostler.adapters import PoolView
from hostler.errors import Throttled, Unavailable
from hostler.settings import Settings

S = TypeVar("S", bound=Settings)
K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


def names(value: object) -> object:
    """Parse a list of names from a list or a string, splitting at commas. A number is an id."""
    items = [value] if type(value) in (str, int) else value
    if not isinstance(items, list | tuple) or any(type(item) not in (str, int) for item in items):
        raise ValueError("must be a name, or a list of names")
    parts = (part.strip() for item in items for part in str(item).split(","))
    return tuple(dict.fromkeys(filter(None, parts)))


Names = Annotated[tuple[str, ...], BeforeValidator(names)]


def sizes(pool: PoolView) -> tuple[str, ...]:
    """Return the instance types that a pool's `size` lists."""
    return tuple(filter(None, map(str.strip, (pool.size or "").split(","))))


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with `changes` applied.

    Tables are merged at every depth; other values replace.
    """
    result = dict(base)
    for key, value in changes.items():
        both = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if both else value
    return result


def for_pool(config: S, pool: PoolView) -> S:
    """Return the provider's config, with the keys that the pool sets merged over it."""
    own = {key: getattr(pool.options, key) for key in pool.options.model_fields_set}
    return config.model_copy(update=merged({key: getattr(config, key) for key in own}, own))


def without_login(url: str) -> str:
    """Return the URL without a user name or password."""
    return re.sub(r"(?<=//)[^/]*@", "", url, count=1).rstrip("/")


def expiring_keys(seconds: float) -> TTLCache[str, None]:
    """Return a cache that forgets each key `seconds` after it was last set."""
    return TTLCache(inf, seconds)


class Lookups(Generic[K, T]):
    """Caches what each pool's names resolve to, such as the id of its image.

    Concurrent creates share one lookup, and its failure. If a refresh fails for a passing reason,
    the old value is used.
    """

    LIFETIME = 600.0  # so that a newer image is picked up

    def __init__(self, look_up: Callable[[K], Coroutine[Any, Any, T]]) -> None:
        self._look_up = look_up
        self._known: dict[K, T] = {}
        self._fresh: TTLCache[K, None] = TTLCache(inf, self.LIFETIME)
        self._running: dict[K, asyncio.Task[T]] = {}

    async def get(self, pool: K) -> T:
        if pool in self._known and pool in self._fresh:
            return self._known[pool]
        if pool not in self._running:
            self._running[pool] = asyncio.create_task(self._refresh(pool))
        return await asyncio.shield(self._running[pool])

    def forget(self, pool: K) -> None:
        self._known.pop(pool, None)

    async def close(self) -> None:
        tasks = list(self._running.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _refresh(self, pool: K) -> T:
        try:
            self._known[pool] = await self._look_up(pool)
            self._fresh[pool] = None
        except (Throttled, Unavailable):
            if pool not in self._known:
                raise
        finally:
            del self._running[pool]
        return self._known[pool]
