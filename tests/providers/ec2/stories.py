"""The real `hostler run`, between the real Gitea and instances that boot their user data."""

import asyncio

import pytest

from hostler.testing.fakes.gitea import FakeGitea
from tests.e2e.project import Project
from tests.services.vm import AS_IT_IS, BOOTED


class Stories:
    @pytest.fixture
    def project(self, gitea, region, vms, tmp_path):
        project = Project(gitea, tmp_path)
        region.vms, region.shared, region.lag = vms, [project.shared], 0.5
        return project

    async def test_an_instance_that_cannot_call_home_runs_its_job_and_halts(self, project, region):
        region.sold_out = lambda market, _: market == "spot" and "InsufficientInstanceCapacity"
        provider = region.provider_config(url=False, poll="500ms", market="spot-first")
        async with project.hostler(provider=provider, pool=AS_IT_IS) as hostler:
            await asyncio.gather(hostler.start(), project.push(held=True))
            await project.running(hostler, 1)
            (instance,) = region.instances.values()
            await hostler.until(lambda: instance.endpoint == "disabled", "its metadata to go")
            project.let_go()
            await project.passed(hostler, 1)
            assert hostler.warnings() == []
        assert [each.state for each in region.instances.values()] == ["terminated"]

    async def test_a_spot_notice_lets_the_job_finish_and_sends_the_next_elsewhere(
        self, project, region
    ):
        provider = region.provider_config(poll="500ms", market="spot-first")
        pool = AS_IT_IS | {"max_uses": 5, "share_machines": True, "max_machines": 1}
        async with project.hostler(provider=provider, pool=pool) as hostler:
            await asyncio.gather(hostler.start(), project.push(2, held=True))
            await project.running(hostler, 1)
            (first,) = region.instances.values()
            first.noticed = True
            await hostler.until(lambda: any("taking it back" in w for w in hostler.warnings()))
            assert first.state == "running"
            project.let_go()
            await project.passed(hostler, 2)
            assert len(region.instances) == 2

    async def test_a_job_lost_with_its_spot_instance_runs_again_on_demand(self, project, region):
        shared, provider = project.shared, region.provider_config(poll="500ms", market="spot-first")
        async with FakeGitea("1.26.0") as gitea:  # the real one here has no re-runs
            forge = {"url": gitea.url, "token": gitea.token, "scope": "org:acme", "reruns": 1}
            async with project.hostler(forge=forge, provider=provider, pool=AS_IT_IS) as hostler:
                run = f"[ -e {shared}/go ] || {{ echo a b c >>{shared}/ran; sleep 600; }}"
                (job,) = gitea.queue([project.label], run=run)
                await hostler.start()
                await hostler.until(lambda: project.ran() and hostler.logged("runner.working"))
                (first,) = region.instances.values()
                await first.vm.shows(BOOTED)  # a job can begin before cloud-init has ended
                project.let_go()
                await region.end(*region.instances, "Server.SpotInstanceTermination")
                await hostler.until(lambda: job.status == "success", "the re-run", timeout=200)
                markets = [each.market for each in region.instances.values()]
                assert markets == ["spot", "on-demand"]
                machine = hostler.logged("evidence.kept")[0]["machine"]
                shown = (await hostler.command("logs", machine)).stdout
                assert "spot" in shown and BOOTED in shown

    async def test_a_stopped_instance_is_started_for_a_job(self, project, region):
        pool = AS_IT_IS | {"max_machines": 1, "warm": {"min_suspended": 1}}
        provider = region.provider_config(poll="500ms")
        async with project.hostler(provider=provider, pool=pool) as hostler:
            await hostler.start()
            await hostler.until(lambda: hostler.logged("machine.suspended"), timeout=240)
            ((ref, instance),) = region.instances.items()
            assert instance.state == "stopped" and not await instance.vm.running()
            await project.push(held=True)
            await project.running(hostler, 1)
            assert list(region.instances) == [ref] and instance.state == "running"
            changes = region.sent("ModifyInstanceMetadataOptions")
            endpoints = [each["HttpEndpoint"] for each in changes]
            assert endpoints[0] == endpoints[-1] == "disabled" and "enabled" in endpoints
            region.vms = None  # its replacement need not boot
            project.let_go()
            assert await project.conclusions(hostler, 1) == ["success"]

    async def test_no_job_starts_on_an_instance_whose_metadata_service_is_on(self, project, region):
        permission = "ec2:ModifyInstanceMetadataOptions"
        region.allowed.remove(permission)
        provider, pool = region.provider_config(poll="500ms"), AS_IT_IS | {"max_machines": 1}
        async with project.hostler(provider=provider, pool=pool) as hostler:
            await asyncio.gather(hostler.start(), project.push(held=True))
            await hostler.until(lambda: any(permission in each for each in hostler.warnings()))
            assert not hostler.logged("machine.ready")
            region.allowed.add(permission)
            await project.running(hostler, 1)
            assert list(region.instances.values())[-1].endpoint == "disabled"
            project.let_go()
            await project.passed(hostler, 1)

    async def test_a_sold_out_provider_and_a_refused_one_hold_up_no_job(self, project, region):
        region.sold_out = lambda *_: "InsufficientInstanceCapacity"
        pool = AS_IT_IS | {"providers": ["box", "locked", "spare"], "strategy": "ordered"}
        hostler = project.hostler(provider=region.provider_config(), pool=pool | {"user": None})
        hostler.config["providers"] |= {
            "locked": region.provider_config(access_key_id="another"),
            "spare": {"kind": "local"},
        }
        async with hostler:
            await asyncio.gather(hostler.start(), project.push())
            await hostler.until(project.ran, "the job to run")
            assert len(region.sent("CreateFleet")) == 1
            checked = await hostler.command("check", "--live")
            assert checked.returncode == 1 and "providers.box: ok" in checked.stdout
            assert "providers.locked: AWS does not accept the credentials" in checked.stderr

    async def test_an_image_is_baked_by_a_late_console_and_the_next_job_starts_from_it(
        self, project, region
    ):
        region.early_reads = 2
        provider = region.provider_config(url=False, poll="500ms", market="spot-only")
        async with project.hostler(provider=provider, pool=AS_IT_IS) as hostler:
            await hostler.start()
            built = await hostler.command("image", "build", "--pool", "small")
            assert built.returncode == 0, built.stdout + built.stderr
            (ami,) = region.images
            await project.push()
            await project.passed(hostler, 1)
            made = [
                (each.choice["ImageId"] == ami, each.state) for each in region.instances.values()
            ]
            assert made == [(False, "terminated"), (True, "terminated"), (True, "terminated")]
