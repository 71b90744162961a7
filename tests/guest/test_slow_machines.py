"""The hub's deadlines as they are shipped, in virtual time, with the test playing the guest."""

import asyncio

import pytest

from hostler.core.events import GuestLost
from hostler.errors import MachineLost
from hostler.guest.hub import GuestHub
from tests.guest.world import SECRET, Home

pytestmark = pytest.mark.looptime


class Guest:
    def __init__(self):
        self.home = Home()
        self.home.add("m1")
        self.hub = GuestHub(self.home, SECRET)
        self.identity = f"m1 {'a' * 64} {self.hub.boot_token('m1')}\n"

    async def polls(self, *lines):
        """It hangs up after a second, as a guest does that has news."""
        body = "".join(f"{line}\n" for line in ("done - 0", *lines))
        wait = await self.hub.poll((self.identity + body).encode())
        call = asyncio.create_task(wait())
        await asyncio.sleep(1)
        call.cancel()
        await asyncio.wait([call])

    def runs(self):
        return self.hub.execute("m1", 0, "l1", "make")


async def test_a_command_outlasts_a_minute_in_which_its_guest_says_nothing():
    await (guest := Guest()).polls()
    command = guest.runs()
    await asyncio.sleep(60)
    await guest.polls(f"task {command.task} 0 0 ")
    assert await command.wait() == 0


async def test_a_guest_that_is_always_slow_is_lost_only_the_first_time():
    guest = Guest()
    for _ in range(5):
        await guest.polls()
        await asyncio.sleep(20)
    assert len(guest.home.all(GuestLost)) == 1
    await asyncio.sleep(11)
    assert len(guest.home.all(GuestLost)) == 2


async def test_a_guest_that_is_quick_again_is_missed_as_soon_as_before():
    await (guest := Guest()).polls()
    await asyncio.sleep(20)
    for _ in range(50):
        await guest.polls()
    guest.home.events.clear()
    await asyncio.sleep(3)
    assert guest.home.events == [GuestLost("m1")]


async def test_a_dead_machine_fails_its_command_within_two_minutes_and_the_next_one_sooner():
    await (guest := Guest()).polls()
    for limit in (120, 20):
        with pytest.raises(MachineLost, match="its guest stopped calling"):
            await asyncio.wait_for(guest.runs().wait(), limit)
    assert guest.home.given_up == ["m1", "m1"]


async def test_a_command_whose_output_keeps_coming_is_not_lost_with_the_polls():
    await (guest := Guest()).polls()
    command = guest.runs()
    for number in range(4):
        await asyncio.sleep(80)
        piece = f"{guest.identity}{command.task} {number}\nb3V0"
        await guest.hub.stream("stdout", piece.encode())
    assert not command.ended
    await asyncio.sleep(100)
    assert command.ended


async def test_a_command_waits_longer_for_a_guest_that_has_yet_to_notice_a_restart():
    command = Guest().runs()
    await asyncio.sleep(150)
    assert not command.ended
    await asyncio.sleep(10)
    assert command.ended
