"""A config under which live machines or runners could no longer be found is refused."""

from dataclasses import replace

import pytest

from hostler.core import events as e
from hostler.core.model.records import Memo
from hostler.core.spec import ProviderSpec
from hostler.errors import ConfigError
from hostler.store import codec
from tests.core.world import World, pool

HERE = {"kind": "ec2", "region": "eu-west-1", "account": "111"}
FORGE = {"url": "https://git.example.org", "scope": "acme"}


def world_at(site, **settings):
    return World(pool(**settings), providers=[ProviderSpec("box", site=site)])


def restart(world, **changes):
    world.spec = replace(world.spec, **changes)
    world.restart()


def reload(world, **changes):
    world.tell(e.Reconfigured(replace(world.spec, **changes)))


def box(site, **keys):
    return {"box": ProviderSpec("box", site=site, **keys)}


@pytest.fixture(params=[restart, reload])
def change(request):
    return request.param


@pytest.mark.parametrize("key", HERE)
def test_a_move_is_refused_with_what_changed_and_the_ways_out(change, key):
    world = world_at(HERE, min_idle=1)
    words = f'box: its {key} was "{HERE[key]}" and is now "x".* 1 machine .*drain.*moved_from'
    with pytest.raises(ConfigError, match=words):
        change(world, providers=box(HERE | {key: "x"}))
    change(world, providers=box(HERE))


def test_a_move_with_no_machines_is_taken_and_then_guarded(change):
    world = world_at(HERE)
    change(world, providers=box(HERE | {"account": "222"}))
    world.queue()
    with pytest.raises(ConfigError, match='was "222"'):
        change(world, providers=box(HERE))


def test_what_cannot_be_told_now_is_neither_refused_nor_forgotten(change):
    world = world_at(HERE, min_idle=1)
    change(world, providers=box({"kind": "ec2"}))
    with pytest.raises(ConfigError, match='was "111"'):
        change(world, providers=box(HERE | {"account": "222"}))


def test_moved_from_allows_that_one_move(change):
    world = world_at(HERE, min_idle=1)
    change(world, providers=box(HERE | {"account": "222"}, moved_from="111"))
    with pytest.raises(ConfigError, match='moved_from = "222"'):
        change(world, providers=box(HERE | {"account": "333"}, moved_from="111"))


def test_a_state_that_recorded_only_a_region_is_guarded_too():
    world = world_at({}, min_idle=1)
    world.stored["memo", "site/box"] = codec.encode(Memo("site/box", "eu-west-1"))
    with pytest.raises(ConfigError, match='was "eu-west-1"'):
        restart(world, providers=box({"kind": "ec2", "site": "us-east-1"}))
    restart(world, providers=box({"kind": "ec2", "site": "eu-west-1"}))


def test_another_name_is_refused_until_the_machines_have_gone():
    world = World(pool(min_idle=1))
    words = r'server\.name: it was "hostler" and is now "hostler-2"'
    with pytest.raises(ConfigError, match=words):
        reload(world, name="hostler-2")
    world.prefix = "hostler-2-abc123"
    with pytest.raises(ConfigError, match=words):
        world.restart()
    world.reconfigure(pool())
    world.wait(600)
    world.restart()
    assert world.state.ids.prefix == "hostler-2-abc123"


@pytest.mark.parametrize("key", FORGE)
def test_another_forge_is_refused_until_its_runners_have_finished(change, key):
    world = World()
    change(world, forge_sites={"main": FORGE})
    (job,) = world.queue()
    world.wait(30)
    moved = {"main": FORGE | {key: "x"}}
    with pytest.raises(ConfigError, match=f'forges.main: its {key} was "{FORGE[key]}"'):
        change(world, forge_sites=moved)
    world.finish(job)
    world.wait(60)
    change(world, forge_sites=moved)
