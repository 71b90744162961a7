"""Requests to Proxmox VE. A write that starts a task is followed to the task's end.

Proxmox answers most failures with status 500 and a sentence, so the sentence decides the kind.
"""

import asyncio
import re
import secrets
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote

from pydantic import ValidationError

from hostler.errors import AdapterError, Misconfigured, NoCapacity, OutcomeUnknown, Unavailable
from hostler.providers.proxmox import wire
from hostler.providers.proxmox.config import API_PATH, ProxmoxConfig
from hostler.util.http_client import Http, Reply, excerpt
from hostler.util.retries import delays

T = TypeVar("T")

FIRST_POLL, LONGEST_POLL = 0.1, 2.0
MAX_FAILED_POLLS = 8
NODE_UNREACHABLE = 595  # the endpoint could not connect to the node that the request is for


class Missing(Unavailable):
    """The node has no such VM. It may be gone, or on another node."""


class Locked(Unavailable):
    """Another task holds a lock that the call needs."""


class InUse(Unavailable):
    """A template's disk has linked clones."""


_KINDS: tuple[tuple[str, type[AdapterError]], ...] = (
    (r"Configuration file .* does not exist|unable to find configuration file", Missing),
    (r"can't lock file|cfs-lock .* timeout|VM is locked|got lock request timeout", Locked),
    (r"still in use by linked clone", InUse),
    (r"no space left|out of space|cannot (allocate|set up guest) memory|free space", NoCapacity),
    (r"quorum|not online|timeout|timed out|already exists|is running|not running", Unavailable),
)


def _failure(message: str) -> AdapterError:
    if re.search(r"linked clone feature is not supported", message, re.IGNORECASE):
        message += "; use storage that has linked clones, or set `full_clone = true`"
    kinds = (kind for words, kind in _KINDS if re.search(words, message, re.IGNORECASE))
    return next(kinds, Misconfigured)(message)


def _classify(reply: Reply) -> AdapterError | None:
    if reply.status < 400:
        return None
    cause = reply.message or excerpt(reply.reason)  # older releases send only the status line
    with suppress(ValidationError):
        for key, problem in wire.Refusal.model_validate_json(reply.body).errors.items():
            cause += excerpt(f" {key}: {problem}").join((" (", ")"))
    message = f"{reply.request} answered {reply.status} {cause}"
    if reply.status == 401:
        return Misconfigured(f"{message}; is `token` right, and has it not expired?")
    if reply.status == NODE_UNREACHABLE:
        return Unavailable(message)
    if reply.status == 500 and b'"data"' in reply.body:  # Proxmox's own, and not a proxy's
        return _failure(message)
    return type(reply.error())(message) if reply.status != 429 else None


def path_of(*parts: str | int) -> str:
    return "".join(f"/{quote(str(part), safe='')}" for part in parts)


class Api:
    def __init__(self, config: ProxmoxConfig) -> None:
        self._http = Http(
            config.endpoint + API_PATH,
            headers={"Authorization": f"PVEAPIToken={config.token.get_secret_value()}"},
            ca_file=str(config.ca_file) if config.ca_file else None,
            fingerprint=bytes.fromhex(config.fingerprint or ""),
            classify=_classify,
        )

    async def read(self, kind: type[T], path: str, /, **query: str | int) -> T:
        try:
            reply = await self._http.call("GET", path, params=query)
        except Misconfigured as error:
            if str(error).endswith("set ca_file"):
                raise Misconfigured(f"{error} to the cluster's CA, or set fingerprint") from None
            raise
        return reply.parse(wire.Answer[kind]).data  # type: ignore[valid-type]

    async def is_taken(self, vmid: int) -> bool:
        """Whether any guest has this id, even one that the token may not see."""

        def classify(reply: Reply) -> AdapterError | None:
            return None if b"already exists" in reply.body else _classify(reply)

        query = {"vmid": vmid}
        reply = await self._http.call(
            "GET", "/cluster/nextid", params=query, allow=(400,), classify=classify
        )
        return reply.status == 400

    async def write(self, method: str, path: str, **fields: Any) -> None:
        """Make a change, and wait for it. One that meets a lock is tried again a few times."""
        form = {key: str(value) for key, value in fields.items()}
        where: dict[str, Any] = {"params": form} if method == "DELETE" else {"data": form}
        for delay in delays(FIRST_POLL * 5, LONGEST_POLL, times=3):
            with suppress(Locked):
                return await self._finish(await self._http.call(method, path, **where))
            await asyncio.sleep(delay)
        return await self._finish(await self._http.call(method, path, **where))

    async def upload(self, node: str, storage: str, name: str, iso: bytes) -> None:
        # Proxmox's parser needs this order of parts and headers, which aiohttp's forms do not keep.
        boundary = secrets.token_hex(16)
        head = (
            f'--{boundary}\r\nContent-Disposition: form-data; name="content"\r\n\r\niso\r\n'
            f'--{boundary}\r\nContent-Disposition: form-data; name="filename"; filename="{name}"'
            "\r\nContent-Type: application/octet-stream\r\n\r\n"
        )
        reply = await self._http.call(
            "POST",
            path_of("nodes", node, "storage", storage, "upload"),
            data=head.encode() + iso + f"\r\n--{boundary}--\r\n".encode(),
            headers={"Content-Type": f"multipart/form-data; boundary={boundary}"},
        )
        await self._finish(reply)

    async def close(self) -> None:
        await self._http.close()

    async def _finish(self, reply: Reply) -> None:
        """Wait for the task that a reply names, if it names one, and raise if the task fails."""
        upid = reply.parse(wire.Answer[str | None]).data or ""
        if not upid.startswith("UPID:"):
            return
        path, failures = path_of("nodes", upid.split(":")[1], "tasks", upid, "status"), 0
        for delay in delays(FIRST_POLL, LONGEST_POLL, factor=1.5):
            try:
                task, failures = await self.read(wire.Task, path), 0
            except AdapterError as error:
                if (failures := failures + 1) == MAX_FAILED_POLLS:
                    raise OutcomeUnknown(f"{reply.request}: lost its task: {error}") from None
            else:
                if task.status == "stopped":
                    break
            await asyncio.sleep(delay)
        if not re.fullmatch(r"OK|WARNINGS: \d+", task.exitstatus):
            raise _failure(f"{reply.request} failed: {excerpt(task.exitstatus, 400)}")
