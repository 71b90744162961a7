"""The tests that every forge adapter passes. They need pytest and pytest-asyncio.

Subclass `ForgeConformance` under a name that begins with `Test`, and give it a `harness` fixture
that yields a `ForgeHarness` over a scope with no jobs and no runners.
"""

import asyncio
import os
import secrets
import signal
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import pytest

from hostler.adapters import Installation, PoolView
from hostler.core.reports import JobReport, JobState, Origin, Presence, RunnerRef
from hostler.core.spec import Labels
from hostler.errors import BadSignature, Misconfigured, Unavailable
from hostler.forges.port import AnyForge, Forge
from hostler.guest.scripts import runner_script

T = TypeVar("T")
Delivery = tuple[Mapping[str, str], bytes]  # headers in lower case, and the body

POOL = PoolView("small", labels=("linux", "x64"))
SHAPE = "linux/cpu=8/ram=32"


class ForgeHarness(ABC):
    """Acts as the forge's users and its runner program, for the adapter under test."""

    adapter: type[Forge[Any]]
    # The forge's table. `runner` names a real or fake runner; `webhook_secret` is set.
    settings: Mapping[str, Any]
    wrong_credentials: Mapping[str, Any] = {"token": "not-the-token"}  # replaces some of it
    reusable_secrets: Sequence[str] = ()  # admin and registration tokens
    names_runners = True  # a running job says which runner has it
    fails_jobs = True  # `fail_job` ends a job that is alone in its run
    tells_origin = False  # a job has its `origin` by its end; `queue` must then act as a push
    pool = POOL  # a test of shapes replaces it

    def build(self, **changes: Any) -> AnyForge:
        """Return a new adapter, with these config keys changed."""
        config = self.adapter.Config.model_validate({**self.settings, **changes})
        pools = {POOL.name: replace(self.pool, options=self.adapter.PoolOptions())}
        return self.adapter("main", config, Installation("hostler", "abc123", Path()), pools)

    @abstractmethod
    async def queue(self, labels: Sequence[str], count: int = 1) -> None:
        """Queue jobs of one run, which succeed at once if a runner program runs them."""

    @abstractmethod
    async def cancel(self, job: JobReport) -> None:
        """Cancel a job that is alone in its run, and queue no other that `POOL` fits."""

    @abstractmethod
    async def take(self, runner: RunnerRef) -> bool:
        """Ask once for a job, as this runner would, and return whether it got one.

        A runner that declares its own labels has `runner.labels`, or else those of `POOL`.
        """

    @abstractmethod
    async def finish(self, runner: RunnerRef) -> None:
        """Report that the job which the runner took has succeeded."""

    async def deliveries(self) -> Sequence[Delivery] | None:
        """Return the webhooks sent so far, or None if the forge sends none about jobs."""
        return None

    async def jobs(self, forge: AnyForge, known: Sequence[JobReport]) -> Sequence[JobReport]:
        """Return the jobs that the adapter sees. `known` are those that it has reported before."""
        return (await forge.demand(known)).jobs


async def eventually(read: Callable[[], Awaitable[T | None]], what: str) -> T:
    """Call `read` until it returns a true value, and return that. The timeout only ends a hang."""
    deadline = time.monotonic() + 90
    while not (value := await read()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        await asyncio.sleep(0.05)
    return value


class Scene:
    """An adapter and its forge, with the steps that the tests share."""

    def __init__(self, harness: ForgeHarness, forge: AnyForge) -> None:
        self.harness = harness
        self.forge = forge
        self.known: dict[str, JobReport] = {}

    async def jobs(self, state: JobState) -> list[JobReport]:
        jobs = await self.harness.jobs(self.forge, list(self.known.values()))
        self.known.update({job.id: job for job in jobs})
        return [job for job in jobs if job.state is state]

    async def queued(self, labels: Sequence[str] = ("linux",), count: int = 1) -> list[JobReport]:
        await self.harness.queue(labels, count)

        async def all_of_them() -> list[JobReport] | None:
            jobs = await self.jobs(JobState.QUEUED)
            return jobs if len(jobs) >= count else None

        return await eventually(all_of_them, "the queued jobs")

    async def registered(self, handle: str = "", labels: Labels = frozenset()) -> RunnerRef:
        name = f"hostler-abc123-{secrets.token_hex(4)}"
        runner = RunnerRef(name, POOL.name, handle=handle, labels=labels)
        made = await self.forge.register(runner)
        return replace(runner, ref=made.ref, credentials=made.credentials)

    async def working(self) -> tuple[RunnerRef, JobReport]:
        (job,) = await self.queued()
        runner = await self.registered(job.handle)
        await eventually(lambda: self.harness.take(runner), "the runner to get the job")
        (running,) = await eventually(lambda: self.jobs(JobState.RUNNING), "the running job")
        assert running.id == job.id
        return runner, running

    async def ended(self, job: JobReport) -> None:
        async def is_done() -> bool:
            found = await self.forge.job(job)
            return found is not None and found.state is JobState.DONE

        await eventually(is_done, "the job to end")

    async def names(self) -> list[str]:
        return [runner.name for runner in await self.forge.runners()]

    @asynccontextmanager
    async def started(
        self, runner: RunnerRef, directory: Path
    ) -> AsyncIterator[tuple["subprocess.Popen[bytes]", Callable[[], Awaitable[bool]]]]:
        """Start the runner program as a guest does. Yields its process and its probe."""
        launch = self.forge.launch(runner)
        log, script, home = directory / "log", directory / "script", directory / "home"
        script.write_text(runner_script(launch))
        home.mkdir()
        env = {"PATH": os.defpath, "HOME": str(home), "HOSTLER_LOG": str(log)}
        with log.open("ab") as output:
            process = subprocess.Popen(
                ["sh", script],
                cwd=home,
                env=env,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

        async def probe() -> bool:
            shell = await asyncio.create_subprocess_exec(
                "sh", "-c", launch.probe, cwd=home, env={**env, "HOSTLER_PID": str(process.pid)}
            )
            return await shell.wait() == 0

        try:
            yield process, probe
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            print(log.read_text())  # shown if the test fails


@pytest.mark.asyncio
class ForgeConformance:
    @pytest.fixture
    async def scene(self, harness: ForgeHarness) -> AsyncIterator[Scene]:
        forge = harness.build()
        yield Scene(harness, forge)
        await forge.close()

    @pytest.fixture
    async def shapes(self, harness: ForgeHarness) -> AsyncIterator[Scene]:
        """A scene whose pool has shapes."""
        harness.pool = replace(POOL, shape_keys=("cpu", "ram"))
        async with _closing(harness.build()) as forge:
            if not forge.traits.takes_shapes:
                pytest.skip("the adapter takes no shapes")
            yield Scene(harness, forge)

    async def test_a_sound_forge_passes_its_check_and_is_empty(self, scene: Scene) -> None:
        await scene.forge.check()
        assert await scene.jobs(JobState.QUEUED) == []
        assert await scene.names() == []

    async def test_wrong_credentials_are_named_but_not_shown(self, harness: ForgeHarness) -> None:
        async with _closing(harness.build(**harness.wrong_credentials)) as forge:
            for call in (forge.check, forge.runners):
                with pytest.raises(Misconfigured, match=r"(?i)token|key") as caught:
                    await call()
                assert not any(
                    str(v) in str(caught.value) for v in harness.wrong_credentials.values()
                )

    async def test_an_unreachable_forge_is_named_and_nothing_is_uncertain(
        self, harness: ForgeHarness
    ) -> None:
        with socket.socket() as deaf:
            deaf.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{deaf.getsockname()[1]}"
            async with _closing(harness.build(url=f"http://{address}")) as forge:
                for call in (forge.check, lambda: forge.register(RunnerRef("r", POOL.name))):
                    with pytest.raises(Unavailable, match=address):
                        await call()

    async def test_queued_jobs_are_demand_that_their_pool_fits(self, scene: Scene) -> None:
        jobs = await scene.queued(POOL.labels, count=3)
        assert len({job.id for job in jobs}) == len(jobs) == 3
        for job in jobs:
            assert job.labels and job.labels <= scene.forge.offer(POOL)
            assert job.name and job.repo and not job.runner

    async def test_a_job_with_another_label_neither_fits_nor_is_given(self, scene: Scene) -> None:
        (job,) = await scene.queued(["linux", "gpu"])
        assert not job.labels <= scene.forge.offer(POOL)
        assert not await scene.harness.take(await scene.registered())

    async def test_a_shapes_runner_takes_the_shapes_job_and_no_plain_one(
        self, shapes: Scene
    ) -> None:
        (job,) = await shapes.queued([SHAPE])
        assert SHAPE in job.labels
        assert not await shapes.harness.take(await shapes.registered())
        first, second = [await shapes.registered(labels=job.labels) for _ in range(2)]
        assert await shapes.harness.take(first)
        await shapes.harness.finish(first)
        await shapes.ended(job)
        await shapes.queued()
        assert not await shapes.harness.take(second)
        assert await shapes.harness.take(await shapes.registered())

    async def test_a_job_keeps_its_names_and_has_its_origin_by_its_end(self, scene: Scene) -> None:
        (queued,) = await scene.queued()
        runner = await scene.registered(queued.handle)
        assert await scene.harness.take(runner)
        (job,) = await eventually(lambda: scene.jobs(JobState.RUNNING), "the running job")
        await scene.harness.finish(runner)
        ended = await scene.forge.job(job) or job
        assert len({(each.repo, each.workflow, each.name) for each in (queued, job, ended)}) == 1
        assert ended.origin is (Origin.REPOSITORY if scene.harness.tells_origin else Origin.UNKNOWN)

    async def test_a_cancelled_job_is_no_longer_demand(self, scene: Scene) -> None:
        (job,) = await scene.queued()
        await scene.harness.cancel(job)
        await scene.ended(job)
        assert job.id not in [other.id for other in await scene.jobs(JobState.QUEUED)]

    async def test_a_job_that_does_not_exist_is_done(self, scene: Scene) -> None:
        (job,) = await scene.queued()
        await scene.ended(replace(job, id="987654321", handle=""))

    async def test_an_unused_runner_is_listed_and_removed_once(self, scene: Scene) -> None:
        runner = await scene.registered()
        (listed,) = await scene.forge.runners()
        assert (listed.name, listed.ref) == (runner.name, runner.ref)
        assert (await scene.forge.runner(runner))[0] in (Presence.OFFLINE, Presence.IDLE)
        assert await scene.forge.deregister(runner) is True
        assert await scene.names() == []
        assert (await scene.forge.runner(runner))[0] in (Presence.GONE, Presence.SPENT)
        assert await scene.forge.deregister(runner) is False

    async def test_a_runner_whose_reply_was_lost_is_removed_by_name(self, scene: Scene) -> None:
        lost, other = await scene.registered(), await scene.registered()
        assert await scene.forge.deregister(RunnerRef(lost.name, POOL.name)) is True
        assert await scene.forge.deregister(RunnerRef(lost.name, POOL.name)) is False
        assert await scene.names() == [other.name]

    async def test_another_runner_that_has_our_id_is_not_ours(self, scene: Scene) -> None:
        """As after the forge is restored from a backup."""
        other, _ = await scene.working()
        ours = RunnerRef("hostler-abc123-before", POOL.name, other.ref)
        assert await scene.forge.runner(ours) in ((Presence.GONE, None), (Presence.SPENT, None))
        assert await scene.forge.deregister(ours) is False
        assert await scene.names() == [other.name]

    async def test_a_runner_with_a_job_is_busy_until_it_ends(self, scene: Scene) -> None:
        runner, job = await scene.working()
        assert (await scene.forge.runner(runner, job))[0] is Presence.BUSY
        if scene.harness.names_runners:
            assert job.runner == runner.name
        await scene.harness.finish(runner)
        await scene.ended(job)
        assert (await scene.forge.runner(runner, job))[0] is not Presence.BUSY
        assert await scene.forge.deregister(runner) is False
        assert await scene.names() == []

    async def test_a_closed_door_keeps_jobs_out(self, scene: Scene) -> None:
        closed, open_ = await scene.registered(), await scene.registered()
        assert not await scene.harness.take(closed)
        assert await scene.forge.close_door(closed) is True
        assert await scene.forge.close_door(closed) is True
        await scene.queued()
        assert not await scene.harness.take(closed)
        assert await scene.harness.take(open_)

    async def test_closing_the_door_does_not_hurt_a_job(self, scene: Scene) -> None:
        runner, job = await scene.working()
        await scene.forge.close_door(runner)
        assert [found.id for found in await scene.jobs(JobState.RUNNING)] == [job.id]
        await scene.harness.finish(runner)
        await scene.ended(job)

    async def test_a_job_whose_machine_died_is_ended(self, scene: Scene) -> None:
        runner, job = await scene.working()
        await eventually(lambda: scene.forge.fail_job(runner, job), "the job to be failed")
        if scene.harness.fails_jobs:
            await scene.ended(job)
        assert await scene.forge.fail_job(runner, job) is True

    async def test_failing_a_job_spares_it_on_another_runner(self, scene: Scene) -> None:
        _, job = await scene.working()
        assert await scene.forge.fail_job(await scene.registered(), job) is True
        assert [found.id for found in await scene.jobs(JobState.RUNNING)] == [job.id]

    async def test_no_reusable_secret_reaches_a_machine(self, scene: Scene) -> None:
        runner = await scene.registered()
        launch = scene.forge.launch(runner)
        assert scene.harness.reusable_secrets and launch.secrets
        for secret in scene.harness.reusable_secrets:
            assert secret not in f"{launch.script} {launch.probe} {dict(runner.credentials)}"
        assert not any(secret in launch.probe for secret in launch.secrets)

    @pytest.mark.slow
    async def test_the_runner_runs_one_job_and_the_probe_says_so(
        self, scene: Scene, tmp_path: Path
    ) -> None:
        (job,) = await scene.queued()
        async with scene.started(await scene.registered(job.handle), tmp_path) as (process, probe):
            await eventually(probe, "the probe to see the job")
            assert await asyncio.to_thread(process.wait, 90) == 0
            assert await probe()
        await scene.ended(job)

    @pytest.mark.slow
    async def test_a_shapes_runner_program_runs_the_shapes_job(
        self, shapes: Scene, tmp_path: Path
    ) -> None:
        (job,) = await shapes.queued([SHAPE])
        runner = await shapes.registered(job.handle, job.labels)
        async with shapes.started(runner, tmp_path) as (process, probe):
            await eventually(probe, "the probe to see the job")
            assert await asyncio.to_thread(process.wait, 90) == 0
        await shapes.ended(job)

    @pytest.mark.slow
    async def test_an_idle_runner_fails_the_probe_and_stops_at_the_signal(
        self, scene: Scene, tmp_path: Path
    ) -> None:
        runner = await scene.registered()

        async def listens() -> bool:
            return (await scene.forge.runner(runner))[0] is Presence.IDLE

        async with scene.started(runner, tmp_path) as (process, probe):
            await eventually(listens, "the runner to listen")
            assert not await probe()
            process.send_signal(signal.Signals[f"SIG{scene.forge.launch(runner).stop_signal}"])
            await asyncio.to_thread(process.wait, 90)
            assert not await probe()

    async def test_only_a_verified_webhook_is_news(self, scene: Scene) -> None:
        with pytest.raises(BadSignature):
            scene.forge.webhook({"content-type": "application/json"}, b"{}")
        if await scene.harness.deliveries() is None:
            return
        (job,) = await scene.queued()

        async def telling() -> Delivery | None:
            for delivery in await scene.harness.deliveries() or ():
                for report in scene.forge.webhook(*delivery) or ():
                    if (report.id, report.state) == (job.id, JobState.QUEUED):
                        assert (report.labels, report.repo) == (job.labels, job.repo)
                        return delivery
            return None

        delivery = await eventually(telling, "the job's webhook")
        for secret in ("another-secret", None):
            with pytest.raises(BadSignature):
                scene.harness.build(webhook_secret=secret).webhook(*delivery)


@asynccontextmanager
async def _closing(forge: AnyForge) -> AsyncIterator[AnyForge]:
    try:
        yield forge
    finally:
        await forge.close()
