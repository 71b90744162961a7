"""A repository on the real Gitea whose jobs leave a record, and a config that serves it."""

import asyncio
import secrets

from hostler.testing.fakes.act_runner import runner_program
from tests.e2e.harness import Hostler

HOOK_SECRET = "the-webhook-secret-of-the-tests"
MODES = {"calling home": {}, "one job": {"url": None}}  # as [server] keys
# Pool keys for a test that counts machines: a runner that is slow to take its job is not replaced.
PATIENT = {"grace": "1m"}


def in_both_modes(story):
    """Make one test of `story(project, mode)`. The two run at once, since they mostly wait."""

    async def test(gitea, tmp_path):
        async with asyncio.TaskGroup() as stories:
            for name, mode in MODES.items():
                stories.create_task(story(Project(gitea, tmp_path / name.split()[0]), mode))

    return test


class Project:
    def __init__(self, gitea, directory, owner=None):
        self.gitea = gitea
        self.directory = directory
        self.repo = gitea.new_repo(owner)
        self.owner = self.repo.partition("/")[0]
        self.scope = f"repo:{self.repo}"
        self.label = f"linux-{secrets.token_hex(3)}"  # an instance's scope shows other tests' jobs
        self.shared = directory / "shared"  # with the jobs
        self.shared.mkdir(parents=True)
        (self.shared / "ran").touch()
        self.runner = runner_program(self.shared)
        self.peak = 0  # the most machines that the providers were seen to have

    def forge(self, **keys):
        return {
            "kind": "gitea",
            "url": self.gitea.url,
            "scope": f"org:{self.owner}",
            "token": self.gitea.token,
            "webhook_secret": HOOK_SECRET,
            "poll": "500ms",
            "settle": "1s",
            "runner": self.runner,
            "runner_config": {"runner": {"fetch_interval": "250ms"}},
            **keys,
        }

    def pool(self, **keys):
        return {
            "labels": [self.label],
            "forges": ["main"],
            "providers": ["box"],
            "max_machines": 4,
            "grace": "2s",
            "idle_confirmation": "1s",
            "warm": {"idle_time": "1s"},
            **keys,
        }

    def hostler(self, name="hostler", *, forge=None, provider=None, pool=None, **options):
        return Hostler(
            self.directory / name,
            forges={"main": self.forge(**forge or {})},
            providers={"box": {"kind": "local", **(provider or {})}},
            pools={"small": self.pool(**pool or {})},
            **options,
        )

    async def hook(self, url):
        await asyncio.to_thread(self.gitea.add_webhook, self.scope, url, HOOK_SECRET)

    async def push(self, count=1, then="true", held=False):
        """Jobs that are `held` run until `let_go`."""
        wait = f"until [ -e {self.shared}/go ]; do sleep 0.2; done" if held else ""
        run = f'echo "${{N:-0}} $RUNNER_NAME $PPID" >> {self.shared}/ran\n{wait}\n{then}'
        await asyncio.to_thread(self.gitea.push_jobs, self.repo, count, [self.label], run)

    def let_go(self):
        (self.shared / "go").touch()

    async def cancel(self):
        await asyncio.to_thread(self.gitea.cancel, self.repo)

    def ran(self):
        """For each start of a job: its number, its runner's name and its runner's pid."""
        return [line.split() for line in (self.shared / "ran").read_text().splitlines()]

    async def jobs(self, *statuses):
        jobs = await asyncio.to_thread(self.gitea.jobs, self.scope, *statuses)
        return [job for job in jobs if job["labels"] == [self.label]]

    async def registrations(self, hostler):
        runners = await asyncio.to_thread(self.gitea.runners, "instance")
        name = hostler.config["server"]["name"]
        return [runner for runner in runners if runner["name"].startswith(f"{name}-")]

    async def look(self, hostler):
        self.peak = max(self.peak, len(await hostler.machines()))

    async def running(self, hostler, count):
        await hostler.until(lambda: len(self.ran()) >= count, f"{count} jobs to start")
        await self.look(hostler)

    async def conclusions(self, hostler, count):
        async def ended():
            await self.look(hostler)
            jobs = await self.jobs("completed")
            return len(jobs) >= count and [job["conclusion"] for job in jobs]

        return await hostler.until(ended, f"{count} jobs to end", every=0.3, timeout=200)

    async def passed(self, hostler, count):
        """Every job is green in Gitea and ran once, and nothing at all is left."""
        assert await self.conclusions(hostler, count) == ["success"] * count
        assert sorted(int(number) for number, _, _ in self.ran()) == list(range(count))
        await self.cleaned(hostler)

    async def cleaned(self, hostler):
        await hostler.drained()
        assert await self.registrations(hostler) == []
        assert self.gitea.token not in hostler.log_text
