"""The real `hostler run`, between the real Gitea and the real control plane."""

import asyncio

import pytest

from tests.e2e.project import Project
from tests.services.engines import IMAGE


class Stories:
    @pytest.fixture
    def project(self, gitea, tmp_path):
        return Project(gitea, tmp_path)

    @pytest.mark.parametrize(
        ("url", "docker", "job"),
        [(None, "private", "docker version"), (False, "none", "! docker version")],
        ids=["calling home", "one job"],
    )
    async def test_jobs_go_green_and_leave_nothing(
        self, project, kube_namespace, node, url, docker, job
    ):
        if docker == "private":
            kube_namespace.enforce("privileged")
        provider = kube_namespace.provider_config(image=IMAGE, url=url)
        async with project.hostler(provider=provider, pool={"docker": docker}) as hostler:
            await asyncio.gather(hostler.start(), project.push(2, then=job))
            await project.passed(hostler, 2)
            assert hostler.warnings() == []
            await hostler.until(lambda: not kube_namespace.names("secrets"), "the Secrets to go")

    async def test_a_job_overflows_from_a_cluster_with_no_room(self, project, kube_namespace):
        hostler = project.hostler(
            provider=kube_namespace.provider_config(poll="1h"),
            pool={"providers": ["box", "spare"], "strategy": "ordered"},
        )
        hostler.config["providers"]["spare"] = {"kind": "local"}
        async with hostler:
            await asyncio.gather(hostler.start(), project.push())
            await project.passed(hostler, 1)
            assert any("no nodes available" in warning for warning in hostler.warnings())

    async def test_a_cordon_lets_the_job_finish_and_takes_the_idle_machine(
        self, project, kube_namespace, node
    ):
        provider = kube_namespace.provider_config(image=IMAGE, poll="500ms")
        pool = {"max_machines": 2, "warm": {"min_idle": 1}}
        async with project.hostler(provider=provider, pool=pool) as hostler:
            await asyncio.gather(hostler.start(), project.push(held=True))
            await project.running(hostler, 1)
            await hostler.until(lambda: len(hostler.logged("machine.ready")) == 2, "a spare")
            node.patch({"spec": {"unschedulable": True}})
            await hostler.until(lambda: len(node.containers) == 1, "the idle machine to go")
            project.let_go()
            assert await project.conclusions(hostler, 1) == ["success"]
            await hostler.until(lambda: not node.containers, "the node to be empty")

    async def test_a_machine_that_never_calls_home_leaves_its_log(
        self, project, kube_namespace, node
    ):
        no_curl = {"containers": [{"name": "machine", "env": [{"name": "PATH", "value": "/bin"}]}]}
        provider = kube_namespace.provider_config(
            image=IMAGE, template=no_curl, url="https://127.0.0.1:1"
        )
        async with project.hostler(provider=provider, pool={"warm": {"min_idle": 1}}) as hostler:
            await hostler.start()
            failed = await hostler.until(
                lambda: [e["machine"] for e in hostler.logged(level="warning") if e.get("machine")]
            )

            async def shown():
                return "needs curl" in (await hostler.command("logs", failed[0])).stdout

            await hostler.until(shown, "the console in `hostler logs`")
