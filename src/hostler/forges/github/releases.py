"""Which runner to fetch for a machine that has none, and its digest."""

import asyncio
import re

from pydantic import AwareDatetime, RootModel

from hostler.errors import Misconfigured, Unavailable
from hostler.forges.github.auth import Api
from hostler.forges.github.budget import HOUR
from hostler.forges.github.client import Denied
from hostler.forges.github.payloads import Part

RELEASES = "https://github.com/actions/runner/releases/download"

_FILE = re.compile(r"actions-runner-((?:linux|osx)-[a-z0-9]+)-([0-9.]+)\.tar\.gz")


class Download(Part):
    filename: str
    download_url: str
    sha256_checksum: str | None = None
    temp_download_token: str | None = None


class Downloads(RootModel[list[Download]]):
    pass


class Deprecation(Part):
    registration_deprecates_at: AwareDatetime | None = None
    runtime_deprecates_at: AwareDatetime | None = None


class Releases:
    def __init__(self, api: Api) -> None:
        self._api, self._config = api, api.config
        self._path = f"{api.scope.path}/actions/runners"
        self._version = api.config.runner_version
        self._current: str | None = None
        self._stale_at = 0.0
        self._reading = asyncio.Lock()

    async def table(self) -> str:
        """A line for each platform: its name, the digest and the URL."""
        if self._config.runner:
            return ""
        if self._version:
            pinned = self._config.runner_sha256.items()
            return "\n".join(self._line(where, self._version, digest) for where, digest in pinned)
        async with self._reading:
            now = self._api.clock()
            if self._current is None or now >= self._stale_at:
                try:
                    self._current, self._stale_at = await self._ask(), now + HOUR
                except Unavailable:
                    if self._current is None:
                        raise
                    self._stale_at = now + 60
            return self._current

    async def _ask(self) -> str:
        try:
            offered = (await self._api.get(f"{self._path}/downloads", Downloads)).root
        except Denied:
            return ""  # the image may have a runner
        lines = []
        for download in offered:
            if (file := _FILE.fullmatch(download.filename)) and download.sha256_checksum:
                # Enterprise Server's own copy needs a token, which no machine is given.
                elsewhere = download.temp_download_token or self._config.runner_mirror
                url = "" if elsewhere else download.download_url
                lines.append(self._line(file[1], file[2], download.sha256_checksum, url))
        return "\n".join(lines)

    def _line(self, platform: str, version: str, digest: str, url: str = "") -> str:
        base = self._config.runner_mirror or RELEASES
        url = url or f"{base}/v{version}/actions-runner-{platform}-{version}.tar.gz"
        return f"{platform} {digest.lower()} {url}"

    async def check(self) -> None:
        if not self._version:
            return
        try:
            ends = await self._api.get(f"{self._path}/deprecations/{self._version}", Deprecation)
        except Denied:
            return  # Enterprise Server does not say
        for end in (ends.registration_deprecates_at, ends.runtime_deprecates_at):
            if end and end.timestamp() <= self._api.clock():
                raise Misconfigured(
                    f"runner {self._version} expired on {end:%Y-%m-%d} and gets no jobs; "
                    "raise `runner_version`, or remove it to follow GitHub's current one"
                )
