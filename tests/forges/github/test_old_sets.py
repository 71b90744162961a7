"""What becomes of a scale set when the config changes, or hostler leaves."""

import asyncio
import json

import pytest

from hostler.adapters import Notes
from hostler.errors import Unavailable
from tests.forges.github.stage import SMALL, pool
from tests.forges.github.test_scale_sets import calls, forge_of, listening, only_set, soon
from tests.onboarding.support import hostler


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("hostler.forges.github.old_sets.PAUSE", 0.05)
    monkeypatch.setattr("hostler.forges.github.session.CLOSE_TIMEOUT", 60)


@pytest.fixture
def sets(stage):
    return stage.github.scale_sets.sets


async def first_run(stage, *pools, **keys):
    """Its set, once it has stopped."""
    await (await listening(stage, *pools, **keys))[1].stop()
    return only_set(stage)


@pytest.mark.parametrize("labels", [("linux",), ("linux", "x64", "gpu")])
@pytest.mark.parametrize("keeps_state", [True, False])
async def test_new_labels_get_a_new_set_and_the_old_one_goes_after_its_last_runner(
    stage, sets, labels, keeps_state
):
    forge, watch = await listening(stage)
    old, running = only_set(stage), stage.world.queue(["linux"])
    assert stage.take(await stage.register(forge)) is running
    await watch.stop()
    if not keeps_state:
        stage.notes = Notes()
    _, watch = await listening(stage, pool("small", *labels))
    await soon(lambda: old.capacity == 0 and len(calls(stage, "read")) > 3)
    job = stage.world.queue(labels)
    await watch.counts(1)
    assert sets.keys() == {old.id, job.scale_set} != {old.id}
    stage.world.finish(running)
    await soon(lambda: old.id not in sets and running.guid in watch.jobs)
    assert (only_set(stage).name, only_set(stage).labels[:-1]) == ("hostler-small", labels)


async def test_a_set_with_the_pools_labels_but_not_its_name_is_kept_with_its_jobs(stage):
    old = await first_run(stage)
    old.labels = old.labels[:-1]
    stage.world.queue(["linux"])
    await stage.watch(forge_of(stage)).counts(1)
    assert only_set(stage) is old


async def test_jobs_that_wait_in_a_replaced_set_are_warned_of(stage, caplog):
    forge, watch = await listening(stage)
    running = stage.world.queue(["linux"])
    assert stage.take(await stage.register(forge)) is running
    stage.world.queue(["linux"])
    await watch.counts(1)
    await watch.stop()
    await listening(stage, pool("small", "other"))
    await soon(lambda: "jobs wait in the scale set hostler-small-old" in caplog.text)


async def test_a_set_moves_to_its_pools_new_group(stage):
    old, group = await first_run(stage), stage.world.add_group("builders")
    await listening(stage, runner_group="builders")
    assert (only_set(stage), old.group) == (old, group.id)


@pytest.mark.parametrize(
    ("pools", "keys", "left"),
    [
        ([pool("other", "linux")], {}, [("orgs/acme", "hostler-other")]),
        ([pool("small", "linux", "x64", scale_set="mine")], {}, [("orgs/acme", "mine")]),
        ([SMALL], {"scope": "repo:acme/app"}, [("repos/acme/app", "hostler-small")]),
        ([SMALL], {"mode": "webhook"}, []),
    ],
)
async def test_a_set_that_the_config_no_longer_has_is_deleted(stage, sets, pools, keys, left):
    await first_run(stage)
    stage.watch(forge_of(stage, *pools, **keys))
    await soon(lambda: [(each.scope, each.name) for each in sets.values()] == left)


async def test_that_goes_on_while_the_pools_own_set_fails(stage, sets):
    await first_run(stage)
    stage.watch(forge_of(stage, pool("other", "linux", runner_group="absent")))
    await soon(lambda: not sets)


async def test_one_that_cannot_be_reached_any_more_is_named(stage, caplog):
    await first_run(stage)
    stage.world.add_repo("other/app")
    await listening(stage, scope="org:other", **stage.app("other"))
    (warning,) = await soon(lambda: caplog.messages)
    assert "hostler-small is left in org:acme" in warning and "hostler scalesets" in warning


async def test_a_renamed_pool_keeps_the_set_that_it_names(stage):
    old = await first_run(stage, pool("before", "linux", scale_set="mine"))
    forge = forge_of(stage, pool("after", "linux", scale_set="mine"))
    await forge.deregister(await stage.register(forge, "after"))
    stage.switches.long_poll = 0
    watch = stage.watch(forge)
    await soon(lambda: watch.emitted > 1)
    assert (only_set(stage), calls(stage, "delete")) == (old, [])


async def test_another_installations_set_is_neither_renamed_nor_deleted(stage):
    await listening(stage)
    stage.notes = Notes()
    intruder = forge_of(stage, pool("small", "other"))
    with pytest.raises(Unavailable, match="another listener"):
        await stage.register(intruder)
    assert (await intruder.leave(), only_set(stage).name) == ([], "hostler-small")


async def test_leaving_deletes_every_set_that_has_no_runner_and_names_the_others(stage):
    forge, watch = await listening(stage, SMALL, pool("busy", "gpu"))
    await stage.register(forge, "busy")
    await watch.stop()
    (said,) = await forge.leave()
    assert only_set(stage).name == "hostler-busy" and "hostler-busy is left" in said


@pytest.mark.parametrize("moment", ["set", "session"])
async def test_a_stop_while_githubs_answer_is_on_its_way_leaves_no_set(stage, sets, moment):
    forge = forge_of(stage)
    watch = stage.watch(forge)
    while not any(moment == "set" or each.session for each in sets.values()):
        await asyncio.sleep(0)
    await watch.stop()
    assert (await forge.leave(), sets) == ([], {})


@pytest.mark.slow
async def test_a_command_lists_sets_and_deletes_one_that_is_not_in_use(stage, sets, tmp_path):
    async def command(*words):
        where = f"--forge={stage.github.url}/acme", "--token=env:TOKEN"
        return await hostler(tmp_path, "scalesets", *words, *where, TOKEN=stage.github.token)

    forge, watch = await listening(stage)
    runner = await stage.register(forge)
    (row,) = json.loads((await command("list", "--json")).stdout)["scale_sets"]
    assert (row["name"], row["group"], row["runners"]) == ("hostler-small", "Default", 1)
    assert "Linux,x64,hostler-small" in (await command("list")).stdout
    refusal = (await command("delete", "hostler-small")).stderr
    assert "has a listener" in refusal and "--force" in refusal
    await watch.stop()
    assert "has runners" in (await command("delete", "hostler-small")).stderr
    assert "no scale set has" in (await command("delete", "absent")).stderr
    await forge.deregister(runner)
    assert ((await command("delete", str(row["id"]))).returncode, sets) == (0, {})
    forge, watch = await listening(stage)
    await stage.register(forge)
    await watch.stop()
    assert ((await command("delete", "hostler-small", "--force")).returncode, sets) == (0, {})
