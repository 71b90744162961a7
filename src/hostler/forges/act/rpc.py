"""The calls of the runner protocol that hostler makes itself, as Connect RPC in plain JSON."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel

from hostler.core.job_messages import LOST
from hostler.core.reports import Registration
from hostler.errors import AdapterError, Misconfigured, OutcomeUnknown, Unavailable
from hostler.util.http_client import Http, Reply

Credentials = Mapping[str, str]  # a runner's `uuid` and `token`


class Unregistered(Exception):
    """The forge has deleted this runner."""


class NewRunner(BaseModel):
    id: int
    uuid: str
    token: str

    def registration(self) -> Registration:
        return Registration(str(self.id), {"uuid": self.uuid, "token": self.token})


class _LogEnd(BaseModel):
    ackIndex: int = 0


class RunnerService:
    """A client of the API that runners use. Most calls are made with one runner's credentials."""

    def __init__(self, url: str, ca_file: str | None) -> None:
        self._http = Http(f"{url}/api/actions", ca_file=ca_file, timeout=20)

    async def close(self) -> None:
        await self._http.close()

    async def call(
        self, method: str, body: Mapping[str, Any], credentials: Credentials | None = None
    ) -> Reply:
        """Call a method, and return the reply even if it holds an RPC error.

        Raises `Unregistered` if the forge does not know the credentials.
        """
        headers = identity(credentials) if credentials else {}
        # Gitea sends every error as a 500, so only the words tell them apart.
        reply = await self._http.call(
            "POST",
            f"/runner.v1.RunnerService/{method}",
            json=body,
            headers=headers,
            allow=(401, 404, 500),
        )
        if reply.status == 404:
            raise _no_service(reply)
        if reply.status != 200 and "unregistered runner" in reply.message:
            raise Unregistered
        return reply

    async def ping(self) -> None:
        """Prove that the server has Actions turned on, and that this API can be reached."""
        path = "/ping.v1.PingService/Ping"
        reply = await self._http.call("POST", path, json={}, allow=(401, 403, 404), write=False)
        if reply.status != 200:
            raise _no_service(reply)

    async def knows(self, credentials: Credentials) -> bool:
        """Return whether the runner is still registered. Asking makes it read as busy for 10 s."""
        try:
            _is_foreign(await self.call("UpdateLog", {"taskId": "-1"}, credentials))
        except Unregistered:
            return False
        except OutcomeUnknown as error:
            raise Unavailable(str(error)) from None
        return True

    async def cordon(self, name: str, credentials: Credentials) -> None:
        """Replace the runner's labels with one that no job asks for.

        A running job is not affected.
        """
        labels = {"version": "retiring", "labels": [f"closed-{name}"]}
        # Without this, Gitea 1.27 would cancel a job that slips in before its clean-up steps.
        labels["capabilities"] = ["cancelling"]
        with suppress(Unregistered):
            _expect(await self.call("Declare", labels, credentials))

    async def log_length(self, task: int, credentials: Credentials) -> int | None:
        """Return the number of lines in a task's log, or None if the task is another runner's."""
        reply = await self.call("UpdateLog", {"taskId": str(task)}, credentials)
        return None if _is_foreign(reply) else reply.parse(_LogEnd).ackIndex

    async def fail_task(self, task: int, credentials: Credentials, cause: str) -> bool:
        """Write `cause` to a task's log, and fail the task.

        Return False if the task is another runner's. The forge itself refuses such a change, so it
        is safe to try any task.
        """
        state = {"id": str(task)}
        if _is_foreign(await self.call("UpdateTask", {"state": state}, credentials)):
            return False
        stopped = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        with suppress(AdapterError):
            await self._end_log(task, stopped, credentials, cause or LOST)
        state |= {"result": "RESULT_FAILURE", "stoppedAt": stopped}
        _expect(await self.call("UpdateTask", {"state": state}, credentials))
        return True

    async def _end_log(self, task: int, time: str, credentials: Credentials, cause: str) -> None:
        last = {
            "taskId": str(task),
            "index": str(await self.log_length(task, credentials) or 0),
            "rows": [{"time": time, "content": f"::error::hostler: {cause}"}],
            "noMore": True,
        }
        await self.call("UpdateLog", last, credentials)


def identity(credentials: Credentials) -> dict[str, str]:
    """Return the headers that authenticate a runner."""
    return {f"x-runner-{key}": credentials[key] for key in ("uuid", "token")}


def _no_service(reply: Reply) -> AdapterError:
    return Misconfigured(
        f"{reply.summary}; enable Actions on the server, and let /api/actions through any proxy"
    )


def _expect(reply: Reply) -> Reply:
    if reply.status != 200:
        raise reply.error()
    return reply


def _is_foreign(reply: Reply) -> bool:
    """Return whether the forge refused because the task is not this runner's.

    Raise for other errors.
    """
    if any(words in reply.message for words in ("invalid runner for task", "does not exist")):
        return True
    _expect(reply)
    return False
