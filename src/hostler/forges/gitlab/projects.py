"""Discover the scope's projects, and keep the polling state of each."""

import time
from dataclasses import dataclass, field
from math import inf

from hostler.core.reports import JobReport
from hostler.forges.gitlab import wire
from hostler.forges.gitlab.api import Api, Page, Query, Scope

REFRESH = 300.0
PAGES_PER_READ = 3  # so a large instance is listed over many reads, and polled meanwhile
UNKNOWN_PER_READ = 5
MAX_UNKNOWN = 1000


@dataclass(slots=True, eq=False)
class Project:
    id: int
    path: str
    read_at: float = -inf
    active_at: float = -inf
    woken_at: float = inf
    open: bool = True  # false: it has left the scope, and is kept until its jobs end
    live: dict[str, JobReport] = field(default_factory=dict)  # not yet reported as ended


class Projects:
    """The known projects. The list is refreshed a few pages at a time, between polls."""

    def __init__(self, api: Api, ids_by_path: dict[str, int]) -> None:
        self._api = api
        self._clock = api.quota.clock
        self._ids_by_path = ids_by_path
        self.by_id: dict[int, Project] = {}
        self.listed = False  # a listing has reached its end
        self._due = -inf
        self._next: Query | None = None  # of the listing under way
        self._unseen: set[int] = set()  # by that listing
        self._unknown: dict[int, None] = {}  # ids to look up, as from a webhook, oldest first
        self._outside: set[int] = set()  # unknown projects found to be outside the scope

    def named(self, path: str) -> Project | None:
        return self.by_id.get(self._ids_by_path.get(path, 0))

    def wake(self, number: int) -> bool:
        """Put a project first in line for polling. False if it is known to be outside the scope."""
        if project := self.by_id.get(number):
            project.woken_at = min(project.woken_at, self._clock())
        elif number in self._outside:
            return False
        elif len(self._unknown) < MAX_UNKNOWN:
            self._unknown[number] = None
        return True

    def close(self, project: Project) -> None:
        """Take a project out of the scope. It is kept until its live jobs have ended."""
        project.open = False
        if not project.live:
            self.by_id.pop(project.id, None)

    async def refresh(self) -> None:
        """Read the next pages of the project list, and a few unknown projects, if any are due."""
        starting = self._next is None and self._clock() >= self._due
        scope = await self._api.scope(fresh=starting and self.listed)
        if scope.kind == "project":
            if starting:
                self._admit(scope, wire.Project(id=scope.id, path_with_namespace=scope.path))
                self.listed, self._due = True, self._clock() + REFRESH
            return
        if starting:
            self._next, self._unseen = _first_query(scope), set(self.by_id)
        path = f"{scope.route}/projects" if scope.kind == "group" else "/projects"
        for _ in range(PAGES_PER_READ):
            if self._next is None:
                break
            page = Page.of(await self._api.call("GET", path, self._next), wire.Project)
            for found in page.items:
                self._admit(scope, found)
            self._next = page.next
            if page.next is None:
                self._finish_listing()
        for number in list(self._unknown)[:UNKNOWN_PER_READ]:
            await self._look_up(scope, number)

    def _finish_listing(self) -> None:
        self.listed, self._due = True, self._clock() + REFRESH
        self._outside.clear()
        # Pages shift, so a project that none showed is read by id before it is dropped.
        self._unknown.update(dict.fromkeys(sorted(self._unseen)))

    async def _look_up(self, scope: Scope, number: int) -> None:
        if number in self._unseen or number not in self.by_id:
            found = await self._api.find(f"/projects/{number}", wire.Project, absent=(403, 404))
            if found:
                self._admit(scope, found)
            else:
                self._exclude(number)
        del self._unknown[number]
        if number in self.by_id:
            self.wake(number)

    def _admit(self, scope: Scope, found: wire.Project) -> None:
        if not scope.holds(found) or scope.closed_because(found):
            self._exclude(found.id)
            return
        project = self.by_id.setdefault(found.id, Project(found.id, ""))
        project.path, project.open = found.path_with_namespace, True
        self._ids_by_path[project.path] = found.id
        self._unseen.discard(found.id)
        if found.last_activity_at:
            age = max(0.0, time.time() - found.last_activity_at.timestamp())
            project.active_at = max(project.active_at, self._clock() - age)

    def _exclude(self, number: int) -> None:
        self._unseen.discard(number)
        if len(self._outside) < MAX_UNKNOWN:
            self._outside.add(number)
        if number in self.by_id:
            self.close(self.by_id[number])


def _first_query(scope: Scope) -> Query:
    query = [("archived", "false"), ("order_by", "id"), ("sort", "asc"), ("per_page", "100")]
    if scope.kind == "group":
        return [*query, ("include_subgroups", "true"), ("with_shared", "false")]
    return [*query, ("pagination", "keyset")]
