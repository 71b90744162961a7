"""Shapes on GitHub: any in webhook mode, and those of a menu with scale sets."""

from dataclasses import replace

import pytest

from hostler.errors import Misconfigured
from tests.forges.github.stage import SMALL, on_menu, pool, states
from tests.forges.github.test_scale_sets import forge_of, listening, soon
from tests.forges.odd_labels import THOUSAND, are_all_there_and_small

SHAPE = "linux/cpu=8/ram=32"
SHAPED = replace(SMALL, shape_keys=("cpu", "ram"))


async def test_a_runner_has_just_its_jobs_labels_as_the_pool_spells_them(stage):
    forge = stage.forge(replace(SHAPED, labels=("Groß", "X64", "unasked")))
    stage.hook(forge)
    job = stage.world.queue(["Groß/CPU=8", "x64"])
    runner = await stage.register(forge, labels=stage.heard[0].labels)
    assert stage.world.named(runner.name).labels == ("Groß/cpu=8", "X64")
    assert stage.take(runner) is job


@pytest.mark.parametrize(("view", "found"), [(SHAPED, True), (SMALL, False)])
async def test_a_shapes_missed_webhook_is_recovered_if_its_pool_has_shapes(stage, view, found):
    stage.add_repos(200)
    forge = stage.forge(view)
    stage.hook(forge)
    await forge.demand()
    stage.switches.dropped = {"queued"}
    job = stage.world.queue(["linux/cpu=many"], repo="acme/r150")
    stage.clock.advance(60)
    assert (job.id in states((await forge.demand()).jobs)) is found


async def test_a_thousand_odd_labels_spoil_neither_a_poll_nor_a_webhook(stage):
    forge = stage.forge(SHAPED)
    run = stage.world.queue(["linux"]).run
    for labels in THOUSAND[10:]:
        stage.world.queue(labels, run=run)
    stage.hook(forge)
    for labels in THOUSAND[:10]:
        stage.world.queue(labels, run=run)
    demand = await forge.demand()
    assert demand.queued_complete and are_all_there_and_small(demand.jobs)
    assert len(stage.heard) == 10
    stage.github.gateway.log.clear()  # to check so much against the schemas takes seconds


async def test_a_menus_entry_has_a_set_that_goes_when_the_entry_does(stage, monkeypatch):
    monkeypatch.setattr("hostler.forges.github.old_sets.PAUSE", 0.05)
    sets, small = stage.github.scale_sets.sets.values(), pool("small", "linux", scale_set="mine")
    entry = on_menu(small, SHAPE)
    forge, watch = await listening(stage, small, entry)
    await watch.counts(0, 0)
    assert {each.name for each in sets} == {"mine", "hostler-small-linux-cpu-8-ram-32"}
    job = stage.world.queue([SHAPE])
    await watch.counts(0, 1)
    assert watch.waiting[forge.offer(entry)] == 1
    assert not stage.take(await stage.register(forge, labels=forge.offer(small)))
    assert stage.take(await stage.register(forge, labels=forge.offer(entry))) is job
    stage.world.finish(job)
    await watch.stop()
    shorter = forge_of(stage, small)
    stage.watch(shorter)
    await soon(lambda: [each.name for each in sets] == ["mine"])
    with pytest.raises(Misconfigured, match="menu of pool small no longer has"):
        await stage.register(shorter, labels=forge.offer(entry))


async def test_a_server_that_drops_labels_names_the_set_after_the_shape(stage):
    stage.switches.custom_labels = False
    small = pool("small", "linux", scale_set="linux")
    forge, watch = await listening(stage, small, entry := on_menu(small, SHAPE))
    job = stage.world.queue([SHAPE])
    await watch.counts(0, 1)
    assert stage.take(await stage.register(forge, labels=forge.offer(entry))) is job


def test_long_shapes_get_short_names_that_differ(stage):
    entries = [on_menu(SHAPED, f"linux/image={'a' * 60}/cpu={n}") for n in (1, 2)]
    forge = forge_of(stage, SHAPED, *entries)
    one, other = (forge.offer(entry) - set(entry.labels) for entry in entries)
    assert one != other and min(map(len, one)) == 64


@pytest.mark.slow
async def test_the_long_polls_of_a_long_menu_hold_up_no_registration(stage):
    entries = [on_menu(SHAPED, f"linux/cpu={n}") for n in range(1, 111)]
    stage.switches.long_poll = 600
    forge, watch = await listening(stage, SHAPED, *entries)
    await watch.counts(*[0] * 111)
    job = stage.world.queue(["linux/cpu=110"])
    await watch.counts(*[0] * 110, 1)
    assert stage.take(await stage.register(forge, labels=forge.offer(entries[-1]))) is job
