"""Running jobs on the real Gitea whose repository moves, or whose ids are used again."""

import asyncio
import signal

import pytest

from tests.e2e.project import MODES, PATIENT, Project, in_both_modes
from tests.services.gitea import program, running_gitea
from tests.support import need, runs, until

pytestmark = pytest.mark.slow


async def polled(hostler, times):
    def polls():
        return hostler.metric("hostler_calls_total", call="demand", outcome="ok")

    enough = await polls() + times

    async def done():
        return await polls() >= enough

    await hostler.until(done, f"{times} polls")


async def known_to_run(hostler, count):
    await hostler.until(lambda: len(hostler.logged("job.running")) >= count, "running jobs")


async def transferred(project, mode, token, restarted):
    async with project.hostler(server=mode, forge={"token": token}, pool=PATIENT) as hostler:
        await hostler.start()
        await project.push(2, held=True)
        await project.running(hostler, 2)
        await known_to_run(hostler, 2)
        if restarted:
            await hostler.kill()
        moved = await asyncio.to_thread(project.gitea.transfer_out, project.repo)
        project.scope = f"repo:{moved}"
        if restarted:
            await hostler.start()
        await polled(hostler, 16)  # a runner that is taken as spent is stopped within 6
        assert [runs(pid) for _, _, pid in project.ran()] == [True, True]
        assert len(hostler.logged("job.done")) <= (2 if restarted else 0)
        project.let_go()
        await project.passed(hostler, 2)
        assert hostler.warnings() == []


async def test_jobs_finish_when_their_private_repository_leaves_the_organisation(gitea, tmp_path):
    cases = [
        ("calling home", "owner", False),
        ("one job", "owner", True),
        ("calling home", "admin", False),
    ]
    async with asyncio.TaskGroup() as stories:
        for number, (mode, who, restarted) in enumerate(cases):
            project, token = Project(gitea, tmp_path / str(number)), gitea.token
            if who == "owner":
                token = gitea.owners_token(project.owner, "write:organization", "read:repository")
            stories.create_task(transferred(project, MODES[mode], token, restarted))


@in_both_modes
async def test_a_job_that_is_cancelled_and_rerun_between_two_polls_gets_a_new_runner(project, mode):
    async with project.hostler(server=mode, pool=PATIENT) as hostler:
        await hostler.start()
        await project.push(held=True)
        await project.running(hostler, 1)
        await known_to_run(hostler, 1)
        hostler.process.send_signal(signal.SIGSTOP)
        await asyncio.to_thread(project.gitea.press, project.repo, 1, "cancel", "rerun")
        hostler.process.send_signal(signal.SIGCONT)
        await project.running(hostler, 2)
        (_, old, old_pid), (_, new, _) = project.ran()
        await hostler.until(lambda: not runs(old_pid), "the old runner to be stopped")
        project.let_go()
        assert await project.conclusions(hostler, 1) == ["success"]
        assert [job["runner_name"] for job in await project.jobs()] == [new] != [old]
        await project.cleaned(hostler)


@pytest.fixture
def own_gitea():
    need(program(), "gitea")
    with running_gitea() as server:
        yield server


async def test_after_a_restore_the_old_runners_go_and_the_jobs_with_their_ids_run(
    own_gitea, tmp_path
):
    project = Project(own_gitea, tmp_path)
    own_gitea.push_jobs(project.repo, labels=["nobody"])  # so that the backup has its branch
    await until(lambda: own_gitea.jobs(project.scope))
    restore = own_gitea.back_up()
    async with project.hostler(pool={**PATIENT, "max_machines": 7}) as hostler:
        await hostler.start()
        await project.push(2, held=True)
        await project.running(hostler, 2)
        await known_to_run(hostler, 2)
        old = await project.jobs()
        hostler.process.send_signal(signal.SIGSTOP)
        restore()
        await project.push(5, held=True)

        async def queued():
            return len(await project.jobs("queued")) == 5

        await hostler.until(queued, "the new jobs")
        hostler.process.send_signal(signal.SIGCONT)
        await project.running(hostler, 7)
        new = await project.jobs()
        for key in ("id", "runner_id"):
            assert {job[key] for job in old} & {job[key] for job in new}
        pids = [pid for _, _, pid in project.ran()]
        await hostler.until(lambda: not any(map(runs, pids[:2])), "the old runners to be stopped")
        assert all(map(runs, pids[2:]))
        project.let_go()
        assert await project.conclusions(hostler, 5) == ["success"] * 5
        await project.cleaned(hostler)
