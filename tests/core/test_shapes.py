"""Jobs and callers that name their machine, and what their shapes share."""

from dataclasses import replace

import pytest

from hostler.core import actions as a
from hostler.core import events as e
from hostler.core.reports import JobState
from hostler.core.shapes import Amounts, Shape, ShapeRules
from hostler.core.sizes import Catalog, Size
from hostler.core.spec import ForgeSpec, Source
from hostler.errors import LeaseConflict, NoCapacity, Refused
from hostler.explain import pools, queued
from hostler.explain.view import View
from tests.core.shaped_world import ANY_SIZE, RULES, ShapedWorld, provider, shaped
from tests.core.test_shape_labels import CLOUD
from tests.core.world import fault, pool

RUNNING, QUEUED = JobState.RUNNING, JobState.QUEUED


def why(world, job):
    return queued.outlook(View(world.as_runtime()), world.state.jobs[f"main/{job.id}"]).finding


def test_each_job_gets_a_machine_of_its_shape_and_a_runner_with_just_its_label():
    world = ShapedWorld()
    jobs = [world.ask(label) for label in ("linux/cpu=8/ram=32", "linux", "linux/ram=2")]
    world.wait(30)
    assert [world.size_of(job)[1:3] for job in jobs] == [(8, 32), (1, 0.5), (1, 2)]
    assert [world.runners[job.runner].labels for job in jobs] == [job.labels for job in jobs]
    assert {machine.pool for machine in world.state.machines.values()} == {"small"}
    world.drain()
    world.assert_all_ran_and_nothing_is_left()
    assert world.subpools == [] and not [key for key in world.state.memos if "[" in key]


def test_a_job_may_have_the_pools_other_labels_beside_its_shape():
    world = ShapedWorld(shaped(labels=("linux", "self-hosted")))
    job = world.ask("self-hosted", "linux/cpu=2")
    world.wait(30)
    assert world.size_of(job).cpu == 2 and world.runners[job.runner].labels == job.labels


def test_a_pools_own_label_is_no_shape_even_if_it_looks_like_one():
    world = ShapedWorld(shaped(labels=("linux", "linux/cpu=64")))
    job = world.ask("linux/cpu=64")
    world.wait(30)
    assert world.size_of(job) == ANY_SIZE.default


@pytest.mark.parametrize(
    ("labels", "refusal"),
    [
        (["linux/cpu=3"], "cpu=3 is not allowed"),
        (["linux/image=evil"], "image may not be asked for"),
        (["linux/ram=4g"], "ram must be a number above 0, in GB with no unit, and not '4g'"),
        (["linux/cpu=1", "linux/ram=1"], "a job has one shape, in one label"),
        (["linux/cpu=8"], "none of its providers has room for so much"),
    ],
)
def test_a_refused_shape_starts_nothing_and_why_says_what_is_allowed(labels, refusal):
    world = ShapedWorld(providers=[provider(max_cpus=4)])
    job = world.ask(*labels)
    world.wait(600)
    assert not world.created and not world.subpools
    finding = why(world, job)
    assert finding.cause == "shape_refused" and f"`{labels[0]}`" in finding.summary
    assert f"refuses that: {refusal}. It allows cpu 1, 2, 4 or 8; ram 0.1 to 32." in finding.summary


def test_a_pool_with_no_shapes_table_refuses_every_shape():
    world = ShapedWorld(pool())
    job, typo = world.ask("linux/cpu=1"), world.ask("linx/cpu=1")
    assert not world.created and "it allows no shapes" in why(world, job).summary
    assert "No pool has the label `linx`; the nearest is `linux`" in why(world, typo).summary


def test_a_thousand_labels_start_only_what_is_allowed_and_a_plain_job_goes_ahead_of_them():
    world = ShapedWorld(shaped(replace(RULES, max_in_use=20), max_machines=4))
    forms = ("linux/ram=1.{:03}", "linux/cpu={}9", "linux/x{}=1", "linux/cpu=1/{}")
    for number in range(1000):
        world.add_jobs(1, [forms[number % 4].format(number)])
    world.wait(30)
    assert len(world.subpools) == 20 and len(world.created) == 4
    assert all(1 <= size.ram < 2 and size.cpu == 1 for size in world.sizes.values())
    plain = world.ask("linux")
    world.finish(next(job for job in world.jobs.values() if job.state is RUNNING))
    world.wait(30)
    assert plain.state is RUNNING


def test_a_shape_beyond_the_limit_waits_for_one_to_go_out_of_use():
    world = ShapedWorld(shaped(replace(RULES, max_in_use=1), max_uses=0, idle_time=3600))
    first, second = world.ask("linux/cpu=1"), world.ask("linux/cpu=2")
    world.wait(60)
    assert second.state is QUEUED and "cap of 1 shape in use" in why(world, second).summary
    overview = world.core.queries.overview()
    assert (overview.pools[0].queued, overview.forges[0].unfit) == (1, 0)
    world.finish(first)
    world.wait(60)
    assert second.state is RUNNING and world.subpools == ["small[linux/cpu=2]"]


def test_shapes_share_their_pools_cap_in_the_order_of_their_jobs():
    world = ShapedWorld(shaped(max_machines=2))
    jobs = [world.ask(f"linux/cpu={cpu}") for cpu in (1, 2, 8, 1, 4, 2)]
    world.wait(30)
    assert why(world, jobs[2]).summary.startswith(
        "Pool small is at its cap of 2 machines (2 busy)."
    )
    for done in range(len(jobs)):
        assert [job for job in jobs if job.state is RUNNING] == jobs[done : done + 2]
        world.finish(jobs[done])
        world.wait(30)
    assert world.most_machines == 2


def test_an_idle_machine_of_one_shape_gives_way_to_a_job_of_another():
    world = ShapedWorld(shaped(max_machines=1, min_idle=1))
    world.wait(30)
    job = world.ask("linux/cpu=2")
    world.wait(30)
    assert job.state is RUNNING and world.most_machines == 1


def test_shapes_share_their_pools_budget_at_their_own_prices():
    source = Source("box", cpu_price=1.0)
    world = ShapedWorld(shaped(providers=[source], daily_budget=10.0))
    world.ask("linux/cpu=8"), world.ask("linux/cpu=2")
    world.wait(3500)
    assert world.core.queries.pool("small").hourly_cost == 10
    early = world.ask("linux/cpu=1")
    world.wait(200)
    late = [world.ask("linux"), world.ask("linux/cpu=4")]
    world.wait(60)
    assert early.state is RUNNING and {why(world, job).cause for job in late} == {"budget"}


def test_a_paused_pool_starts_no_shape_and_a_drained_one_keeps_none():
    world = ShapedWorld(shaped(max_uses=0, idle_time=3600))
    done = world.ask("linux/cpu=1")
    world.wait(30)
    world.finish(done)
    world.tell(e.SetPoolMode("small", "draining"))
    job = world.ask("linux/cpu=2")
    world.wait(60)
    assert not world.machines and why(world, job).advice == "Run `hostler resume small`."
    world.tell(e.SetPoolMode("small", "active"))
    world.wait(30)
    assert job.state is RUNNING


@pytest.mark.parametrize("cap", [{"max_cpus": 8}, {"catalog": replace(ANY_SIZE, host_cpu=8)}])
@pytest.mark.parametrize("reuse", [{}, {"max_uses": 0}, {"slots": 2, "max_uses": 0}])
@pytest.mark.parametrize("small", ["linux/cpu=1", "linux", "linux/ram=1.{}"])
def test_a_large_job_is_not_starved_by_a_stream_of_small_ones(cap, reuse, small):
    world = ShapedWorld(shaped(max_machines=50, **reuse), providers=[provider(**cap)])
    earlier = [world.ask(small.format(number)) for number in range(6)]
    world.wait(30)
    large, later = world.ask("linux/cpu=8"), []
    for number, job in enumerate(earlier):
        later.append(world.ask(small.format(f"0{number}")))
        world.wait(30)
        assert large.state is QUEUED and "cap of 8 CPUs" in why(world, large).summary
        assert all(each.state is QUEUED for each in later)
        world.finish(job)
    world.wait(30)
    assert large.state is RUNNING
    world.drain()
    world.assert_all_ran_and_nothing_is_left()
    assert world.most_cpus == 8


def test_room_that_is_held_for_a_large_job_is_named_and_is_given_back_if_that_is_cancelled():
    world = ShapedWorld(providers=[provider(max_ram=8)])
    world.ask("linux/ram=2")
    large, small = world.ask("linux/ram=8"), world.ask("linux/ram=1")
    world.wait(60)
    finding = why(world, small)
    assert "cap of 8 GB, counting what is held for a larger job" in finding.summary
    assert finding.advice == "Wait, or raise providers.box.max_memory."
    assert not world.core.queries.stalled(world.now)
    world.cancel(large)
    world.wait(30)
    assert small.state is RUNNING


def test_no_room_is_held_for_a_job_that_a_long_lease_keeps_out():
    world = ShapedWorld(shaped(max_job_time=1e6), providers=[provider(max_cpus=8)])
    world.tell(e.Acquire("small", "key", 1e6))
    large, small = world.ask("linux/cpu=8"), world.ask("linux/cpu=1")
    world.wait(3000)
    assert small.state is QUEUED
    world.wait(700)
    assert (large.state, small.state) == (QUEUED, RUNNING)


def test_a_host_caps_only_a_provider_whose_pools_have_shapes():
    host = provider(catalog=replace(ANY_SIZE, host_cpu=2))
    for spec, running in ((pool(), 5), (shaped(), 2)):
        world = ShapedWorld(spec, providers=[host])
        world.ask("linux", count=5)
        assert len(world.created) == running


def test_a_machine_costs_what_its_provider_fell_back_to():
    world = ShapedWorld(providers=[provider(catalog=CLOUD)])
    world.sold_out = {"cheap"}
    job = world.ask("linux/cpu=8")
    world.wait(30)
    assert [size.name for size in world.did(a.CreateMachine)[0].sizes] == ["cheap", "dear"]
    assert world.state.machines[world.machine_of(job)].price == 9.0
    assert world.state.runners[job.runner].size.name == "dear"


def test_a_fallback_to_a_larger_type_never_passes_the_cap():
    types = (Size("two", 2, 4, price=1.0), Size("four", 4, 8, price=2.0))
    world = ShapedWorld(providers=[provider(catalog=Catalog(types[0], types), max_cpus=6)])
    world.sold_out = {"two"}
    world.ask("linux/cpu=2", count=2)
    offered = [[size.name for size in create.sizes] for create in world.did(a.CreateMachine)]
    assert offered == [["two", "four"], ["two"]]


def test_the_cheapest_of_a_pools_providers_makes_a_shape_and_one_that_cannot_is_left_out():
    def cloud(name, cpu, price):
        return provider(name, Catalog(types=(Size(name, cpu, 8, price=price),)))

    clouds = [cloud("dear", 8, 3.0), cloud("cheap", 8, 2.0), cloud("tiny", 2, 0.1)]
    world = ShapedWorld(shaped(providers=[each.name for each in clouds]), providers=clouds)
    world.ask("linux/cpu=4")
    assert [create.provider for create in world.did(a.CreateMachine)] == ["cheap"]


def test_a_shape_that_fails_holds_up_no_other():
    world = ShapedWorld()
    world.faults[a.CreateMachine] = lambda c: (
        c.sizes and c.sizes[0].cpu == 8 and fault("no_capacity")
    )
    large = world.ask("linux/cpu=8")
    world.wait(120)
    world.restart()
    small = world.ask("linux/cpu=2")
    world.wait(30)
    assert small.state is RUNNING and why(world, large).cause == "no_capacity"
    assert (
        pools.standing(View(world.as_runtime()), world.core.queries.pool("small")).cause
        == "no_capacity"
    )


def test_a_shape_waits_for_its_providers_catalogue_and_a_plain_job_does_not():
    world = ShapedWorld(providers=[provider(catalog=None, catalog_error="it is down")])
    job, plain = world.ask("linux/cpu=2"), world.ask("linux")
    world.wait(60)
    assert plain.state is RUNNING and "cannot be read: it is down" in why(world, job).summary
    world.provider_specs = [provider()]
    world.reconfigure(shaped())
    world.wait(30)
    assert world.size_of(job).cpu == 2


def test_a_restart_keeps_shapes_with_their_jobs_and_idle_machines():
    world = ShapedWorld(shaped(max_uses=0, idle_time=3600, max_machines=2))
    busy, done, waiting = (world.ask(f"linux/cpu={cpu}") for cpu in (1, 2, 2))
    world.wait(30)
    world.restart()
    world.finish(done)
    world.wait(30)
    assert busy.state is waiting.state is RUNNING and len(world.created) == 2


@pytest.mark.parametrize("after", [[shaped(ShapeRules(cpu=Amounts((1,))))], [pool()], []])
def test_a_shape_that_is_no_longer_allowed_finishes_its_job_and_gets_no_other(after):
    world = ShapedWorld(shaped(max_uses=0, idle_time=3600))
    job = world.ask("linux/cpu=2")
    world.wait(30)
    world.reconfigure(*after)
    world.restart()
    late = world.ask("linux/cpu=2")
    world.finish(job)
    world.wait(120)
    assert not job.killed and late.state is QUEUED and not world.machines and not world.subpools


def test_a_shapes_image_is_the_one_that_the_config_gives_that_name():
    def with_image(image):
        return shaped(ShapeRules(image={"node": image}), max_uses=0, idle_time=3600)

    world = ShapedWorld(with_image("node:22"))
    job = world.ask("linux/image=node")
    world.wait(30)
    assert world.did(a.CreateMachine)[0].shape_image == "node:22"
    assert world.did(a.RegisterRunner)[0].runner.shape_image == "node:22"
    world.finish(job)
    world.reconfigure(with_image("node:24"))
    world.wait(30)
    assert not world.machines


def test_a_shape_stays_within_its_pools_fence_and_its_forges_quota():
    fenced = shaped(fenced=frozenset(["main"]), repos=("acme/app",))
    world = ShapedWorld(fenced, forges=[ForgeSpec("main", max_per_repo=1)])
    stranger = world.ask("linux/cpu=2", repo="evil/app")
    first, second = (world.ask(f"linux/cpu={cpu}", repo="acme/app") for cpu in (2, 4))
    world.wait(60)
    assert [job.state for job in (stranger, first, second)] == [QUEUED, RUNNING, QUEUED]
    assert len(world.created) == 1


def warm(world):
    idle = (m for m in world.state.machines.values() if m.contribution.supply)
    return sorted(machine.shape for machine in idle)


def test_min_idle_is_shared_out_among_the_shapes_that_jobs_ask_for():
    world = ShapedWorld(shaped(min_idle=2, idle_time=30))

    def run(labels):
        for label in labels:
            job = world.ask(label)
            world.wait(25)
            world.finish(job)
        world.wait(120)

    run(["linux/cpu=8"])
    assert warm(world) == ["", ""]
    run(["linux/cpu=8", "linux/cpu=2"] * 25)
    assert warm(world) == ["linux/cpu=2", "linux/cpu=8"]
    created = len(world.created)
    world.restart()
    world.wait(120)
    assert len(world.created) == created and len(world.machines) == 2
    job = world.ask("linux/cpu=8")
    assert job.state is RUNNING


def test_the_forecast_boots_the_shape_whose_jobs_keep_coming():
    world = ShapedWorld(shaped(wait_cost=20.0))
    at_once = 0
    for _ in range(40):
        job = world.ask("linux/cpu=4")
        at_once += job.state is RUNNING
        world.wait(30)
        world.finish(job)
        world.wait(15)
    assert at_once > 30 and set(warm(world)) == {"linux/cpu=4"}


def test_a_menu_is_advertised_shape_by_shape_within_the_pools_cap():
    label = frozenset(["linux/cpu=8", "(scale set large)"])
    rules = ShapeRules(menu=(Shape(cpu=8.0),))
    spec = shaped(rules, max_machines=4, menu_offers={"linux/cpu=8": {"main": label}})
    world = ShapedWorld(spec, forges=[ForgeSpec("main", advertises=True)])
    told = {advert.pool: advert.capacity for advert in world.did(a.Advertise)}
    assert told == {"small": 2, "small[linux/cpu=8 (menu)]": 2}
    world.tell(e.DemandCounted("main", {label: 1}))
    world.wait(30)
    assert [size.cpu for size in world.sizes.values()] == [8]
    assert world.did(a.RegisterRunner)[0].runner.labels == label


@pytest.mark.parametrize("shape", ["linux/cpu=4", "cpu=4", "small/cpu=4"])
def test_a_caller_names_its_shape_with_or_without_a_base(shape):
    world = ShapedWorld(replace(shaped(), labels=("linux",)))
    world.tell(e.Reserve("small", "key", 600, shape))
    with pytest.raises(LeaseConflict):
        world.tell(e.Acquire("small", "key", 600, shape="cpu=2"))
    world.tell(e.Acquire("small", "key", 600))
    world.wait(30)
    assert world.sizes[world.lease("key").machine].cpu == 4
    world.tell(e.Replace("small", "key"))
    world.wait(30)
    assert [size.cpu for size in world.sizes.values()] == [4, 4]


def test_a_callers_refused_shape_changes_nothing():
    world = ShapedWorld(shaped(replace(RULES, max_in_use=1), max_machines=1))
    for shape, words in (("cpu=3", "it allows cpu 1, 2, 4 or 8"), ("mac/cpu=1", "is like")):
        with pytest.raises(Refused, match=words):
            world.tell(e.Acquire("small", "key", 600, shape=shape))
    world.tell(e.Reserve("small", "plain", 600))
    with pytest.raises(NoCapacity):
        world.tell(e.Reserve("small", "key", 600, "cpu=1"))
    world.tell()
    assert not world.subpools and not world.created


def test_a_machine_of_no_recorded_size_counts_as_its_pools_plain_ones():
    world = ShapedWorld(providers=[provider(max_cpus=2)])
    world.ask("linux")
    world.wait(30)
    for machine in world.state.machines.values():
        machine.size = None
    world.reconfigure(shaped())
    world.ask("linux/cpu=2")
    world.wait(30)
    assert len(world.created) == 1


def test_a_size_that_a_reload_first_shows_is_stored():
    world = ShapedWorld(pool(), providers=[provider(catalog=None)])
    world.running()
    world.provider_specs = [provider()]
    world.reconfigure(pool())
    (machine,) = (each for each in world.stored_records() if each.id in world.machines)
    assert machine.size == ANY_SIZE.default
