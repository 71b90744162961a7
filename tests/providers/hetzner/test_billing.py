"""A server is paid for by the started hour."""

import pytest

from hostler.adapters import Installation
from hostler.config import assemble, parse
from hostler.core.reports import JobState
from tests.core.world import World
from tests.e2e.project import Project
from tests.providers.hetzner.fake import TOKEN
from tests.services.vm import AS_IT_IS


def config_of(directory, **pool):
    forge = {"kind": "gitea", "url": "http://127.0.0.1:1", "scope": "repo:a/b", "token": TOKEN}
    box = {"kind": "hetzner", "token": TOKEN, "image": "a", "server_types": "b", "price": 1}
    tables = {
        "server": {"url": "https://ci.example.org"},
        "forges": {"main": forge},
        "providers": {"box": box},
        "pools": {"small": {"labels": ["linux"], "forges": ["main"], **pool}},
    }
    return parse(tables, directory)


def world_of(directory, **pool):
    """The real core in virtual time, on the spec that a config file gives."""
    spec = assemble(config_of(directory, **pool), Installation("hostler", "abc123", directory)).spec
    return World(*spec.pools.values(), providers=spec.providers.values())


def test_check_warns_of_an_hour_for_each_job_until_the_pool_makes_a_choice(tmp_path):
    (warning,) = config_of(tmp_path).warnings
    assert "pools.small.max_uses" in warning and "each job pays for 60 minutes" in warning
    assert config_of(tmp_path, max_uses=0).warnings == ()
    assert config_of(tmp_path, max_uses=1).warnings == ()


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


def test_a_used_up_server_goes_at_once_and_costs_the_budget_its_whole_hour(tmp_path):
    world = world_of(tmp_path, daily_budget=2)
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
