import asyncio

from hostler.errors import Unavailable
from hostler.forges import blocked_jobs
from hostler.forges.blocked_jobs import BlockedJobs
from tests.support import until


async def test_a_slow_read_holds_up_no_poll_and_goes_with_a_later_one(monkeypatch):
    monkeypatch.setattr(blocked_jobs, "PATIENCE", 0)
    blocked, answer = BlockedJobs(), asyncio.Event()

    async def read(runs):
        await answer.wait()
        return sorted(runs)

    blocked.begin([1, 2], read)
    assert await blocked.take() == ()
    blocked.begin([2], read)
    answer.set()
    assert await until(blocked.take) == (1, 2)


async def test_a_read_that_fails_fails_no_poll_and_is_not_repeated():
    blocked, asked = BlockedJobs(), []

    async def read(runs):
        asked.append(runs)
        raise Unavailable("down")

    for _ in range(2):
        blocked.begin([1], read)
        assert await blocked.take() == ()
    assert asked == [{1}]


async def test_a_run_waits_for_its_read_while_too_many_others_are_under_way(monkeypatch):
    monkeypatch.setattr(blocked_jobs, "AT_ONCE", 1)
    blocked = BlockedJobs()

    async def read(runs):
        return sorted(runs)

    blocked.begin([1], read)
    blocked.begin([2], read)
    assert await blocked.take() == (1,)
    blocked.begin([1, 2], read)
    assert await blocked.take() == (2,)
