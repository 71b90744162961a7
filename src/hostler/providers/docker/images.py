"""Getting images onto the engine: one pull of each at a time, however many creates wait."""

import asyncio
import re
from collections.abc import Mapping

from hostler.errors import Misconfigured, Throttled, Unavailable
from hostler.providers.docker.engine import Engine, unless_missing
from hostler.settings import Login

PATIENCE = 20.0  # a create waits this long for a pull, which then goes on without it
PULL_TIMEOUT = 3600.0
NAME = re.compile(r"(?!.*\.\.)[A-Za-z0-9\[][\w.:/@+\[\]-]{0,511}", re.ASCII)


class StillPulling(Throttled):
    """The core tries again soon, and holds nothing against the provider."""


def registry_of(image: str) -> str | None:
    first, slash, _ = image.partition("/")
    return first if slash and (first == "localhost" or "." in first or ":" in first) else None


class Images:
    def __init__(self, engine: Engine, logins: Mapping[str, Login]) -> None:
        self._engine = engine
        self._logins = {registry.lower(): login for registry, login in logins.items()}
        # A finished pull stays until a caller has seen how it ended.
        self._pulls: dict[str, asyncio.Task[None]] = {}

    async def ensure(self, image: str, policy: str) -> None:
        present = await self._is_present(image)
        if present and policy != "always":
            self._pulls.pop(image, None)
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
        pulls, self._pulls = self._pulls.values(), {}
        for pull in pulls:
            pull.cancel()
        await asyncio.gather(*pulls, return_exceptions=True)

    async def _is_present(self, image: str) -> bool:
        with self._engine.errors(f"look for image {image}"), unless_missing():
            await self._engine.client.images.inspect(image)
            return True
        return False

    async def _share_pull(self, image: str) -> None:
        if (pull := self._pulls.get(image)) is None:
            pull = self._pulls[image] = asyncio.create_task(self._pull(image))
            pull.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait([pull], timeout=PATIENCE)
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
        if not await self._is_present(image):  # a stream that breaks just ends
            raise Unavailable(f"cannot pull image {image}: the pull was cut short")
