"""Callers' commands on real guests."""

import asyncio
import random
from dataclasses import replace
from pathlib import Path

import pytest

from hostler.core.actions import ClearSlot
from hostler.core.events import GuestLost, GuestSeen, SlotCleared
from hostler.errors import MachineLost
from hostler.guest.protocol import AGAIN
from tests.guest.world import PATIENT
from tests.support import runs, until

pytestmark = pytest.mark.slow


async def collect(execution):
    streams = {"stdout": b"", "stderr": b""}
    async for stream, data in execution.output():
        streams[stream] += data
    return await execution.wait(), streams["stdout"], streams["stderr"]


async def run(server, command, lease="l1", stdin=b"", env=None):
    async with server.hub.execute("m1", 1, lease, command, env) as execution:

        async def feed():
            await execution.write(stdin)
            execution.close_input()

        return (await asyncio.gather(collect(execution), feed()))[0]


async def first_line(execution):
    return (await anext(execution.output()))[1]


@pytest.mark.parametrize("box", ["dash", "bash", "busybox"], indirect=True)
async def test_any_bytes_pass_in_and_out_with_the_streams_apart(guest, server):
    data = b"\0#hostler end\n" + random.Random(1).randbytes(300_000)
    result = await run(server, "tee copy; tail -c 70000 copy >&2; exit 42", stdin=data)
    assert result == (42, data, data[-70000:])


async def test_arguments_and_environment_arrive_unchanged(guest, server):
    text = "a'b\"c\n$(touch x) `y` \\n * é\u0101\u0108\udcff\n#end\n"
    command = ["sh", "-c", 'printf %s "$1|$V|$HOSTLER_SLOT"', "-", text]
    expected = f"{text}|{text}|1".encode(errors="surrogateescape")
    assert await run(server, command, env={"V": text}) == (0, expected, b"")


async def test_a_missing_program_exits_127_and_unread_input_blocks_nothing(guest, server):
    code, _, error = await run(server, ["no-such-program"], stdin=b"x" * 500_000)
    assert code == 127
    assert b"no-such-program" in error


async def test_a_command_can_be_talked_to_and_signalled(guest, server):
    script = 'trap "echo bye; exit 9" INT; read -r word; echo "$word"; while :; do sleep 0.05; done'
    async with server.hub.execute("m1", 0, "l1", script) as execution:
        await execution.write(b"hello\n")
        assert await first_line(execution) == b"hello\n"
        execution.signal("SIGINT")
        assert await collect(execution) == (9, b"bye\n", b"")


async def test_a_command_waits_while_its_output_is_not_read(box, server):
    await server.start(replace(PATIENT, hold=0.2))
    await box.ready(server)
    script = 'head -c 2000000 /dev/zero; echo >"$OUT/written"'
    async with server.hub.execute("m1", 0, "l1", script) as execution:
        await until(lambda: server.replies["stdout", AGAIN] > 1, "a full pipe")
        assert not (box.out / "written").exists()
        assert await collect(execution) == (0, bytes(2000000), b"")


async def test_cancelling_ends_the_whole_tree(guest, server):
    script = "trap '' TERM; (setsid sh -c 'echo $$; exec sleep 300' &); sleep 300"
    async with server.hub.execute("m1", 0, "l1", script) as execution:
        straggler = await first_line(execution)
        execution.cancel()
        assert await execution.wait() == 137
    assert not runs(straggler)


async def test_a_command_whose_caller_leaves_is_ended(guest, server):
    async with server.hub.execute("m1", 0, "l1", "echo $$; read -r _; exec yes") as execution:
        pid = await first_line(execution)
    await execution.wait()
    assert not runs(pid)


async def test_a_lease_keeps_its_files_until_its_slot_is_cleared(guest, server, home):
    _, directory, _ = await run(server, "echo kept >file; pwd")
    assert await run(server, "cat file") == (0, b"kept\n", b"")
    assert await run(server, "touch other; ls", lease="l2") == (0, b"other\n", b"")
    async with server.hub.execute("m1", 1, "l1", "echo $$; exec sleep 300") as execution:
        pid = await first_line(execution)
        server.hub.clear_slot(ClearSlot("", "m1", 1, "l1", "l1"))
        await home.hears(SlotCleared, lease="l1")
        assert not runs(pid)
    assert not Path(directory.decode().strip()).exists()
    assert await run(server, "ls", lease="l2") == (0, b"other\n", b"")


async def test_a_restart_fails_a_command_ends_it_and_still_clears_its_files(guest, server, home):
    execution = server.hub.execute("m1", 0, "l1", "echo $$; exec sleep 300")
    pid = await first_line(execution)
    await server.start()
    with pytest.raises(MachineLost, match="hostler is stopping"):
        await execution.wait()
    await home.hears(GuestSeen)
    await until(lambda: not runs(pid), "the orphan's end")
    server.hub.clear_slot(ClearSlot("", "m1", 0, "l1", "l1"))
    await home.hears(SlotCleared)
    assert not list((guest.dir / "work").iterdir())


async def test_a_lost_guest_is_an_error_and_not_an_exit_code(box, server, home):
    await server.start(replace(PATIENT, dropped=0.1, loss_grace=0.5))
    await box.ready(server)
    execution = server.hub.execute("m1", 0, "l1", "echo up; exec sleep 300")
    await first_line(execution)
    await until(lambda: server.polls_held, "a held poll")
    await box.power_off()
    with pytest.raises(MachineLost, match="machine m1 was lost"):
        await collect(execution)
    assert home.all(GuestLost)
