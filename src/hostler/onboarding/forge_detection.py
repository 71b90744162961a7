"""Finds a forge's kind, its root URL and the scopes to serve, from the address of any page."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlsplit

from hostler.errors import AdapterError, Misconfigured
from hostler.forges.github.config import api_url, bare_url
from hostler.util.http_client import Http, Reply

MAX_ORGS = 50
MAX_ROOT_DEPTH = 3  # path segments before a forge's own

_ANY_STATUS = range(300, 429)  # a refusal tells as much as an answer
# Where the path of a repository, group or organisation ends and its pages begin.
_GITLAB_PAGES = "-"


@dataclass(frozen=True, slots=True)
class Site:
    """A forge's kind and root URL."""

    kind: str
    url: str
    path: tuple[str, ...]  # what the address had beyond `url`


def _field(reply: Reply, key: str) -> str:
    with suppress(AdapterError):
        if isinstance(data := reply.json(), dict):
            return str(data.get(key, ""))
    return ""


def known_site(address: str, kind: str = "") -> Site | None:
    """Identify a forge with no request: by a well-known host, or as `kind` at its host's root."""
    parts = urlsplit(address)
    host = (parts.hostname or "").removeprefix("www.")
    if host in ("github.com", "api.github.com") or host.endswith(".ghe.com"):
        kind = kind or "github"
    elif host == "gitlab.com":
        kind = kind or "gitlab"
    path = tuple(filter(None, parts.path.removesuffix(".git").split("/")))
    if path[:1] == ("api",):
        path = ()
    return Site(kind, f"{parts.scheme}://{parts.netloc}", path) if kind else None


def scope_by_path(site: Site) -> str:
    """Return the scope that the address most likely names, or "". This makes no request."""
    path = site.path
    if site.kind == "gitlab":
        path = path[: path.index(_GITLAB_PAGES)] if _GITLAB_PAGES in path else path
        if path[:1] == ("groups",) or len(path) == 1:
            return f"group:{'/'.join(path[1:] or path)}"
        return f"project:{'/'.join(path)}" if path else ""
    pages = {"org": "org", "orgs": "org", "organizations": "org", "enterprises": "enterprise"}
    if len(path) > 1 and path[0] in pages:
        return f"{pages[path[0]]}:{path[1]}"
    if len(path) > 1:
        return f"repo:{path[0]}/{path[1]}"
    return f"org:{path[0]}" if path else ""


class Detector:
    """Asks a server what it is. The token is sent only once it has answered as a forge does."""

    def __init__(self, address: str, token: str, ca_file: str | None = None) -> None:
        self._address = address
        self._token = token
        self._http = Http(address, ca_file=ca_file, timeout=20)

    async def close(self) -> None:
        await self._http.close()

    async def site(self) -> Site:
        if known := known_site(self._address):
            return known
        bare = known_site(self._address, "unknown")
        assert bare is not None
        moved = ""
        for depth in range(min(len(bare.path), MAX_ROOT_DEPTH) + 1):
            root = "/".join((bare.url, *bare.path[:depth]))
            version = await self._get(f"{root}/api/v1/version")
            if kind := await self._kind_at(root, version):
                return Site(kind, root, bare.path[depth:])
            if (target := version.headers.get("Location", "")).endswith("/api/v1/version"):
                moved = f"; it redirects to {target.removesuffix('/api/v1/version')}, so try that"
        raise Misconfigured(
            f"{self._address} does not answer as Gitea, Forgejo, GitHub or GitLab does"
            + (moved or "; give the address that you open in a browser")
        )

    async def scopes(self, site: Site) -> list[str]:
        """Return the scope that the address names or, if none, all that the token administers."""
        scope = scope_by_path(site)
        kind, _, name = scope.partition(":")
        if site.kind == "gitlab":
            if kind == "project":  # or else a subgroup
                group = await self._as_user(site, f"/groups/{quote(name, safe='')}")
                return [f"group:{name}" if group.status == 200 else scope]
            if not scope and _field(await self._as_user(site, "/user"), "is_admin") == "True":
                return ["instance"]
        elif site.kind == "github":
            if (
                kind == "org"
                and _field(await self._as_user(site, f"/users/{name}"), "type") == "User"
            ):
                raise Misconfigured(
                    f"{name} is a personal account, and GitHub gives those runners only by "
                    f"repository; give the address of one, as in {site.url}/{name}/REPOSITORY"
                )
        else:
            if kind == "org":
                return [await self._org_or_user(site, name)]
            if not scope and (own := await self._own_scopes(site)):
                return own
        if scope:
            return [scope]
        what = "group or project" if site.kind == "gitlab" else "organisation or repository"
        raise Misconfigured(
            f"whose jobs should be served? Give the address of the {what}, as in {site.url}/NAME"
        )

    async def _get(self, url: str, **headers: str) -> Reply:
        return await self._http.call("GET", url, headers=headers, allow=_ANY_STATUS)

    async def _kind_at(self, root: str, version: Reply) -> str:
        # An instance that is closed to visitors says so on every route.
        closed = version.status == 403 and "signed in user" in version.message
        if closed or (version.status == 200 and _field(version, "version")):
            own = await self._get(f"{root}/api/forgejo/v1/version")
            has_it = _field(own, "version") or (own.status == 403 and _field(own, "message"))
            return "forgejo" if has_it else "gitea"
        gitlab = await self._get(f"{root}/api/v4/version")
        if gitlab.status == 401 and _field(gitlab, "message") == "401 Unauthorized":
            return "gitlab"
        github = await self._get(f"{root}/api/v3/meta")
        signed = "X-GitHub-Request-Id" in github.headers
        return "github" if signed or _field(github, "documentation_url") else ""

    async def _as_user(self, site: Site, path: str) -> Reply:
        if site.kind == "gitlab":
            reply = await self._get(f"{site.url}/api/v4{path}", **{"PRIVATE-TOKEN": self._token})
        elif site.kind == "github":
            api = api_url(bare_url(site.url))
            reply = await self._get(f"{api}{path}", Authorization=f"Bearer {self._token}")
        else:
            reply = await self._get(
                f"{site.url}/api/v1{path}", Authorization=f"token {self._token}"
            )
        if reply.status == 401:
            raise Misconfigured(
                f"{site.url} does not accept the token: it is mistyped, expired or revoked"
            )
        return reply

    async def _org_or_user(self, site: Site, name: str) -> str:
        org = await self._as_user(site, f"/orgs/{name}")
        if org.status == 200:
            return f"org:{name}"
        is_user = (await self._as_user(site, f"/users/{name}")).status == 200
        return f"user:{name}" if is_user else f"org:{name}"

    async def _own_scopes(self, site: Site) -> list[str]:
        async def manages(route: str) -> bool:
            return (await self._as_user(site, f"{route}/actions/runners?limit=1")).status == 200

        if await manages("/admin"):
            return ["instance"]
        scopes = ["user"] if await manages("/user") else []
        listed = await self._as_user(site, f"/user/orgs?limit={MAX_ORGS}")
        orgs: Any = listed.json() if listed.status == 200 else []
        for org in orgs[:MAX_ORGS] if isinstance(orgs, list) else ():
            name = str(org.get("username", "")) if isinstance(org, dict) else ""
            if re.fullmatch(r"\w[\w.-]*", name) and await manages(f"/orgs/{name}"):
                scopes.append(f"org:{name}")
        return scopes
