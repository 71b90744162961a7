import asyncio

import pytest

from hostler.errors import Misconfigured, Unavailable
from tests.forges.github.stage import SMALL, pool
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


async def test_two_adapters_that_make_a_set_at_once_both_get_it(stage):
    """As in a reload, while a call of the old adapter is still on its way."""
    runners = await asyncio.gather(*(stage.register(forge_of(stage)) for _ in range(2)))
    assert calls(stage, "create") == [200, 400]
    assert len(runners) == 2 and only_set(stage)


async def test_a_sets_demand_fits_only_its_own_pool(stage):
    narrow, wide = pool("narrow", "linux"), pool("wide", "linux", "gpu")
    forge, watch = await listening(stage, narrow, wide)
    assert watch.waiting.keys() == {forge.offer(narrow), forge.offer(wide)}
    assert not forge.offer(narrow) <= forge.offer(wide)


@pytest.mark.slow
@pytest.mark.parametrize("acquire_step", [False, True])
async def test_github_assigns_no_more_than_is_advertised_and_hears_of_it_in_a_held_poll(
    stage, acquire_step
):
    vars(stage.switches).update(acquire_step=acquire_step, long_poll=1e9)
    forge = forge_of(stage)
    watch = stage.watch(forge, advertises=False)
    await soon(lambda: stage.github.scale_sets.sets and only_set(stage).capacity == 0)
    jobs = [stage.world.queue(["linux"]) for _ in range(5)]
    forge.advertise("small", 2)
    await watch.counts(2)
    assert sum(bool(job.scale_set) for job in jobs) == 2
    forge.advertise("small", 0)
    await soon(lambda: only_set(stage).capacity == 0)
    assert (calls(stage, "open_session"), watch.errors) == ([200], [])


async def test_jobs_beyond_the_capacity_are_counted_where_github_shows_them(stage):
    stage.switches.shows_backlog = True
    _, watch = await listening(stage, pool("small", "linux", max_runners=2))
    for _ in range(5):
        stage.world.queue(["linux"])
    await watch.counts(5)


@pytest.mark.slow
async def test_a_server_error_is_retried_within_the_session(stage):
    _, watch = await listening(stage)
    stage.switches.server_errors = 2
    stage.world.queue(["linux"])
    await soon(lambda: 204 in calls(stage, "acknowledge"))
    assert (calls(stage, "close_session"), calls(stage, "open_session")) == ([], [200])
    assert (list(watch.waiting.values()), watch.errors) == ([1], [])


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


@pytest.mark.slow
@pytest.mark.parametrize("end", ["start", "cancel", "lost message"])
async def test_an_assignment_beside_a_count_of_zero_is_demand_until_its_wait_ends(stage, end):
    vars(stage.switches).update(long_poll=0.0, phantom_jobs=-1, withdraw_after=1e9)
    forge, watch = await listening(stage)
    job = stage.world.queue(["linux"])
    await watch.counts(1)
    emitted = watch.emitted
    await soon(lambda: watch.emitted > emitted)
    assert list(watch.waiting.values()) == [1]
    if end == "start":
        stage.take(await stage.register(forge))
    elif end == "cancel":
        stage.world.cancel(job.run)
    else:
        stage.clock.advance(601)
    await watch.counts(0)


async def test_a_withdrawn_job_is_not_done_until_it_stays_away(stage):
    forge, watch = await listening(stage)
    job = stage.world.queue(["linux"])
    await watch.counts(1)
    stage.world.cancel(job.run)
    await watch.counts(0)
    assert watch.jobs[job.guid].state == "blocked"
    (settled,) = (await forge.demand([watch.jobs[job.guid]])).jobs
    assert (settled.state, settled.conclusion) == ("done", "")


async def test_a_job_that_is_withdrawn_and_assigned_again_counts_once_and_is_reported(
    stage, caplog
):
    _, watch = await listening(stage)
    job = stage.world.queue(["linux"])
    await soon(lambda: calls(stage, "acknowledge"))
    stage.clock.advance(300)
    await soon(lambda: len(calls(stage, "acknowledge")) == 2)
    assert (list(watch.waiting.values()), watch.jobs[job.guid].state) == ([1], "queued")
    (warning,) = caplog.messages
    assert "took back the job build of acme/app from scale set hostler-small" in warning


async def test_a_set_has_its_name_among_its_labels(stage):
    runner = await stage.register(forge_of(stage))
    job = stage.world.queue(["hostler-small"])
    assert stage.take(runner) is job
    assert only_set(stage).setting == {"disableUpdate": True}


async def test_where_a_name_is_the_only_label_a_set_is_named_after_its_pools(stage):
    stage.switches.custom_labels = False
    for _ in range(2):
        runner = await stage.register(forge_of(stage, pool("small", "linux")))
        job = stage.world.queue(["linux"])
        assert (stage.take(runner), only_set(stage).name) == (job, "linux")


async def test_there_a_pool_with_several_labels_is_refused_and_leaves_no_set(stage):
    stage.switches.custom_labels = False
    forge = forge_of(stage)
    for _ in range(2):
        with pytest.raises(Misconfigured, match="give pool small one label"):
            await stage.register(forge)
    assert (stage.github.scale_sets.sets, calls(stage, "create")) == ({}, [200])


async def test_a_used_up_rest_limit_does_not_stop_registration(stage):
    stage.github.release_runner()
    stage.switches.token_life = 3700
    forge = forge_of(stage, runner=None)
    first = await stage.register(forge)
    stage.clock.advance(3601)  # the downloads are due to be read, and the token to be renewed
    stage.switches.rate_limit = 0
    second = await stage.register(forge)
    assert second.credentials["downloads"] == first.credentials["downloads"] != ""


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
