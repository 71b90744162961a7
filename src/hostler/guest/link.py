"""The connection to one guest: its numbered orders, its long poll, and its timeout."""

import asyncio
import random
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import takewhile

from hostler.guest import protocol
from hostler.guest.protocol import Report

LaterReply = Callable[[], Awaitable[bytes]]

HEADROOM = 4  # a guest may take so many times its recent worst before it is overdue
DECAY = 0.9  # of that worst time, with each poll
TICKS = 500  # in the longest hold, on which polls are answered


@dataclass(frozen=True, slots=True)
class Timing:
    """The timeouts of the guest protocol, in seconds."""

    hold: float = 50.0  # the longest that a call is held: under the 60 s of common proxies
    overdue: float = 15.0  # from a reply to the next poll
    dropped: float = 2.5  # from noticing a closed connection to the next poll
    ping: float = 5.0
    slowest: float = 30.0  # those three grow up to this, for a guest that has been slow lately
    loss_grace: float = 90.0  # how long commands wait for a lost guest
    # How long a resumable command waits for its caller: after a closed socket, and after a restart.
    reattach: float = 30.0
    return_after_restart: float = 660.0


class Link:
    """Delivers orders to one guest. An order is repeated until a report acknowledges it.

    `on_silence` is called when the guest's next poll is overdue. A busy or emulated machine takes
    seconds from one poll to the next, so each guest's deadline follows its own recent times.
    """

    def __init__(self, timing: Timing, on_silence: Callable[[], None]) -> None:
        self._timing = timing
        self._on_silence = on_silence
        # Numbers start again with each link, so the guest counts within a series.
        self._series = secrets.token_hex(8)
        self._issued = 0
        self._orders: dict[int, tuple[str, ...]] = {}
        self._held: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._released_at: float | None = None  # when its last poll ended
        self._worst_gap = 0.0
        self._closed = False
        self.obeyed = 0

    def allowance(self, usual: float) -> float:
        """Return how long this guest may take for what a quick one does within `usual` seconds."""
        return max(usual, min(HEADROOM * self._worst_gap, self._timing.slowest))

    def poll_arrived(self) -> None:
        """Note how long the guest took to poll again, and answer any older poll."""
        if self._released_at is not None:
            gap = min(asyncio.get_running_loop().time() - self._released_at, self._timing.slowest)
            self._worst_gap = max(gap, self._worst_gap * DECAY)
        self.release()
        self._released_at = None
        self._expect_call(self._timing.overdue)

    def order(self, *words: str) -> int:
        """Queue an order until the guest acknowledges it, and return its number."""
        self._issued += 1
        self._orders[self._issued] = words
        self.release()
        if self._timer is None:
            self._expect_call(self._timing.overdue)
        return self._issued

    def order_once(self, *words: str) -> None:
        """Queue an order, unless the same one is waiting already."""
        if words not in self._orders.values():
            self.order(*words)

    def withdraw(self, unwanted: Callable[[tuple[str, ...]], bool]) -> None:
        self._orders = {n: words for n, words in self._orders.items() if not unwanted(words)}

    def is_overtaken(self, report: Report) -> bool:
        """Return whether the report is older than one that has been handled."""
        return report.series == self._series and report.obeyed < self.obeyed

    def acknowledge(self, report: Report) -> bool:
        """Drop the orders that the guest has carried out.

        Return False if it has carried out none since the guest or this link was started.
        """
        if report.series != self._series:
            return False
        self.obeyed = min(report.obeyed, self._issued)
        self._orders = {n: words for n, words in self._orders.items() if n > self.obeyed}
        return True

    async def reply(self, only: Callable[[tuple[str, ...]], bool] | None = None) -> bytes:
        """Wait until there is an order or the poll's time is up.

        A newer poll replaces an older one. With `only`, the first order that it refuses and all
        later ones wait for another poll.
        """

        def due() -> list[tuple[int, tuple[str, ...]]]:
            return list(takewhile(lambda order: not only or only(order[1]), self._orders.items()))

        self.release()
        if self._closed:
            return protocol.AGAIN
        if due():
            self._await_next_poll(self._timing.overdue)
        else:
            self._released_at = None
            held = self._held = asyncio.get_running_loop().create_future()
            self._set_timer(self._hold_time(), self.release)
            try:
                await held
            finally:
                if self._held is held:  # the server cancelled the handler
                    self.release(self._timing.dropped)
        return protocol.render_orders(self._series, due())

    def release(self, next_call_within: float | None = None) -> None:
        """Answer the waiting poll, if any, and start the timer for the next."""
        held, self._held = self._held, None
        if held is not None:
            if not held.done():
                held.set_result(None)
            self._await_next_poll(next_call_within or self._timing.overdue)

    def close(self) -> None:
        self._closed = True
        self._orders.clear()
        self.release()
        if self._timer is not None:
            self._timer.cancel()

    def _hold_time(self) -> float:
        """Return how long to hold a poll.

        It varies, so that guests which came back together after a restart drift apart. It ends on
        a common tick, since one wake-up for several polls takes less CPU time than one for each.
        """
        hold, now = self._timing.hold, asyncio.get_running_loop().time()
        time = hold * random.uniform(0.85, 1)
        return time - (now + time) % (hold / TICKS)

    def _await_next_poll(self, within: float) -> None:
        self._released_at = asyncio.get_running_loop().time()
        self._expect_call(within)

    def _expect_call(self, within: float) -> None:
        self._set_timer(self.allowance(within), self._silent)

    def _silent(self) -> None:
        self._timer = None
        self._on_silence()

    def _set_timer(self, delay: float, callback: Callable[[], None]) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(delay, callback)
