"""One suite for `Scaler` and `Client`, with real guests on local machines."""

import asyncio
import os
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

import hostler
from hostler.config import load
from hostler.guest.link import Timing
from hostler.server.app import serve
from tests.e2e.harness import TOKEN
from tests.e2e.stage import pull_the_plug
from tests.leasing.support import output, site
from tests.support import runs, until

pytestmark = pytest.mark.slow


@pytest.fixture(params=["Scaler", "Client"])
async def connect(request, tmp_path):
    async with AsyncExitStack() as stack:

        async def opened(ttl=60, **settings):
            place = await stack.enter_async_context(site(tmp_path, **settings))
            place.prepare()
            if request.param == "Scaler":
                return await stack.enter_async_context(hostler.Scaler.open(place.path, ttl=ttl))
            await stack.enter_async_context(serve(load(place.path)))
            return await stack.enter_async_context(hostler.Client(place.url, TOKEN, ttl=ttl))

        yield opened


async def shows(pool, **counts):
    async def matches():
        capacity = await pool.capacity()
        return all(getattr(capacity, name) == count for name, count in counts.items())

    await until(matches, f"a capacity of {counts}")


async def test_a_key_goes_from_reserved_to_held_to_nothing(connect):
    pool = (await connect()).pool("small")
    await pool.reserve("a")
    await pool.reserve("b")
    assert await pool.capacity() == hostler.Capacity(0, 0, reserved=2, waiting=0, in_use=0)
    with pytest.raises(hostler.NoCapacity):
        await pool.reserve("c")
    await pool.unreserve("b")
    slot = await pool.acquire("a")
    assert (slot.pool, slot.key, slot.number) == ("small", "a", 0)
    assert await pool.get("a") == slot
    info = await pool.connect_info("a")
    assert (info.protocol, await output(pool, "a", "printf %s $HOME")) == ("local", info.address)
    await pool.release("a")
    await shows(pool, available=1, potential=2, in_use=0)
    with pytest.raises(hostler.LeaseNotFound):
        await pool.get("a")


async def test_bad_input_gets_a_typed_error_and_changes_nothing(connect):
    scaler = await connect()
    pool = scaler.pool("small")
    await pool.reserve("taken")
    before = await pool.capacity()
    for error, call in [
        (hostler.PoolNotFound, scaler.pool("smal").acquire("a")),
        (hostler.PoolNotFound, scaler.pool("a/b").capacity()),
        (hostler.PoolNotFound, scaler.pool("").get("a")),
        (hostler.LeaseConflict, pool.reserve("taken")),
        (hostler.LeaseConflict, pool.resume("taken")),
        (hostler.LeaseNotFound, pool.get("taken")),
        (hostler.LeaseNotFound, pool.run("taken", "true")),
        (hostler.MachineNotFound, pool.health_failure("no such")),
        *((hostler.LeaseNotFound, verb("a")) for verb in (pool.replace, pool.release, pool.get)),
        *((hostler.Refused, pool.acquire(key)) for key in ("", "..", "a\n", "k" * 201, 7)),
        *((hostler.Refused, pool.acquire("a", t)) for t in (-1, float("nan"), "5", 1e99)),
    ]:
        with pytest.raises(hostler.HostlerError) as raised:
            await call
        assert raised.type is error
    assert await pool.capacity() == before


async def test_any_printable_key_is_a_key_of_its_own(connect):
    pool = (await connect(max_machines=20)).pool("small")
    keys = ["a/b", "a%2Fb", "a%252Fb", "a b", "a+b", "{a}", "?x=1#", "é✓", "a/release", "../a"]
    for key in keys:
        await pool.reserve(key)
    for key in keys:
        await pool.unreserve(key)
    assert (await pool.capacity()).reserved == 0


async def test_replace_moves_to_another_machine_and_ends_what_ran_on_the_old(connect):
    pool = (await connect()).pool("small")
    old = await pool.acquire("a")
    pids = []
    running = asyncio.create_task(pool.run("a", "echo $$; exec sleep 300", stdout=pids.append))
    await until(lambda: pids)
    new = await pool.replace("a")
    assert new.machine_id != old.machine_id and await pool.get("a") == new
    assert await running != 0 and not runs(pids[0].decode())


async def test_a_replace_that_falls_back_on_the_same_machine_starts_clean(connect):
    pool = (await connect(max_machines=1, slots=2)).pool("small")
    old = await pool.acquire("a")
    for _ in range(3):
        await pool.run("a", "touch litter")
        assert (await pool.replace("a")).machine_id == old.machine_id
        assert await output(pool, "a", "ls") == ""


@pytest.mark.parametrize("how", ["cancelled", "timed out"])
async def test_a_wait_that_is_given_up_leaves_nothing(connect, how):
    pool = (await connect(max_machines=1, slots=2, failure_threshold=1)).pool("small")
    slot = await pool.acquire("a")
    await pool.acquire("other")
    await pool.health_failure(slot.machine_id)
    for key, call in (("a", pool.replace), ("b", pool.acquire)):
        if how == "timed out":
            with pytest.raises(hostler.AcquireTimeout, match=r"no slot within 0\.1 s"):
                await call(key, 0.1)
        else:
            waiting = asyncio.create_task(call(key))
            await shows(pool, waiting=1)
            waiting.cancel()
            await asyncio.wait([waiting])
        capacity = await pool.capacity()
        assert (capacity.waiting, capacity.reserved) == (0, 0)
        with pytest.raises(hostler.LeaseNotFound):
            await pool.release(key)
    await pool.health_success(slot.machine_id)
    assert (await pool.acquire("c")).machine_id == slot.machine_id


async def test_a_cancel_before_the_first_answer_frees_a_new_key_but_not_one_in_use(connect):
    pool = (await connect()).pool("small")
    slot = await pool.acquire("held")
    for key in ("held", "new"):
        asking = asyncio.create_task(pool.acquire(key))
        await asyncio.sleep(0)
        asking.cancel()
        await asyncio.wait([asking])
    assert await pool.get("held") == slot
    await pool.reserve("new")


async def test_a_suspended_slot_comes_back_with_its_files(connect):
    pool = (await connect()).pool("small")
    slot = await pool.acquire("a")
    await pool.run("a", "echo kept >file")
    mark = Path((await pool.connect_info("a")).address).parent / "suspended"
    await pool.suspend("a")
    await until(mark.exists, "the machine to be suspended")
    for call in (pool.get("a"), pool.replace("a"), pool.run("a", "true")):
        with pytest.raises(hostler.LeaseSuspended):
            await call
    assert await pool.resume("a") == slot
    assert await output(pool, "a", ["cat", "file"]) == "kept\n"


async def test_a_command_has_its_streams_its_environment_and_its_exit_code(connect):
    pool = (await connect()).pool("small")
    data, awkward, out, err = os.urandom(300_000), 'it\'s "$(id)"\n`x`', [], []
    with pytest.raises(ZeroDivisionError):
        async with pool.lease() as slot:
            code = await pool.run(
                slot.key, 'cat; printf %s "$V" >&2; exit 7',
                env={"V": awkward}, stdin=data, stdout=out.append, stderr=err.append,
            )  # fmt: skip
            assert (code, b"".join(out), b"".join(err).decode()) == (7, data, awkward)
            assert await output(pool, slot.key, ["printf", "%s", awkward]) == awkward
            with pytest.raises(hostler.Refused, match="environment variable"):
                await pool.run(slot.key, "true", env={"a b": ""})
            raise ZeroDivisionError
    await shows(pool, in_use=0, available=1)


async def test_cancelling_ends_a_command_that_reads_none_of_its_input(connect):
    pool = (await connect()).pool("small")
    await pool.acquire("a")
    pids = []
    command = pool.run("a", "echo $$; exec sleep 300", stdin=b"x" * 20_000_000, stdout=pids.append)
    running = asyncio.create_task(command)
    await until(lambda: pids)
    running.cancel()
    await until(lambda: not runs(pids[0].decode()), "the command to end")
    assert await output(pool, "a", "echo still mine") == "still mine\n"


async def test_a_machine_that_dies_is_named_and_its_key_can_be_replaced(connect):
    pool = (await connect(max_machines=1, provider={"poll": "200ms"})).pool("small")
    old = await pool.acquire("a")
    place = Path((await pool.connect_info("a")).address).parent
    running = asyncio.create_task(pool.run("a", "touch $HOME/up; sleep 300"))
    await until((place / "home/up").exists)
    pull_the_plug(str(place.resolve()))
    with pytest.raises(hostler.MachineLost, match="was lost: it has stopped"):
        await running

    async def is_lost():
        return (await pool._backend.read("small", "a")).state == "lost"

    await until(is_lost)
    for verb in (pool.get, pool.suspend, pool.resume):
        with pytest.raises(hostler.MachineLost):
            await verb("a")
    assert (await pool.replace("a")).machine_id != old.machine_id


async def test_a_machine_that_goes_silent_in_a_command_leaves_a_report(tmp_path):
    async with site(tmp_path) as place:
        place.prepare()
        async with serve(load(place.path)) as server, hostler.Client(place.url, TOKEN) as client:
            server.runtime.hub._timing = Timing(hold=0.2, overdue=0.2, slowest=0, loss_grace=5)
            slot = await (pool := client.pool("small")).acquire("a")
            freeze = 'read -r pid _ <"$HOSTLER_DIR/state/guest"; kill -STOP "$pid"; sleep 300'
            with pytest.raises(hostler.MachineLost, match="its guest stopped calling"):
                await pool.run("a", freeze)
            (report,) = await until(server.runtime.failures.reports, "the report")
            assert (report.machine, report.console_problem) == (slot.machine_id, "")
            assert report.reason == "its guest stopped calling in a command"


async def test_get_renews_at_once_so_that_brief_callers_can_hand_a_lease_on(tmp_path):
    async with site(tmp_path) as place:
        place.prepare()
        async with serve(load(place.path)) as server:
            async with hostler.Client(place.url, TOKEN) as first:
                await first.pool("small").acquire("a")
            lease = server.runtime.core.state.pools["small"].keys["a"]
            before = lease.renewed_at
            async with hostler.Client(place.url, TOKEN) as second:
                await second.pool("small").get("a")
            assert lease.renewed_at > before


async def test_a_wait_does_not_take_over_the_next_lease_of_its_key(connect):
    pool = (await connect(max_machines=1)).pool("small")
    await pool.acquire("other")
    read, late = pool._backend.read, asyncio.Event()

    async def delayed(*arguments):
        await late.wait()
        return await read(*arguments)

    pool._backend.read = delayed
    first = asyncio.create_task(pool.acquire("a"))
    await shows(pool, waiting=1)
    await pool.release("a")
    await pool.release("other")
    await shows(pool, available=1)
    await pool.reserve("a")
    late.set()
    with pytest.raises(hostler.LeaseNotFound, match="released"):
        await first
    assert (await pool.capacity()).reserved == 1


async def test_a_bad_command_is_refused_before_it_starts(connect):
    pool = (await connect()).pool("small")
    await pool.acquire("a")
    for command, options in [
        *((words, {}) for words in (None, b"true", ["echo", 1], [Path("true")])),
        *(("touch ran", {"env": env}) for env in ({"A": 1}, {1: "a"}, ["A=1"])),
        *(("touch ran", {"stdin": stdin}) for stdin in ("text", None)),
        ("touch ran; echo", {"stdout": None}),
    ]:
        with pytest.raises(hostler.Refused, match="must be"):
            await pool.run("a", command, **options)
    assert await output(pool, "a", "ls") == ""


async def test_a_machine_whose_ready_command_fails_is_not_handed_out(connect, tmp_path):
    only_the_second = f"mkdir {tmp_path}/tried && exit 1; touch $HOME/ready"
    pool = (await connect(ready_command=only_the_second)).pool("small")
    async with pool.lease() as slot:
        assert await pool.run(slot.key, "test -e $HOME/ready") == 0
