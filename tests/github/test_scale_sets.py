import asyncio

import pytest

from hostler.errors import Misconfigured, Unavailable
from tests.github.stage import SMALL, pool
from tests.support import until


@pytest.fixture(autouse=True)
def patient_close(monkeypatch):
    """Or a pause of the process would leave open a session that a test expects to be closed."""
    monkeypatch.setattr("hostler.forges.github.session.CLOSE_TIMEOUT", 60)


def forge_of(stage, *pools, **keys):
    return stage.forge(*pools, webhook_secret=None, **keys)


def only_set(stage):
    (scale_set,) = stage.github.scale_sets.sets.values()
    return scale_set


def calls(stage, name):
    return [status for call, status in stage.github.service.log if call == name]


async def soon(condition):
    return await until(condition, every=0.005)


async def listening(stage, *pools, **keys):
    forge = forge_of(stage, *pools, **keys)
    watch = stage.watch(forge)
    await watch.counts(*[0] * len(forge.pools))
    return forge, watch


@pytest.mark.parametrize("acquire_step", [False, True])
async def test_demand_is_the_count_of_assigned_jobs_that_do_not_run(stage, acquire_step):
    stage.switches.acquire_step = acquire_step
    big = pool("small", "linux", max_runners=500)
    forge, watch = await listening(stage, big, **stage.app())
    for _ in range(120):
        stage.world.queue(["linux"])
    await watch.counts(120)
    runner = await stage.register(forge)
    job = stage.take(runner)
    await soon(lambda: len(watch.jobs) == 120 and watch.jobs[job.guid].runner)
    assert watch.waiting == {forge.offer(big): 119}
    started = watch.jobs[job.guid]
    assert (started.state, started.runner, started.counted) == ("running", runner.name, True)
    assert (started.repo, started.run, started.workflow) == ("acme/app", str(job.run.id), "ci.yml")


async def test_a_sets_demand_fits_only_its_own_pool(stage):
    narrow, wide = pool("narrow", "linux"), pool("wide", "linux", "gpu")
    forge, watch = await listening(stage, narrow, wide)
    assert watch.waiting.keys() == {forge.offer(narrow), forge.offer(wide)}
    assert not forge.offer(narrow) <= forge.offer(wide)


async def test_github_is_told_the_lower_of_the_pools_and_the_forges_cap(stage):
    await listening(stage, max_runners=3)
    assert await soon(lambda: only_set(stage).capacity) == 3


async def test_a_message_is_acknowledged_only_once_it_is_stored(stage):
    forge, watch = await listening(stage)
    watch.storing.clear()
    job = stage.world.queue(["linux"])
    await soon(lambda: watch.emitted == 2)
    await watch.stop()
    assert calls(stage, "acknowledge") == []
    again = stage.watch(forge)
    await soon(lambda: calls(stage, "acknowledge"))
    assert again.jobs.keys() == {job.guid}


async def test_a_clean_stop_gives_up_the_session_and_keeps_the_set(stage):
    _, watch = await listening(stage)
    await watch.stop()
    assert only_set(stage).session is None


async def crash(stage, watch):
    stage.switches.server_errors = 1  # its session's deletion never arrives
    await watch.stop()
    assert only_set(stage).session


async def test_after_a_crash_our_old_session_is_deleted_at_once(stage):
    _, watch = await listening(stage)
    await soon(lambda: only_set(stage).capacity)
    await crash(stage, watch)
    _, watch = await listening(stage)
    assert (calls(stage, "open_session"), watch.errors) == ([200, 409, 200], [])


async def test_a_session_conflict_is_a_problem_until_it_lapses_and_runners_are_still_managed(stage):
    stage.switches.sessions_deletable = False
    await (await listening(stage))[1].stop()
    for _ in range(3):
        stage.world.queue(["linux"])
    forge = forge_of(stage)
    watch = stage.watch(forge)
    await soon(lambda: len(watch.errors) > 1)
    with pytest.raises(Unavailable, match="hostler-small has another listener"):
        await forge.demand()
    assert await forge.deregister(await stage.register(forge))
    stage.clock.advance(120)
    await watch.counts(3)
    await soon(lambda: watch.jobs)
    assert (await forge.demand()).problem == ""


async def test_tokens_that_expire_are_renewed_within_the_session(stage):
    stage.switches.acquire_step = True
    _, watch = await listening(stage, **stage.app())
    for count in (1, 2):
        stage.clock.advance(3700)
        stage.switches.withdraw_after = 1e9
        stage.world.queue(["linux"])
        await watch.counts(count)
    assert (calls(stage, "open_session"), watch.errors) == ([200], [])
    assert calls(stage, "refresh_session") == [200, 200]


async def test_an_admin_token_that_is_revoked_is_replaced(stage):
    forge = forge_of(stage)
    await stage.register(forge)
    stage.github.service.admins.clear()
    await stage.register(forge)
    assert calls(stage, "generate") == [200, 401, 200]


@pytest.mark.parametrize("lost", ["session", "set"])
async def test_what_github_deletes_is_made_again(stage, lost):
    _, watch = await listening(stage)
    if lost == "set":
        stage.github.scale_sets.delete(only_set(stage))
    else:
        only_set(stage).session = None
    stage.world.queue(["linux"])
    await watch.counts(1)
    assert calls(stage, "open_session").count(200) == 2


async def test_a_session_with_no_queue_is_replaced(stage):
    stage.switches.sessions_without_queue = 1
    _, watch = await listening(stage)
    assert "no message queue" in str(watch.errors[0])
    assert calls(stage, "open_session") == [200, 200]


@pytest.mark.slow
@pytest.mark.parametrize("quiet", [{"long_poll": 0.0}, {"empty_messages": 2}])
async def test_a_count_that_changes_with_no_message_is_noticed(stage, quiet):
    vars(stage.switches).update(quiet)
    _, watch = await listening(stage)
    stage.switches.phantom_jobs = 5
    await watch.counts(5)
    assert watch.errors == []


async def test_an_assignment_beside_a_count_of_zero_is_demand(stage):
    _, watch = await listening(stage)
    stage.switches.phantom_jobs = -1
    stage.world.queue(["linux"])
    await watch.counts(1)


async def test_a_withdrawn_job_is_not_done_until_it_stays_away(stage):
    forge, watch = await listening(stage)
    job = stage.world.queue(["linux"])
    await watch.counts(1)
    stage.world.cancel(job.run)
    await watch.counts(0)
    assert watch.jobs[job.guid].state == "blocked"
    (settled,) = (await forge.demand([watch.jobs[job.guid]])).jobs
    assert (settled.state, settled.conclusion) == ("done", "cancelled")


async def test_a_job_that_is_withdrawn_and_assigned_again_counts_once(stage):
    _, watch = await listening(stage)
    job = stage.world.queue(["linux"])
    await soon(lambda: calls(stage, "acknowledge"))
    stage.clock.advance(600)
    await soon(lambda: len(calls(stage, "acknowledge")) == 2)
    assert (list(watch.waiting.values()), watch.jobs[job.guid].state) == ([1], "queued")


async def test_a_set_follows_its_pools_labels(stage):
    await stage.register(forge_of(stage))
    await stage.register(forge_of(stage, pool("small", "linux", "arm64")))
    assert (only_set(stage).labels, calls(stage, "create")) == (("linux", "arm64"), [200])
    assert only_set(stage).setting == {"disableUpdate": True}


async def test_a_server_that_drops_labels_is_named_with_a_remedy_that_works(stage):
    stage.switches.custom_labels = False
    with pytest.raises(Misconfigured, match=r"dropped the labels.*`scale_set`"):
        await stage.register(forge_of(stage))
    runner = await stage.register(forge_of(stage, pool("small", "linux", scale_set="linux")))
    job = stage.world.queue(["linux"])
    assert stage.take(runner) is job


async def test_one_pools_broken_set_does_not_disturb_anothers(stage):
    forge = forge_of(stage, pool("broken", "gpu", runner_group="absent"), SMALL)
    watch = stage.watch(forge)
    stage.world.queue(["linux"])
    await watch.counts(1)
    assert 'no runner group "absent"' in (await forge.demand()).problem
    assert (calls(stage, "open_session"), watch.errors) == ([200], [])


async def test_runners_asked_for_at_once_share_one_new_set(stage):
    forge = forge_of(stage)
    await asyncio.gather(*(stage.register(forge) for _ in range(4)))
    assert calls(stage, "create") == [200]
