"""One real process for a file's tests. Each adds a pool of its own, with a label of its own."""

from dataclasses import dataclass

from hostler.testing.fakes.gitea import FakeGitea
from tests.e2e.harness import Hostler
from tests.e2e.machines.support import logs, passes

# A pool's $INSTEAD is shell that stands for a runner with a fault.
RUNNER = 'eval "$INSTEAD"; exec {} "$@"'


@dataclass(frozen=True)
class Pool:
    name: str
    hostler: Hostler
    fake: FakeGitea

    def queue(self, **job):
        return self.fake.queue([self.name], **job)

    async def passes(self, script):
        await passes(self.hostler, self.fake, script, labels=[self.name])

    def logged(self, kind):
        return [entry for entry in self.hostler.logged(kind) if entry.get("pool") == self.name]

    async def machines(self):
        status = await self.hostler.status()
        return [machine["id"] for machine in status["machines"] if machine["pool"] == self.name]

    async def drained(self):
        async def empty():
            return not await self.machines()

        await self.hostler.until(empty, "the pool's machines to go")

    async def first_case(self):
        """Once the machine has gone, and so nothing more is added."""
        (kept, *_) = await self.hostler.until(lambda: self.logged("evidence.kept"), "the evidence")

        def gone():
            return kept["machine"] in [entry["machine"] for entry in self.logged("machine.gone")]

        await self.hostler.until(gone, "the machine to go")
        return await logs(self.hostler, kept["machine"])
