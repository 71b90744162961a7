"""A server is paid for by the started hour."""

import pytest

from hostler.adapters import Installation
from hostler.config import assemble, parse
from hostler.core.reports import JobState
from tests.core.world import World
from tests.e2e.project import Project
from tests.providers.hetzner.fake import TOKEN
from tests.services.vm import AS_IT_IS


def config_of(directory, provider=None, **pool):
    forge = {"kind": "gitea", "url": "http://127.0.0.1:1", "scope": "repo:a/b", "token": TOKEN}
    box = {"kind": "hetzner", "token": TOKEN, "image": "a", "server_types": "b", "price": 1}
    tables = {
        "server": {"url": "https://ci.example.org"},
        "forges": {"main": forge},
        "providers": {"box": box | (provider or {})},
        "pools": {"small": {"labels": ["linux"], "forges": ["main"], **pool}},
    }
    return parse(tables, directory)


def world_of(directory, **pool):
    """The real core in virtual time, on the spec that a config file gives."""
    spec = assemble(config_of(directory, **pool), Installation("hostler", "abc123", directory)).spec
    return World(*spec.pools.values(), providers=spec.providers.values())


@pytest.mark.parametrize(
    "keys", [{"rebuild": False}, {"url": False}, {"create_options": {"volumes": [1]}}]
)
def test_check_warns_of_an_hour_for_each_job_only_where_servers_are_not_rebuilt(tmp_path, keys):
    (warning,) = config_of(tmp_path, keys).warnings
    assert "pools.small.max_uses" in warning and "each job pays for 60 minutes" in warning
    assert config_of(tmp_path, keys, max_uses=1).warnings == config_of(tmp_path).warnings == ()


def test_a_usable_server_is_kept_until_just_before_each_hour_ends(tmp_path):
    world = world_of(tmp_path, max_uses=0, warm={"idle_time": "1m"})
    began = world.now
    world.finish(*world.running())
    world.wait(3000)
    (job,) = world.running()
    world.wait(900)
    world.finish(job)
    world.wait(began + 2 * 3600 - 130 - world.now)
    assert (len(world.created), world.deleted) == (1, [])
    world.wait(20)
    assert world.deleted == world.created


def test_without_rebuilds_a_used_server_goes_at_once_and_costs_its_whole_hour(tmp_path):
    world = world_of(tmp_path, provider={"rebuild": False}, daily_budget=2)
    for _ in range(2):
        world.finish(*world.running())
        world.wait(10)
        assert not world.machines
    (third,) = world.queue()
    world.wait(600)
    assert (third.state, len(world.created)) == (JobState.QUEUED, 2)


@pytest.mark.slow
async def test_two_gitea_jobs_go_green_on_one_paid_for_server(harness, cloud, gitea, vms, tmp_path):
    project = Project(gitea, tmp_path)
    own = "#cloud-config\nwrite_files: [{path: /etc/ours, content: set up}]\n"
    keys = {**harness.config, "user_data": own, "locations": "fsn1, nbg1"}
    pool = {**AS_IT_IS, "max_uses": 0, "share_machines": True, "warm": {"idle_time": 0}}
    cloud.sold_out.add(("cx23", "fsn1"))
    async with project.hostler(provider=keys, pool=pool) as hostler:
        await hostler.start()
        await project.push(then="grep 'set up' /etc/ours")
        (server,) = await hostler.until(lambda: cloud.servers, "a server")
        cloud.settle()
        await vms.boot(cloud.bodies[server["name"]]["user_data"].encode(), project.shared)
        assert await project.conclusions(hostler, 1) == ["success"]

        async def idle():
            return not (await hostler.status())["runners"]

        await hostler.until(idle, "the runner to go")
        await project.push()
        assert await project.conclusions(hostler, 2) == ["success"] * 2
        assert list(cloud.bodies) == [server["name"]]

        hostler.config["pools"]["small"]["max_machines"] = 0
        assert await hostler.reload()
        await project.cleaned(hostler)
        assert hostler.warnings() == [] and TOKEN not in hostler.log_text


@pytest.mark.slow
async def test_three_gitea_jobs_get_a_clean_machine_each_for_one_paid_hour(
    harness, cloud, gitea, vms, tmp_path
):
    project, booted = Project(gitea, tmp_path), {}

    async def boot_next():
        """Play the server's disk: each boot's data starts a new container, which ends the last."""
        cloud.settle()
        for name, body in (cloud.bodies | cloud.rebuilds).items():
            if name not in booted:
                if booted:
                    await [*booted.values()][-1].remove()
                booted[name] = await vms.boot(body["user_data"].encode(), project.shared)
                return True
        return False

    keys, pool = {**harness.config, "price": 1}, {**AS_IT_IS, "max_machines": 1}
    async with project.hostler(provider=keys, pool=pool) as hostler:
        await hostler.start()
        await project.push(3, then="test ! -e /etc/last-job && touch /etc/last-job")
        for _ in range(4):
            await hostler.until(boot_next, "boot data")
        assert await project.conclusions(hostler, 3) == ["success"] * 3
        assert cloud.requests.count("POST /servers") == 2  # one is the check's empty create
        assert len({body["user_data"] for body in (cloud.bodies | cloud.rebuilds).values()}) == 4

        async def ready():
            cloud.settle()  # its power-on locks the server, and here may follow the guest's call
            is_on = [server["status"] for server in cloud.servers] == ["running"]
            machines = (await hostler.status())["machines"]
            return is_on and [m for m in machines if m["state"] == "ready"]

        await hostler.until(ready, "the last rebuild")
        assert len(cloud.servers) == 1 and hostler.warnings() == []
        await hostler.stop()
        assert not cloud.servers
