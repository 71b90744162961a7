"""What each cloud was really sent, booted with a pool's default settings, runs a Gitea job."""

import asyncio
import base64
from contextlib import asynccontextmanager

import pytest

from tests.e2e.harness import Hostler
from tests.providers.bridged import serving
from tests.providers.ec2 import conftest as ec2
from tests.providers.hetzner import conftest as hetzner
from tests.providers.openstack.test_real_cloud import RealHarness, until_server, user_data_of
from tests.providers.proxmox import conftest as proxmox
from tests.services import qemu

no_aws, region = ec2.no_aws, ec2.region
cloud, hetzner_harness = hetzner.cloud, hetzner.harness
cluster, proxmox_harness = proxmox.cluster, proxmox.harness

JOB = 'test "$(id -un) $(sudo id -un)" = "runner root" && docker info && grep "set up" /etc/ours'
OWN = "#cloud-config\nwrite_files: [{path: /etc/ours, content: set up}]\n"
SLOWLY = {"timeout": qemu.BOOT_TIMEOUT, "every": 1}


@pytest.fixture
def serve(gitea, tmp_path):
    """Starts hostler on a provider. `hostler.push` queues a job, and `hostler.passed` awaits it."""

    @asynccontextmanager
    async def started(provider, calls_home=True, **pool):
        repo = gitea.new_repo()
        main = {"kind": "gitea", "url": gitea.url, "scope": f"repo:{repo}", "token": gitea.token}
        small = {"labels": ["linux"], "forges": ["main"], "max_machines": 1, "max_uses": 1}
        small |= {"boot_timeout": qemu.BOOT_TIMEOUT, "grace": qemu.BOOT_TIMEOUT, **pool}
        box = {**provider, "user_data": OWN, "poll": "2s"}
        hostler = Hostler(
            tmp_path / "hostler",
            forges={"main": main},
            providers={"box": box},
            pools={"small": small},
        )
        url = f"https://{qemu.HOST}:{hostler.port}"
        hostler.config["server"]["url"] = url if calls_home else None

        def ended():
            return asyncio.to_thread(gitea.jobs, f"repo:{repo}", "completed")

        async def passed():
            (job,) = await hostler.until(ended, "the job", **SLOWLY)
            assert job["conclusion"] == "success", gitea.log(repo, job["id"])

        hostler.push = lambda run=JOB: asyncio.to_thread(gitea.push_jobs, repo, 1, ["linux"], run)
        hostler.passed = passed
        async with serving(qemu.fake_release, "127.0.0.1") as port, hostler:
            main["runner_mirror"] = f"http://{qemu.HOST}:{port}"
            main["runner_url"] = gitea.url.replace("127.0.0.1", qemu.HOST)
            await hostler.start()
            yield hostler

    return started


async def test_an_ec2_instance_is_stopped_and_then_started_for_its_job(serve, region, vms):
    region.vms = vms
    pool = {"warm": {"min_suspended": 1}, "on_boot": "date >/run/this-boot"}
    async with serve(region.provider_config(), **pool) as hostler:
        await hostler.until(lambda: hostler.logged("machine.suspended"), "a stop", **SLOWLY)
        (vm,), region.vms = vms.made, None  # its replacement need not boot
        assert not await vm.running()
        await hostler.push(f"{JOB} && test -e /run/this-boot")
        await hostler.passed()


async def test_an_ec2_instance_that_cannot_call_home_powers_off_after_its_job(serve, region, vms):
    region.vms = vms
    async with serve(region.provider_config(), calls_home=False) as hostler:
        await hostler.push()
        await hostler.passed()
        await vms.made[0].halted()
        assert "reboot: Power down" in await vms.made[0].console()
        await hostler.drained()


async def test_an_openstack_server_runs_its_job(serve, openstack, vms, tmp_path):
    harness = RealHarness(openstack, tmp_path)
    async with serve(harness.config) as hostler:
        await hostler.push()
        server = await until_server(harness, hostler, "ACTIVE")
        await vms.boot(user_data_of(openstack, server["id"]))
        await hostler.passed()
        await hostler.drained()


async def test_a_hetzner_server_that_cannot_call_home_powers_off_after_its_job(
    serve, hetzner_harness, cloud, vms
):
    async with serve(hetzner_harness.config, calls_home=False) as hostler:
        await hostler.push()
        (server,) = await hostler.until(lambda: cloud.servers, "a server")
        cloud.settle()
        sent = cloud.bodies[server["name"]]["user_data"].encode()
        # Hetzner's data source decodes base64 by itself, and NoCloud's does not.
        vm = await vms.boot(sent if b" " in sent else base64.b64decode(sent))
        await hostler.passed()
        await vm.halted()
        assert "reboot: Power down" in await vm.console()


async def test_a_proxmox_vm_boots_the_seed_that_was_uploaded(serve, proxmox_harness, cluster, vms):
    async def started():
        return [vm for vm in (await cluster.machines()).values() if vm["status"] == "running"]

    async with serve(proxmox_harness.config) as hostler:
        await hostler.push()
        (vm,) = await hostler.until(started, "a VM")
        await vms.boot_seed(await cluster.seed(vm["vmid"]))
        await hostler.passed()
        await hostler.drained()
