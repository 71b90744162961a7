"""Read paged lists from Gitea and Forgejo, whose pages shift while they are read."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Generic, Protocol, TypeVar

from pydantic import BaseModel, ValidationError

from hostler.errors import Unavailable
from hostler.util.http_client import Reply, first_problem

MAX_PAGE_SIZE = 1000  # the server lowers it to its own limit, 50 by default
USUAL_PAGE = 50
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
    """The items of a list. `complete` means that certainly none is missing."""

    items: tuple[T, ...]
    complete: bool
    problem: str = ""


async def read_all(read: ReadPage[T], *, at_once: bool = True) -> Listing[T]:
    """Read a whole list, and once more if it changed meanwhile. Raises only if nothing was read."""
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
    """Add every page to `items`, and return whether certainly none was missed."""
    batch, total = await read(first, MAX_PAGE_SIZE)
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


class Numbered(BaseModel):
    id: int


N = TypeVar("N", bound=Numbered)


async def each_page(
    get: Callable[..., Awaitable[Reply]], model: type[N], key: str = ""
) -> AsyncIterator[list[N]]:
    """Yield a list page by page, for a caller that may stop early.

    `get` takes the keywords `page` and `limit`, and `key` names the field that holds the list. The
    server may make pages smaller than is asked, so only a page with nothing new marks the end.
    """
    seen: set[int] = set()
    for number in count(1):
        reply = await get(page=number, limit=USUAL_PAGE)
        body = reply.json()
        wrapper = body if isinstance(body, dict) else {}
        listed = (wrapper.get(key) if key else body) or []
        if not isinstance(listed, list):
            raise reply.garbled("it is not a list")
        try:
            items = [model.model_validate(item) for item in listed]
        except ValidationError as error:
            raise reply.garbled(first_problem(error)) from None
        fresh = [item for item in items if item.id not in seen]
        if not fresh:
            return
        seen.update(item.id for item in fresh)
        yield fresh
        if len(seen) == wrapper.get("total_count"):
            return
