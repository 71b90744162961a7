"""Jobs on the real Gitea get machines, pass, and leave nothing behind."""

import asyncio

import pytest

from tests.e2e.project import Project

pytestmark = pytest.mark.slow


async def test_a_matrix_of_20_fills_the_cap_goes_green_and_leaves_nothing(project):
    async with project.hostler(pool={"max_machines": 5}) as hostler:
        await hostler.start()
        await project.hook(f"{hostler.url}/hooks/main")
        await project.push(20, held=True)
        await project.running(hostler, 5)
        project.let_go()
        await project.passed(hostler, 20)
        assert project.peak == 5
        assert len({runner for _, runner, _ in project.ran()}) == 20
        assert await hostler.metric("hostler_machines_created_total", pool="small") == 20
        assert await hostler.metric("hostler_machine_boot_seconds_count", pool="small") == 20
        assert 1 <= await hostler.metric("hostler_job_wait_seconds_count", forge="main") <= 20
        assert hostler.logged(level="warning") == []


async def test_machines_that_cannot_call_home_run_their_one_job_and_go(project):
    async with project.hostler(server={"url": None}, pool={"max_machines": 3}) as hostler:
        await hostler.start()
        await project.push(5, held=True)
        await project.running(hostler, 3)
        project.let_go()
        await project.passed(hostler, 5)
        assert project.peak == 3
        assert hostler.logged(level="warning") == []


async def test_jobs_run_in_containers(project, container_engine, mode):
    provider = container_engine.provider_config(f"{project.shared}:{project.shared}")
    async with project.hostler(provider=provider, server=mode) as hostler:
        await hostler.start()
        await project.push(2, then=f"test ! -e {hostler.path}")
        await project.passed(hostler, 2)
        assert container_engine.containers() == []


@pytest.mark.parametrize("kind", ["instance", "user", "repo"])  # the other tests use org
async def test_every_scope_is_served(gitea, tmp_path, kind):
    user = gitea.new_user()
    project = Project(gitea, tmp_path, owner=user)
    scope, token = {
        "instance": ("instance", gitea.new_token("write:admin")),
        "user": ("user", gitea.new_token("write:user", user=user)),
        "repo": (project.scope, gitea.new_token("write:repository", user=user)),
    }[kind]
    async with project.hostler(forge={"scope": scope, "token": token}) as hostler:
        await asyncio.gather(hostler.start(), project.push(2))
        await project.passed(hostler, 2)


async def test_no_reusable_token_reaches_a_machine(project, mode):
    route = f"/orgs/{project.owner}/actions/runners/registration-token"
    registration = project.gitea.api("POST", route)["token"]
    async with project.hostler(server=mode) as hostler:
        await hostler.start()
        await project.push(then=f"env > {project.shared}/env", held=True)
        await project.running(hostler, 1)
        files = [p for p in hostler.directory.glob("*-data/machines/**/*") if p.is_file()]
        assert ".runner" in {path.name for path in files}
        seen = b"".join(path.read_bytes() for path in files if path.exists())
        project.let_go()
        await project.passed(hostler, 1)
        seen += (project.shared / "env").read_bytes() + hostler.log_text.encode()
        forge, server = hostler.config["forges"]["main"], hostler.config["server"]
        for secret in (registration, forge["token"], forge["webhook_secret"], server["token"]):
            assert secret.encode() not in seen


async def test_two_installations_on_one_scope_leave_each_other_alone(project, mode):
    provider = {"directory": project.directory / "machines", "poll": "500ms"}
    first = project.hostler("first", provider=provider, server=mode)
    name = first.config["server"]["name"]
    second = project.hostler("second", provider=provider, server={"name": name, **mode})
    async with first, second:
        await first.start()
        await project.push(2, held=True)
        await project.running(first, 2)
        await second.start()

        async def has_looked():
            calls = "hostler_calls_total"
            return await second.metric(calls, call="list") >= 4 and await second.metric(
                calls, call="runners"
            )

        await second.until(has_looked, "the second to list machines and runners")
        assert len(await first.machines()) == len(await project.registrations(first)) == 2
        project.let_go()
        await project.passed(first, 2)
        for call in ("delete", "deregister", "close_door"):
            assert await second.metric("hostler_calls_total", call=call) == 0
