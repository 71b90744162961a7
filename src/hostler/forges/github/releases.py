"""Which runner release a machine should fetch, its digest, and when older releases expire.

`choose.sh` gets this as a table. A line "PLATFORM DIGEST URL" names the release to fetch. Lines
"version VERSION STATUS DAY" follow, newest first, and each also covers the versions between it and
the line before.

STATUS is "fine", "ends" (on that day), "ended" (or about to), or "older" where GitHub names no day.
"""

import asyncio
import re
from contextlib import suppress
from datetime import datetime

from pydantic import AwareDatetime, RootModel

from hostler.errors import AdapterError, Misconfigured
from hostler.forges.act.config import version_of
from hostler.forges.github.auth import Api
from hostler.forges.github.client import Denied
from hostler.forges.github.payloads import Part
from hostler.forges.github.rate_limits import HOUR

RELEASES = "https://github.com/actions/runner/releases/download"
DATES_LAST = 6 * HOUR
MARGIN = 24 * HOUR  # a release that expires sooner counts as expired: a runner may wait long
MINORS, PATCHES = 6, 3  # how far back to ask. No route lists the versions.
# For a server that offers this version and gives no digest.
DIGESTS = {
    "2.336.0": {
        "linux-x64": "04cf0be1aff4c3ec3554466c39124ca250e3effd8873bb7e8d68535aa9505d5d",
        "linux-arm64": "58b758e420b87093fbd4bfddd368074960053e2f1388f01848c82624b90f27d1",
    }
}

_FILE = re.compile(r"actions-runner-(linux-[a-z0-9]+)-([0-9.]+)\.tar\.gz")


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

    @property
    def end(self) -> datetime | None:
        days = (self.registration_deprecates_at, self.runtime_deprecates_at)
        return min(filter(None, days), default=None)


class Releases:
    """Reads the table from GitHub, and caches it for an hour."""

    def __init__(self, api: Api) -> None:
        self._api, self._config = api, api.config
        self._path = f"{api.scope.path}/actions/runners"
        self._version = api.config.runner_version
        self._lines: list[str] | None = None
        # An installed runner needs the table only once it has aged, and `check` reads it at once.
        self._stale_at = api.clock() + HOUR if api.config.runner else 0.0
        self._ends: dict[str, datetime | None] = {}  # by version, the newest first
        self._ends_of, self._ends_stale_at = "", 0.0
        self._reading = asyncio.Lock()

    @property
    def known(self) -> str:
        """Return the table as it was last read, with no request."""
        return "\n".join([*(self._lines or ()), *self._expiry_lines()])

    async def table(self) -> str:
        """Return the table, after reading it again if it is stale.

        A failed read keeps the old one.
        """
        async with self._reading:
            now = self._api.clock()
            if now >= self._stale_at:
                try:
                    await self._read(now)
                    self._stale_at = now + HOUR
                except AdapterError:
                    if self._lines is None and not self._config.runner:
                        raise
                    self._stale_at = now + 60
            return self.known

    async def _read(self, now: float) -> None:
        if version := self._version:
            pinned = self._config.runner_sha256.items()
            self._lines = [self._line(where, version, digest) for where, digest in pinned]
        else:
            version, self._lines = await self._offered()
        if version and (version != self._ends_of or now >= self._ends_stale_at):
            with suppress(AdapterError):  # no job should wait for a warning
                self._ends = await self._read_ends(version)
                self._ends_of, self._ends_stale_at = version, now + DATES_LAST

    async def _offered(self) -> tuple[str, list[str]]:
        """Return the version that GitHub offers, and the table's line for each platform."""
        try:
            offered = (await self._api.get(f"{self._path}/downloads", Downloads)).root
        except Denied:
            if self._lines:
                raise  # so that the known table stays
            return "", []  # the image may have a runner
        version, lines = "", []
        for download in offered:
            if not (file := _FILE.fullmatch(download.filename)):
                continue
            if digest := download.sha256_checksum or DIGESTS.get(file[2], {}).get(file[1]):
                # Enterprise Server's own copy needs a token, which no machine is given.
                elsewhere = download.temp_download_token or self._config.runner_mirror
                url = "" if elsewhere else download.download_url
                version = file[2]
                lines.append(self._line(file[1], version, digest, url))
        return version, lines

    async def _read_ends(self, current: str) -> dict[str, datetime | None]:
        """Return each version's expiry, from the current one back to the first that has expired."""
        newest = version_of(current)
        if len(newest) != 3 or (said := await self._deprecation(current)) is None:
            return {current: None}
        ends = {current: said.end}
        for minor in range(newest[1], max(newest[1] - MINORS, 0), -1):
            for patch in reversed(range(newest[2] if minor == newest[1] else PATCHES)[:PATCHES]):
                if any(map(self._has_ended, ends.values())):
                    return ends
                if said := await self._deprecation(version := f"{newest[0]}.{minor}.{patch}"):
                    ends[version] = said.end
        return ends

    async def _deprecation(self, version: str) -> Deprecation | None:
        try:
            return await self._api.get(f"{self._path}/deprecations/{version}", Deprecation)
        except Denied:
            return None  # there is no such version, or Enterprise Server does not say

    def _has_ended(self, end: datetime | None) -> bool:
        return end is not None and end.timestamp() <= self._api.clock() + MARGIN

    def _expiry_lines(self) -> list[str]:
        lines, beyond = [], "older -"
        for version, end in self._ends.items():
            status = "ended" if self._has_ended(end) else "ends"
            verdict = f"{status} {end:%Y-%m-%d}" if end else "fine -"
            lines.append(f"version {version} {verdict}")
            beyond = verdict if status == "ended" else beyond
        return [*lines, f"version 0.0.0 {beyond}"] if lines else []

    def _line(self, platform: str, version: str, digest: str, url: str = "") -> str:
        base = self._config.runner_mirror or RELEASES
        url = url or f"{base}/v{version}/actions-runner-{platform}-{version}.tar.gz"
        return f"{platform} {digest.lower()} {url}"

    def advice(self) -> list[str]:
        if self._config.runner or self._lines is None:
            return []
        if not self._lines:
            return [
                "GitHub offers no runner with a digest, so only an image that has the runner will "
                "work; for any other, set `runner_version` and `runner_sha256`"
            ]
        if not self._config.hosted and any(RELEASES in line for line in self._lines):
            return [
                "a machine whose image has no runner fetches it from github.com; if it cannot "
                "reach that, set `runner_mirror`"
            ]
        return []

    async def check(self) -> None:
        self._stale_at = 0.0
        with suppress(AdapterError):
            await self.table()  # so that the first machines can fetch their runner ahead
        said = await self._deprecation(self._version) if self._version else None
        if said and said.end and said.end.timestamp() <= self._api.clock():
            raise Misconfigured(
                f"runner {self._version} expired on {said.end:%Y-%m-%d} and gets no jobs; "
                "raise `runner_version`, or remove it to follow GitHub's current one"
            )
