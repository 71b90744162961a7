"""The claims of docs/operating/security.md about a job that has its guest's key."""

import asyncio
import re
from types import SimpleNamespace

import pytest

from hostler.core.events import RunnerRead
from hostler.core.reports import Presence
from tests.runtime import fakes
from tests.server.site import SIGNED, bearer, serving
from tests.support import until

pytestmark = pytest.mark.slow

UNKNOWN = "#hostler unknown\n"
HELD = 0.1  # the patience for a poll that may be held


def pool(**keys):
    return {"small": {"labels": ["linux"], "forges": ["main"], "providers": ["box"], **keys}}


class Liar:
    def __init__(self, http, request):
        self.http, self.machine = http, request.id
        self.key = request.id.encode().hex().zfill(64)[-64:]
        self.token = re.search(r"\b[0-9a-f]{64}\b", request.boot_script)[0]
        self.obeyed, self.tasks, self.heard = "- 0", {"p": "0 0"}, ""

    async def poll(self, identity=None, patience=60):
        identity = identity or f"{self.machine} {self.key} {self.token}"
        tasks = "".join(f"task {task} {how} \n" for task, how in self.tasks.items())
        try:
            async with asyncio.timeout(patience):
                body = f"{identity}\ndone {self.obeyed}\n{tasks}"
                reply = await (await self.http.post("/guest/v1/poll", data=body)).text()
        except TimeoutError:
            return ""
        self.heard += reply
        for series, number in re.findall(r"^order (\w+) (\d+)", reply, re.MULTILINE):
            self.obeyed = f"{series} {number}"
        return reply

    @property
    def runners(self):
        return set(re.findall(r"^order \w+ \d+ start (r\.\S+)", self.heard, re.MULTILINE))

    async def polls_until(self, condition):
        async def polled():
            await self.poll(patience=HELD)
            return condition()

        return await until(polled)


async def with_runners(runtime, http, count):
    """So many machines, each of which has been given a runner."""
    made = runtime.setup.providers["box"].made
    for job in range(count):
        await http.post("/hooks/main", data=f"one {job}", headers=SIGNED)
    await until(lambda: len(made) == count)
    liars = [Liar(http, request) for request in made.values()]
    for liar in liars:
        await liar.polls_until(lambda liar=liar: liar.runners)
    return liars


async def test_it_learns_nothing_of_another_machine_and_cannot_speak_for_it(tmp_path):
    async with serving(tmp_path) as (runtime, http):
        liar, victim = await with_runners(runtime, http, 2)
        for token in (liar.token, victim.token):  # even with the other's boot data
            assert await liar.poll(f"{victim.machine} {liar.key} {token}") == UNKNOWN
        (theirs,) = victim.runners
        liar.tasks[theirs] = "1 0"
        await liar.polls_until(lambda: f"drop {theirs}" in liar.heard)
        assert runtime.core.state.runners[theirs[2:]].state == "starting"
        assert theirs not in liar.runners
        for secret in (liar.key, liar.token):
            reply = await http.get("/api/v1/status", headers={"Authorization": f"Bearer {secret}"})
            assert reply.status == 401
        everything = liar.heard + runtime.setup.providers["box"].made[liar.machine].boot_script
        assert fakes.HOOK_SECRET not in everything


async def gone_after(liar, runtime):
    await liar.polls_until(lambda: liar.machine not in runtime.setup.providers["box"].made)
    assert len(liar.runners) == 1
    assert await liar.poll() == UNKNOWN


@pytest.mark.parametrize("report", ["1 0", "0 0", "0 143"])
async def test_an_exit_gets_it_no_second_runner_on_a_single_use_machine(tmp_path, report):
    async with serving(tmp_path, pools=pool(max_machines=1)) as (runtime, http):
        (liar,) = await with_runners(runtime, http, 1)
        await http.post("/hooks/main", data="one 99", headers=SIGNED)
        liar.tasks[min(liar.runners)] = report
        await gone_after(liar, runtime)


@pytest.mark.parametrize("presence", [Presence.GONE, Presence.SPENT])
async def test_nor_does_hiding_a_job_that_ended_between_two_reads(tmp_path, presence):
    tables = {"pools": pool(max_machines=1), "forges": {"main": fakes.forge(settle="50ms")}}
    async with serving(tmp_path, **tables) as (runtime, http):
        forge = runtime.setup.forges["main"]
        forge.runner = lambda *_: forge.do("runner", (presence, None))
        (liar,) = await with_runners(runtime, http, 1)
        (task,) = liar.runners
        liar.tasks[task] = "0 -"
        await liar.poll(patience=HELD)
        await runtime.submit(RunnerRead(task[2:], runtime.clock.now(), presence))
        await liar.polls_until(lambda: f"stop {task} idle" in liar.heard)
        await http.post("/hooks/main", data="one 99", headers=SIGNED)
        liar.tasks[task] = "0 143"
        made = runtime.setup.providers["box"].made
        await liar.polls_until(lambda: len(liar.runners) > 1 or liar.machine not in made)
        assert len(liar.runners) == 1


@pytest.mark.parametrize("afterwards", ["1 -", "0 -", None])
async def test_no_report_keeps_its_machine_past_max_job_time(tmp_path, afterwards):
    async with serving(tmp_path, pools=pool(max_job_time="500ms")) as (runtime, http):
        (liar,) = await with_runners(runtime, http, 1)
        (task,) = liar.runners
        runner = runtime.core.state.runners[task[2:]]
        liar.tasks[task] = "1 -"
        await liar.polls_until(lambda: runner.working_at is not None)
        liar.tasks = {task: afterwards} if afterwards else {}
        await gone_after(liar, runtime)


async def test_a_leader_in_doubt_hears_guests_but_gives_no_order_and_disowns_none(site):
    runtime, http = site
    (guest,) = await with_runners(runtime, http, 1)
    (task,) = guest.runners
    runtime.leadership._election = SimpleNamespace(doubt="no renewal", deposed=False)
    guest.tasks[task] = "1 -"
    await guest.polls_until(lambda: runtime.core.state.runners[task[2:]].state == "working")
    guest.tasks["c.of-the-successor"] = "0 -"
    await guest.polls_until(lambda: "cannot take the call" in guest.heard)
    assert "of-the-successor" not in guest.heard
    assert "cannot take the call" in await guest.poll(f"its-machine {guest.key} {guest.token}")
    reply = await http.get("/api/v1/pools/small/leases/any", headers=bearer(runtime))
    assert reply.status == 503
