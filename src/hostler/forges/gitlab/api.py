"""Requests to GitLab's REST API: the token, the API quota, paging, and what refusals mean."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, TypeVar
from urllib.parse import parse_qsl, quote

from pydantic import BaseModel, TypeAdapter, ValidationError

from hostler.adapters import Notes
from hostler.errors import AdapterError, Misconfigured, Throttled
from hostler.forges.gitlab import wire
from hostler.forges.gitlab.config import GitLabConfig
from hostler.forges.gitlab.rate_limits import ApiQuota
from hostler.forges.scope_name import ScopeName
from hostler.util.http_client import Http, Reply, first_problem

MAX_PAGES = 50
DEFAULT_RETRY_AFTER = 60.0  # GitLab's limit on job lists counts by the minute, and sends no header

M = TypeVar("M", bound=BaseModel)
Query = Sequence[tuple[str, str | int]]

_NEXT = re.compile(r'<[^<>?]*\?([^<>]*)>;\s*rel="next"')


def segment(text: str | int) -> str:
    """Quote a path or id as one segment of a URL."""
    return quote(str(text), safe="")


@cache
def _list_of(model: Any) -> TypeAdapter[Any]:
    return TypeAdapter(list[model])


@dataclass(frozen=True, slots=True)
class Page(Generic[M]):
    items: list[M]
    next: Query | None

    @classmethod
    def of(cls, reply: Reply, model: type[M]) -> "Page[M]":
        try:
            items = _list_of(model).validate_json(reply.body)
        except ValidationError as error:
            raise reply.garbled(first_problem(error)) from None
        # Only the query: the link names GitLab's external URL, which need not be our way in.
        link = _NEXT.search(reply.headers.get("Link", ""))
        return cls(items, parse_qsl(link[1]) if link else None)


@dataclass(frozen=True, slots=True)
class Scope:
    """The configured scope, as GitLab knows it."""

    kind: str
    id: int = 0
    path: str = ""
    nested: bool = False  # a subgroup

    @property
    def route(self) -> str:
        return f"/{self.kind}s/{self.id}"

    def holds(self, project: wire.Project) -> bool:
        if self.kind == "group":
            return project.path_with_namespace.startswith(f"{self.path}/")
        return self.kind == "instance" or project.id == self.id

    def closed_because(self, project: wire.Project) -> str:
        """Return why the scope's runners would get none of the project's jobs, or ""."""
        if project.archived:
            return "is archived"
        if project.builds_access_level == "disabled":
            return "has CI/CD turned off"
        wanted = {
            "group": project.group_runners_enabled,
            "instance": project.shared_runners_enabled,
        }
        return f"has {self.kind} runners turned off" if wanted.get(self.kind) is False else ""


class Api:
    def __init__(self, config: GitLabConfig, forge: str = "", notes: Notes | None = None) -> None:
        self.config = config
        self.scope_name = ScopeName(forge, config.scope_kind, config.scope_path)
        self._notes = notes or Notes()
        self.quota = ApiQuota(config.requests_per_minute, config.poll)
        self.url = config.url
        self._scope: Scope | None = None
        self._http = Http(
            f"{self.url}/api/v4",
            headers={"PRIVATE-TOKEN": config.token.get_secret_value()},
            ca_file=str(config.ca_file) if config.ca_file else None,
            classify=self._classify,
        )

    async def call(
        self,
        method: str,
        path: str,
        query: Query = (),
        *,
        json: object = None,
        allow: Collection[int] = (),
    ) -> Reply:
        self.quota.spend()
        return await self._http.call(method, path, params=query, json=json, allow=allow)

    async def find(self, path: str, model: type[M], absent: Collection[int] = (404,)) -> M | None:
        reply = await self.call("GET", path, allow=absent)
        return None if reply.status in absent else reply.parse(model)

    async def first_page(self, path: str, query: Query = (), allow: Collection[int] = ()) -> Reply:
        return await self.call("GET", path, [*query, ("per_page", 100)], allow=allow)

    async def all_pages(self, path: str, first: Reply, model: type[M]) -> tuple[list[M], bool]:
        """Return the whole list that begins with `first`, and whether it is surely complete."""
        page = Page.of(first, model)
        items, whole = page.items, True
        for _ in range(MAX_PAGES - 1):
            if not page.next:
                break
            # Numbered pages shift as rows leave them, and a row can fall between two.
            whole = whole and any(key in ("cursor", "id_after") for key, _ in page.next)
            page = Page.of(await self.call("GET", path, page.next), model)
            items += page.items
        return items, whole and not page.next

    async def scope(self, fresh: bool = False) -> Scope:
        if self._scope is None or fresh:
            self._scope = await self._read_scope()
        return self._scope

    async def close(self) -> None:
        await self._http.close()

    def missing_scope(self) -> Misconfigured:
        return Misconfigured(
            f"GitLab at {self.url} has no {self.config.scope_kind} {self.config.scope_path} that "
            "this token can see; correct `scope`, or make the token's user a member"
        )

    async def _read_scope(self) -> Scope:
        """Find the scope by its path or, after a rename, by the id that it last had."""
        kind, path = self.config.scope_kind, self.config.scope_path
        if kind == "instance":
            return Scope(kind)
        note = f"gitlab/scope/{self.config.url}/{kind}:{path.lower()}"
        scope = await self._find_scope(path)
        if scope is None and (number := await self._notes.read(note)):
            scope = await self._find_scope(number)
        if scope is None:
            raise self.missing_scope()
        if not path.isdigit():
            await self._notes.write(note, str(scope.id))  # each time, since notes age
            self.scope_name.seen(scope.path)
        return scope

    async def _find_scope(self, path_or_id: str) -> Scope | None:
        kind, route = self.config.scope_kind, segment(path_or_id)
        if kind == "group":
            if group := await self.find(f"/groups/{route}?with_projects=false", wire.Group):
                return Scope(kind, group.id, group.full_path, group.parent_id is not None)
        elif project := await self.find(f"/projects/{route}", wire.Project):
            return Scope(kind, project.id, project.path_with_namespace)
        return None

    def _classify(self, reply: Reply) -> AdapterError | None:
        self.quota.observe(reply.headers)
        if reply.status == 429:
            wait = reply.retry_after or DEFAULT_RETRY_AFTER
            self.quota.refused(wait)
            return Throttled(
                f"the rate limit of GitLab at {self.url} is used up; if this recurs, lower "
                "`requests_per_minute` or give hostler a user of its own",
                wait,
            )
        if reply.status == 401:
            return Misconfigured(
                f"GitLab at {self.url} rejects the token ({reply.message or 401}): it is wrong, "
                "expired or revoked; set `token` to an access token with the scope `api`"
            )
        if reply.status == 403 and b'"insufficient_scope"' in reply.body[:200]:
            return Misconfigured(
                f"the token lacks a scope that GitLab at {self.url} requires; set `token` to an "
                "access token with the scope `api`"
            )
        return None
