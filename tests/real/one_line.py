"""The README's one line, as a process on the tests' own host."""

import json
from contextlib import asynccontextmanager

from tests.onboarding.support import hostler, running
from tests.support import until


class OneLine:
    def __init__(self, host, directory, read_log):
        self._host, self._directory, self._read_log = host, directory, read_log

    @property
    def log_text(self):
        return self._read_log()

    def logged(self, *kinds, level=None):
        """The log's entries of these kinds, or of all."""
        entries = (json.loads(line) for line in self.log_text.split("\n")[:-1] if line[:1] == "{")
        return [
            e for e in entries if (not kinds or e["kind"] in kinds) and level in (None, e["level"])
        ]

    def warnings(self):
        """The messages of those that came once it had started."""
        early = ("starting", "config.warning")
        return [w["message"] for w in self.logged(level="warning") if w["kind"] not in early]

    async def command(self, *words):
        return await hostler(self._directory, *words, DOCKER_HOST=self._host.engine.host)

    async def drained(self):
        """Wait until hostler has no machine or runner, and nothing is left on the engine."""

        async def empty():
            if self._host.leftovers():
                return False
            status = json.loads((await self.command("status", "--json")).stdout)
            return not (status["machines"] or status["runners"])

        await until(empty, "everything to go", timeout=200, every=1)
        assert self.logged(level="error") == []


@asynccontextmanager
async def one_line(host, directory, forge, token, *flags):
    """`hostler run --forge FORGE --token env:TOKEN FLAGS`, once it has started."""
    words = (f"--forge={forge}", "--token=env:TOKEN", "--json", "--plain-http", *flags)
    async with running(directory, *words, TOKEN=token, DOCKER_HOST=host.engine.host) as read_log:
        yield OneLine(host, directory, read_log)
        assert token not in read_log()
