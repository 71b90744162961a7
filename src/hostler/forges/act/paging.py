"""Reading a list whose pages shift while it is read."""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from hostler.errors import Unavailable

LARGEST_PAGE = 1000  # the server lowers it to its own limit, 50 by default
MAX_PAGES = 400
MAX_SECONDS = 15.0


class Item(Protocol):
    @property
    def id(self) -> int: ...


T = TypeVar("T", bound=Item)

# From a page number and a size, that page and the list's length. Page 0 names no page, which
# gives page 1, or on Gitea 1.25 the whole list at once.
ReadPage = Callable[[int, int], Awaitable[tuple[Sequence[T], int]]]


@dataclass(frozen=True, slots=True)
class Listing(Generic[T]):
    items: tuple[T, ...]
    complete: bool
    problem: str = ""


async def read_all(read: ReadPage[T], *, at_once: bool = True) -> Listing[T]:
    """Raises only if nothing could be read. A list that moved is read once more."""
    deadline = time.monotonic() + MAX_SECONDS
    items: dict[int, T] = {}
    for _ in range(2):
        fresh: dict[int, T] = {}
        try:
            if await _read_once(read, 0 if at_once else 1, fresh, deadline):
                return Listing(tuple(fresh.values()), True)
        except Unavailable as error:
            if not (items := items | fresh):
                raise
            return Listing(tuple(items.values()), False, str(error))
        items |= fresh
    return Listing(tuple(items.values()), False)


async def _read_once(read: ReadPage[T], first: int, items: dict[int, T], deadline: float) -> bool:
    batch, total = await read(first, LARGEST_PAGE)
    items.update((item.id, item) for item in batch)
    size, page, steady = len(batch), 1, True
    while batch and page * size < total:
        if page == MAX_PAGES or time.monotonic() > deadline:
            raise Unavailable(f"only {len(items)} of a list of {total} could be read in time")
        last = batch[-1].id
        batch, total = await read(page + 1, size)
        items.update((item.id, item) for item in batch)
        # One item leaving and another joining hide a third and keep every count right. So see
        # that the earlier page still ends where it did.
        if steady:
            seam, _ = await read(page * size, 1)
            steady = [item.id for item in seam] == [last]
        page += 1
    return steady and len(items) >= total
