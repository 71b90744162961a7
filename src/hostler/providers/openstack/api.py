"""Requests to OpenStack's services. A request is repeated only if its token was refused."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from ssl import SSLCertVerificationError
from typing import Any
from urllib.parse import parse_qs, urlsplit

from keystoneauth1.exceptions import ClientException
from urllib3.exceptions import ConnectTimeoutError, NewConnectionError

from hostler.core.spec import Site
from hostler.errors import AdapterError, Misconfigured, OutcomeUnknown, Unavailable
from hostler.providers.openstack import errors
from hostler.providers.openstack.config import OpenStackConfig
from hostler.providers.openstack.login import Login

Json = dict[str, Any]

PAGE = 1000  # the services' default maximum; a cloud may give less
MAX_PAGES = 1000
VERSION_HEADER = "OpenStack-API-Version"
VOLUME_MICROVERSION = "3.27"  # the first with attachments


@dataclass(frozen=True, slots=True)
class Service:
    name: str
    type: str
    microversion: str = ""  # in place of the config's


NOVA = Service("Nova", "compute")
NOVA_WITH_EXTRA_SPECS = Service("Nova", "compute", "2.61")  # in a list of flavors
GLANCE = Service("Glance", "image")
NEUTRON = Service("Neutron", "network")
CINDER = Service("Cinder", "block-storage")


@dataclass(frozen=True, slots=True)
class Reply:
    what: str
    writes: bool
    status: int
    headers: Mapping[str, str]
    body: Any

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def absent(self) -> bool:
        """Return whether Nova or Cinder says "not found". A load balancer's 404 proves nothing."""
        return self.status == 404 and isinstance(self.body, dict) and "itemNotFound" in self.body

    def error(self) -> AdapterError:
        reason = errors.explanation(self.body)
        return errors.refusal(self.what, self.status, self.headers, reason, writes=self.writes)

    def read(self, key: str, kind: type = dict) -> Any:
        """Return the body's value under `key`, or raise the error that the reply stands for."""
        if not self.ok:
            raise self.error()
        if not isinstance(self.body, dict) or not isinstance(self.body.get(key), kind):
            unsure = OutcomeUnknown if self.writes else Unavailable
            raise unsure(f"{self.what} answered without `{key}`")
        return self.body[key]


class Api:
    def __init__(self, config: OpenStackConfig) -> None:
        self._config = config
        # Threads of its own, so that a cloud that hangs holds up no other. Each lane of calls
        # (create, delete, read, poll) may be `concurrency` wide.
        threads = 4 * config.concurrency
        self._threads = ThreadPoolExecutor(threads, "openstack")
        self._login = Login(config, threads)

    async def send(
        self,
        service: Service,
        method: str,
        path: str,
        body: Json | None = None,
        query: Mapping[str, Any] | None = None,
    ) -> Reply:
        loop = asyncio.get_running_loop()
        for _ in range(2):
            # Two steps, so that a call which is given up during a slow login is never sent.
            access = await loop.run_in_executor(self._threads, self._login.prepare, service.type)
            reply = await loop.run_in_executor(
                self._threads, self._request, access, service, method, path, body, query
            )
            if reply.status != 401:
                break
            access[0].invalidate()
        return reply

    async def project(self) -> str:
        """Return the id of the project that hostler is logged in to."""

        def ask() -> str:
            return str(self._login.prepare(NEUTRON.type)[0].get_project_id())

        return await asyncio.get_running_loop().run_in_executor(self._threads, ask)

    async def site(self) -> Site:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._threads, self._login.site, NOVA.type)

    async def pages(self, service: Service, path: str, key: str, **query: Any) -> list[Json]:
        """Return every item of a list once, or raise."""
        items: dict[str, Json] = {}
        query["limit"] = PAGE
        for _ in range(MAX_PAGES):
            reply = await self.send(service, "GET", path, query=query)
            items |= {item["id"]: item for item in reply.read(key, list)}
            # Only the marker is taken from a link: behind a proxy, its host is often wrong.
            links = reply.body.get(f"{key}_links", ())
            link = next((k["href"] for k in links if k["rel"] == "next"), reply.body.get("next"))
            if not link:
                return list(items.values())
            marker = parse_qs(urlsplit(link).query).get("marker")
            if not marker or marker == query.get("marker"):
                break
            query["marker"] = marker
        raise Unavailable(f"{service.name}'s list of {key} does not end")

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._login.close()

    def _request(
        self,
        access: tuple[Any, str, dict[str, str]],
        service: Service,
        method: str,
        path: str,
        body: Json | None,
        query: Mapping[str, Any] | None,
    ) -> Reply:
        session, url, headers = access
        what, writes = f"{service.name} ({method} {path})", method != "GET"
        headers = {**headers, "Accept": "application/json"}
        if service.type == NOVA.type:
            headers[VERSION_HEADER] = f"compute {service.microversion or self._config.microversion}"
        elif service is CINDER:
            headers[VERSION_HEADER] = f"volume {VOLUME_MICROVERSION}"
        try:
            response = session.request(
                url + path,
                method,
                json=body,
                params=query,
                headers=headers,
                authenticated=False,
                redirect=False,
                raise_exc=False,
                log=False,
            )
        except ClientException as error:
            raise _no_answer(what, error, writes) from None
        try:
            answer = response.json()
        except (ValueError, RecursionError):
            answer = None
        return Reply(what, writes, response.status_code, response.headers, answer)


def _no_answer(what: str, error: BaseException, writes: bool) -> AdapterError:
    causes: list[BaseException] = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    message = f"{what} gave no answer: {errors.plain(causes[-1])}"
    if any(isinstance(cause, SSLCertVerificationError) for cause in causes):
        return Misconfigured(f"{message} (see `ca_file`)")
    unsent = any(isinstance(cause, NewConnectionError | ConnectTimeoutError) for cause in causes)
    return OutcomeUnknown(message) if writes and not unsent else Unavailable(message)
