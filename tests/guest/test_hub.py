"""The hub, with the test playing the guest. The calls written out here are protocol version 1."""

import asyncio
import base64
import shlex
from dataclasses import replace

import aiohttp
import pytest

from hostler.core.actions import ClearSlot, PingGuest, SendNotice
from hostler.core.events import GuestEnrolled, GuestLost, GuestSeen, RunnerReported, SlotCleared
from hostler.core.model.records import MachineState
from hostler.core.reports import Shortage
from hostler.errors import MachineLost, MachineNotFound, Refused, StateError
from tests.guest.world import PATIENT
from tests.support import until

KEY = "a" * 64
QUICK = replace(PATIENT, hold=0.001)
UNKNOWN = (200, "#hostler unknown\n")


class Caller:
    def __init__(self, server, http):
        self.server, self.http = server, http
        self.done = "- 0"

    async def post(self, route, text, machine="m1", key=KEY, token=None):
        body = f"{machine} {key} {token or self.server.hub.boot_token(machine)}\n{text}"
        async with self.http.post(f"{self.server.url}/guest/v1/{route}", data=body) as response:
            return response.status, await response.text()

    async def call(self, *lines, **identity):
        text = "".join(f"{line}\n" for line in (f"done {self.done}", *lines))
        return await self.post("poll", text, **identity)

    async def poll(self, *lines, obey=True):
        """The orders in the reply, each as a list of words."""
        status, text = await self.call(*lines)
        assert (status, text[:12], text[-5:]) == (200, "#hostler ok\n", "#end\n")
        orders = []
        for word in shlex.split(text[12:-5]):
            orders.append([]) if word == "order" else orders[-1].append(word)
        if orders and obey:
            self.done = " ".join(orders[-1][:2])
        return [order[2:] for order in orders]


@pytest.fixture
async def caller(server):
    await server.start(QUICK)
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as http:
        yield Caller(server, http)


async def test_a_token_buys_one_key_which_is_good_for_that_machine_alone(caller, server, home):
    home.add("m2")
    assert await caller.call(token=server.hub.boot_token("m2")) == UNKNOWN
    await asyncio.gather(caller.poll(), caller.poll())
    await caller.poll()
    assert await caller.call(key="b" * 64) == UNKNOWN
    assert await caller.call(machine="m2", token=server.hub.boot_token("m1")) == UNKNOWN
    assert await caller.call(machine="m3") == UNKNOWN
    assert [type(event) for event in home.events] == [GuestEnrolled, GuestSeen]
    assert KEY not in home.machines["m1"].key_digest


async def test_a_machine_that_is_going_or_boots_with_its_job_cannot_enrol(caller, home):
    home.add("m2", calls_home=False)
    home.machines["m1"].state = MachineState.DELETING
    assert await caller.call() == await caller.call(machine="m2") == UNKNOWN
    assert not home.events


async def test_a_stopping_hub_never_tells_a_guest_that_it_is_unknown(caller, server):
    server.hub.close()
    assert (await caller.call())[0] == 503


async def test_an_order_is_repeated_until_it_is_obeyed(caller, server):
    server.start_runner("exec run", probe="busy", stop_signal="SIGQUIT", stop_drains=True, slot=1)
    (start,) = await caller.poll(obey=False)
    assert await caller.poll() == [start]
    script = start.pop(5)
    assert script.startswith("export HOSTLER_SLOT=1\n") and script.endswith("\nexec run")
    assert start == ["start", "r.r1", "r.r1", "QUIT", "1", "busy", ""]
    assert await caller.poll("task r.r1 0 - ") == []


async def test_a_count_from_before_a_restart_acknowledges_nothing(caller, server):
    server.stop_runner("r1")
    await caller.poll()
    await server.start(QUICK)
    server.stop_runner("r2", only_if_idle=False)
    assert await caller.poll() == [["stop", "r.r2", "now"]]


async def test_a_stop_takes_back_a_start_that_is_still_queued(caller, server):
    server.start_runner("true")
    server.stop_runner()
    assert await caller.poll() == [["stop", "r.r1", "idle"]]


async def test_a_notice_stays_one_word_and_comes_before_its_stop(caller, server):
    text = "It's over; $(true)"
    server.hub.send_notice(SendNotice("", "m1", "r1", text))
    server.stop_runner(only_if_idle=False)
    assert await caller.poll() == [["notice", "r.r1", text], ["stop", "r.r1", "now"]]


@pytest.mark.parametrize(
    ("code", "output", "shortage"),
    [
        (137, "hostler: a process was killed: out of memory\n", Shortage.MEMORY),
        (1, "step 3\nhostler: the disk is full\n", Shortage.DISK),
        (1, "hostler: the disk is full\nretrying\nsegmentation fault\n", None),
        (1, "test_out_of_memory failed: out of memory\n", None),
        (0, "hostler: the disk is full\n", None),
    ],
)
async def test_the_guests_last_lines_say_what_ran_out(caller, home, code, output, shortage):
    await caller.poll(f"task r.r1 1 {code} {base64.b64encode(output.encode()).decode()}")
    assert [event.shortage for event in home.all(RunnerReported)] == [shortage]


async def test_an_exit_is_dropped_only_once_it_is_committed(caller, home, monkeypatch):
    async def fail(event):
        raise StateError("/secret/path is full")

    await caller.poll()
    with monkeypatch.context() as patch:
        patch.setattr(home, "submit", fail)
        assert await caller.call("task r.r1 1 0 Ynll") == (
            503,
            "hostler cannot take the call now\n",
        )
    assert await caller.poll("task r.r1 1 0 Ynll", obey=False) == [["drop", "r.r1"]]
    assert await caller.poll("task r.r1 1 0 Ynll") == [["drop", "r.r1"]]
    assert home.all(RunnerReported) == [RunnerReported("m1", "r1", True, 0, "bye")]


async def test_a_report_that_was_overtaken_is_ignored(caller, server, home):
    server.hub.ping(PingGuest("", "m1"))
    await caller.poll()
    await caller.poll()
    caller.done = f"{caller.done.split()[0]} 0"
    await caller.call("task r.r1 0 - ")
    assert not home.all(RunnerReported)


async def test_a_machine_that_was_ready_is_not_prepared_again(caller, home):
    home.script, home.machines["m1"].ready_at = "apt-get upgrade", 5.0
    assert await caller.poll() == []
    assert home.all(GuestSeen)


async def test_an_unused_slot_is_cleared_at_once_but_only_when_that_is_known(caller, server, home):
    server.hub.clear_slot(ClearSlot("", "m1", 0, "l1", "l1"))
    assert not home.events
    assert await caller.poll("lease l.l1") == [["clear", "l.l1"]]
    assert await caller.poll("lease l.l1") == []
    caller.done = "- 0"  # the guest was restarted before it had finished
    assert await caller.poll("lease l.l1") == [["clear", "l.l1"]]
    assert not home.all(SlotCleared)
    await caller.poll()
    server.hub.clear_slot(ClearSlot("", "m1", 0, "l2", "l2"))
    assert home.all(SlotCleared) == [SlotCleared("m1", "l1"), SlotCleared("m1", "l2")]


async def test_a_ping_is_answered_only_by_a_call_made_after_it(caller, server, home):
    await caller.poll()
    home.events.clear()
    server.hub.ping(PingGuest("", "m1"))
    assert await caller.poll() == [["ping"]]
    assert not home.events
    await caller.poll()
    assert home.events == [GuestSeen("m1")]


async def test_each_ping_that_gets_no_answer_gives_a_loss(server, home):
    await server.start(replace(PATIENT, ping=0.01))
    for _ in range(2):
        home.events.clear()
        server.hub.ping(PingGuest("", "m1"))
        await home.hears(GuestLost)


async def test_a_dropped_connection_is_a_loss(caller, server, home):
    await server.start(replace(PATIENT, dropped=0.01))
    held = asyncio.create_task(caller.poll())
    await home.hears(GuestSeen)
    held.cancel()
    await home.hears(GuestLost)


async def test_an_overdue_guest_is_lost_and_its_return_is_told_afresh(caller, server, home):
    await server.start(replace(QUICK, overdue=0.01))
    await caller.poll("task r.r1 1 - ")
    await home.hears(GuestLost)
    home.events.clear()
    await caller.poll("task r.r1 1 - ")
    assert home.events[:2] == [RunnerReported("m1", "r1", True), GuestSeen("m1")]


async def test_a_short_loss_fails_no_command_whether_it_has_started_or_not(caller, server, home):
    await server.start(replace(QUICK, ping=0.01, slowest=0))
    running = server.hub.execute("m1", 0, "l1", "true")
    await caller.poll()
    await caller.poll(f"task {running.task} 0 - ")
    waiting = server.hub.execute("m1", 0, "l1", "true")
    server.hub.ping(PingGuest("", "m1"))
    await home.hears(GuestLost)
    orders = await caller.poll(f"task {running.task} 0 0 ")
    assert [order[:2] for order in orders[:2]] == [["start", waiting.task], ["ping"]]
    await caller.poll(f"task {waiting.task} 0 3 ")
    assert (await running.wait(), await waiting.wait(), home.given_up) == (0, 3, [])


async def test_a_ready_machine_that_is_prepared_again_gets_no_order_until_that_ends(
    caller, server, home
):
    await caller.poll("task p 0 0 ")
    server.start_runner("true")
    assert await caller.poll("task p 0 - ", "step on_boot") == []
    assert home.events[-1] == GuestLost("m1") and server.hub.step("m1") == "on_boot"
    assert [order[:2] for order in await caller.poll("task p 0 0 ")] == [["start", "r.r1"]]
    assert home.events[-1] == GuestSeen("m1") and server.hub.step("m1") == ""


async def test_each_known_step_is_told_once_and_stays_with_the_output(caller, server, home):
    for step in ("packages", "packages", "", "\x1b[2J", "setup"):
        await caller.poll("task p 0 - aGk=", f"step {step}")
    assert home.steps == ["packages", "setup"]
    assert server.hub.outputs("m1") == {"": "hi\nhostler: still running setup"}


async def test_repeated_pieces_count_once_and_other_machines_have_no_say(caller, server, home):
    home.add("m2")
    execution = server.hub.execute("m1", 0, "l1", "cat")
    await execution.write(b"in")
    execution.close_input()
    task, out = execution.task, base64.b64encode(b"out").decode()
    for route in ("stdin", "stdout"):
        assert await caller.post(route, f"{task} 0\n{out}", "m2") == (200, "#hostler end\n")
    await caller.call(f"task {task} 0 9 ", machine="m2")
    for _ in range(2):
        assert await caller.post("stdin", f"{task} 0\n") == (200, "#hostler ok\nin")
        assert await caller.post("stdout", f"{task} 0\n{out}\n") == (200, "#hostler ok\n")
    assert await caller.post("stdin", f"{task} 1\n") == (200, "#hostler end\n")
    assert (await caller.post("stdout", f"{task} 5\n{out}\n"))[0] == 400
    await caller.poll(f"task {task} 0 0 ")
    assert [piece async for piece in execution.output()] == [("stdout", b"out")]
    assert await execution.wait() == 0


@pytest.mark.parametrize(
    ("lease", "command", "env"),
    [("../x", "true", {}), ("l", [], {}), ("l", "a\0", {}), ("l", "true", {"a;b": ""}),
     ("l", ["\ud800"], {}), ("l", "x" * 5_000_000, {})],
    ids=["lease", "empty", "nul", "name", "surrogate", "size"],
)  # fmt: skip
async def test_a_bad_command_is_refused_and_never_sent(caller, server, lease, command, env):
    with pytest.raises(Refused):
        server.hub.execute("m1", 0, lease, command, env)
    assert await caller.poll() == []


async def test_commands_need_a_machine_and_are_limited_in_number(server):
    with pytest.raises(MachineNotFound):
        server.hub.execute("m9", 0, "l1", "true")
    executions = [server.hub.execute("m1", 0, "l1", "true") for _ in range(16)]
    with pytest.raises(Refused, match="16 commands"):
        server.hub.execute("m1", 0, "l1", "true")
    server.hub.forget("m1")
    with pytest.raises(MachineLost, match="being removed"):
        await executions[0].wait()


async def test_calls_over_a_limit_of_size_are_refused(caller):
    assert (await caller.call("x" * 300_000))[0] == 413
    assert (await caller.call(*(f"task r.{n} 0 - " for n in range(129))))[0] == 400
    assert (await caller.call(f"task r.r1 0 1 {'A' * 8000}"))[0] == 400
    assert (await caller.call("task r.../../x 0 - "))[0] == 400


async def test_a_flood_of_news_is_throttled_and_piles_up_no_orders(caller, home):
    home.add("m2")
    for call in range(100):
        status, text = await caller.call(
            *(f"task {kind}.{call}-{n} 0 {code} " for n in range(40)
              for kind, code in (("r", "0"), ("c", "-")))
        )  # fmt: skip
        if status == 429:
            break
        assert text.count("order ") == 80
    assert status == 429
    assert (await caller.call(machine="m2"))[0] == 200


@pytest.mark.parametrize("chunks", [b"zz\r\n", b"2\r\ntoo long\r\n"])
async def test_a_body_with_malformed_chunks_is_the_callers_fault(server, monkeypatch, chunks):
    monkeypatch.setattr("hostler.server.guests.BODY_TIMEOUT", 0.01)
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    writer.write(b"POST /guest/v1/poll HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n")
    await until(lambda: server.polls, every=0.001)
    writer.write(chunks)
    assert (await reader.readline()).split()[1] in (b"400", b"408")
    writer.close()


async def test_a_body_that_stalls_is_given_up(server, monkeypatch):
    monkeypatch.setattr("hostler.server.guests.BODY_TIMEOUT", 0.01)
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    writer.write(b"POST /guest/v1/poll HTTP/1.1\r\nHost: h\r\nContent-Length: 99\r\n\r\nm1")
    assert b" 408 " in await reader.readline()
    writer.close()
    await until(lambda: not server.polls_held)
