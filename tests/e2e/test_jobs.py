"""Jobs on the real Gitea get machines, pass, and leave nothing behind."""

import asyncio

import pytest

from tests.e2e.harness import Hostler
from tests.e2e.project import PATIENT, Project, in_both_modes
from tests.support import files_under

pytestmark = pytest.mark.slow


async def matrix_of_20(project, provider):
    async with project.hostler(provider=provider, pool=PATIENT | {"max_machines": 5}) as hostler:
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
        assert hostler.warnings() == []


async def test_a_matrix_of_20_fills_the_cap_goes_green_and_leaves_nothing(project):
    await matrix_of_20(project, {"kind": "local"})


async def test_the_same_matrix_runs_on_docker(project, docker_engine):
    await matrix_of_20(project, docker_engine.provider_config(f"{project.shared}:{project.shared}"))


async def test_containers_that_cannot_call_home_run_their_one_job_and_go(project, container_engine):
    provider = container_engine.provider_config(f"{project.shared}:{project.shared}", url=False)
    async with project.hostler(provider=provider, pool={"max_machines": 2}) as hostler:
        await asyncio.gather(hostler.start(), project.push(3, then=f"test ! -e {hostler.path}"))
        await project.passed(hostler, 3)
        assert project.peak <= 2
        assert hostler.warnings() == []
        assert container_engine.containers() == []


async def test_every_scope_is_served_with_the_least_token(gitea, tmp_path):
    """The other tests use an organisation's."""
    instance, user, repo = projects = [
        Project(gitea, tmp_path / kind, gitea.new_user()) for kind in ("instance", "user", "repo")
    ]
    forges = {
        "instance": instance.forge(scope="instance", token=gitea.new_token("write:admin")),
        "user": user.forge(scope="user", token=gitea.new_token("write:user", user=user.owner)),
        "repo": repo.forge(
            scope=repo.scope, token=gitea.new_token("write:repository", user=repo.owner)
        ),
    }
    pools = {name: p.pool(forges=[name]) for name, p in zip(forges, projects, strict=True)}
    providers = {"box": {"kind": "local", "whole_instance": True}}
    async with Hostler(tmp_path, forges=forges, providers=providers, pools=pools) as hostler:
        await asyncio.gather(hostler.start(), *(project.push() for project in projects))
        for project in projects:
            await project.passed(hostler, 1)


@in_both_modes
async def test_no_reusable_token_reaches_a_machine(project, mode):
    route = f"/orgs/{project.owner}/actions/runners/registration-token"
    registration = project.gitea.api("POST", route)["token"]
    async with project.hostler(server=mode) as hostler:
        await hostler.start()
        await project.push(then=f"env > {project.shared}/env", held=True)
        await project.running(hostler, 1)
        files = files_under(hostler.directory / "hostler.db-data/machines")
        assert ".runner" in {path.name for path in files}
        seen = b"".join(files.values())
        project.let_go()
        await project.passed(hostler, 1)
        seen += (project.shared / "env").read_bytes() + hostler.log_text.encode()
        forge, server = hostler.config["forges"]["main"], hostler.config["server"]
        for secret in (registration, forge["token"], forge["webhook_secret"], server["token"]):
            assert secret.encode() not in seen


async def test_two_installations_on_one_scope_leave_each_other_alone(project):
    provider = {"directory": project.directory / "machines", "poll": "500ms"}
    first = project.hostler("first", provider=provider)
    name = first.config["server"]["name"]
    second = project.hostler("second", provider=provider, server={"name": name})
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
