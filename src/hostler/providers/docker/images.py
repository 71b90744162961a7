"""Pull images onto the engine: one pull of each at a time, however many creates wait for it."""

import asyncio
import logging
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from hostler.errors import AdapterError, Misconfigured, Throttled, Unavailable
from hostler.providers.docker.engine import Engine, unless_missing
from hostler.settings import Login

PULL_WAIT = 20.0  # a create waits this long for a pull, which then goes on without it
PULL_TIMEOUT = 3600.0
REFRESH_AFTER = 86400.0
RETRY_AFTER = 3600.0
NAME = re.compile(r"(?!.*\.\.)[A-Za-z0-9\[][\w.:/@+\[\]-]{0,511}", re.ASCII)


class StillPulling(Throttled):
    """A download is under way. The core retries soon, and does not count a failure."""


def registry_of(image: str) -> str | None:
    first, slash, _ = image.partition("/")
    return first if slash and (first == "localhost" or "." in first or ":" in first) else None


def may_move(image: str, inspected: Mapping[str, Any]) -> bool:
    """Return whether the image is a registry's tag, which may be pulled again.

    A pull would replace a local build with whatever a registry has under that name.
    """
    if "@" in image or image.startswith("localhost/"):
        return False
    # Podman and containerd's store give a local build a digest too, and not all name its builder.
    origin = inspected.get("Identity") or {}
    if inspected.get("Parent") or (origin.get("Build") and not origin.get("Pull")):
        return False
    if "Descriptor" in inspected and not registry_of(image):
        return False
    repository = re.sub(r":[^/]*$", "", image)
    pulled_from = (each.partition("@")[0] for each in inspected.get("RepoDigests") or ())
    return _short(repository) in map(_short, pulled_from)


def _short(repository: str) -> str:
    return repository.removeprefix("docker.io/").removeprefix("library/")


class Images:
    def __init__(self, engine: Engine, logins: Mapping[str, Login]) -> None:
        self._engine = engine
        self._logins = {registry.lower(): login for registry, login in logins.items()}
        # A finished pull stays until a caller has seen how it ended.
        self._pulls: dict[str, asyncio.Task[None]] = {}
        self._refreshes: dict[str, asyncio.Task[None]] = {}
        self._fresh_until: dict[str, float] = {}
        self._replaced: set[str] = set()  # ids, until no container uses them

    async def ensure(self, image: str, policy: str) -> None:
        """Make sure that the engine has the image, by the pool's `pull` policy."""
        present = await self._inspect(image)
        if present and policy != "always":
            self._pulls.pop(image, None)
            is_due = time.monotonic() >= self._fresh_until.get(image, 0.0)
            if policy == "daily" and is_due and may_move(image, present):
                self._fresh_until[image] = time.monotonic() + RETRY_AFTER
                self._refreshes[image] = asyncio.create_task(self._refresh(image, present["Id"]))
            return
        if policy == "never":
            raise Misconfigured(
                f'image {image} is not on {self._engine.host}, and `pull` is "never"'
            )
        try:
            await self._share_pull(image)
        except (Unavailable, Throttled):
            if not present:  # else a registry's bad day need not stop jobs
                raise

    async def close(self) -> None:
        pulls = [*self._pulls.values(), *self._refreshes.values()]
        self._pulls, self._refreshes = {}, {}
        for pull in pulls:
            pull.cancel()
        await asyncio.gather(*pulls, return_exceptions=True)

    async def _inspect(self, image: str) -> Mapping[str, Any]:
        """Return the engine's description of the image, or {} if it lacks the image."""
        with self._engine.errors(f"look for image {image}"), unless_missing():
            return await self._engine.client.images.inspect(image)
        return {}

    async def _refresh(self, image: str, old_id: str) -> None:
        """Pull the image again in the background. Meanwhile, machines get the old one."""
        try:
            await self._pull(image)
            if (await self._inspect(image)).get("Id") != old_id:
                self._replaced.add(old_id)
        except AdapterError as error:
            message = f"machines keep the image that the engine has: {error}"
            logging.getLogger("hostler").info(message, extra={"kind": "image.not_refreshed"})
        await self.remove_replaced()

    async def remove_replaced(self) -> None:
        """Delete the images that a refresh has replaced.

        The engine refuses while a container uses one, so this is called again whenever a machine
        goes.
        """
        for replaced in list(self._replaced):
            with suppress(AdapterError), self._engine.errors("remove a replaced image"):
                if (seen := await self._inspect(replaced)) and not seen.get("RepoTags"):
                    await self._engine.client.images.delete(replaced)
                self._replaced.discard(replaced)

    async def _share_pull(self, image: str) -> None:
        if (pull := self._pulls.get(image)) is None:
            pull = self._pulls[image] = asyncio.create_task(self._pull(image))
            pull.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait([pull], timeout=PULL_WAIT)
        if not pull.done() or pull.cancelled():
            raise StillPulling(f"still pulling image {image}", retry_after=1.0)
        if self._pulls.get(image) is pull:
            del self._pulls[image]
        pull.result()

    async def _pull(self, image: str) -> None:
        name, auth = image, None
        if login := self._logins.get((registry_of(image) or "docker.io").lower()):
            name = image if registry_of(image) else f"docker.io/{image}"
            auth = {"username": login.username, "password": login.password.get_secret_value()}
        with self._engine.errors(f"pull image {image}"):
            async with asyncio.timeout(PULL_TIMEOUT):
                async for _ in self._engine.client.images.pull(name, auth=auth, stream=True):
                    pass
        if not await self._inspect(image):  # a stream that breaks just ends
            raise Unavailable(f"cannot pull image {image}: the pull was cut short")
        self._fresh_until[image] = time.monotonic() + REFRESH_AFTER
