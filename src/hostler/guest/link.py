"""The connection to one guest: its numbered orders, its long poll, and its timeout."""

import asyncio
import random
import secrets
from collections.abc import Callable
from dataclasses import dataclass

from hostler.guest import protocol
from hostler.guest.protocol import Report


@dataclass(frozen=True, slots=True)
class Timing:
    """The timeouts of the guest protocol, in seconds."""

    hold: float = 50.0  # the longest that a call is held: under the 60 s of common proxies
    overdue: float = 15.0  # from a reply to the next poll
    dropped: float = 2.5  # from noticing a closed connection to the next poll
    ping: float = 5.0
    loss_grace: float = 30.0  # how long a running command outlives its guest's silence
    # How long a resumable command waits for its caller: after a closed socket, and after a restart.
    reattach: float = 30.0
    return_after_restart: float = 660.0


class Link:
    """Delivers orders to one guest. An order is repeated until a report acknowledges it.

    `on_silence` is called when the guest's next poll is overdue.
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
        self.obeyed = 0

    def order(self, *words: str) -> int:
        """Queue an order until the guest acknowledges it, and return its number."""
        self._issued += 1
        self._orders[self._issued] = words
        self.release()
        if self._timer is None:
            self.expect_call(self._timing.overdue)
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

    async def reply(self) -> bytes:
        """Wait until there is an order or the poll's time is up.

        A newer poll replaces an older one.
        """
        self.release()
        if self._orders:
            self.expect_call(self._timing.overdue)
        else:
            held = self._held = asyncio.get_running_loop().create_future()
            # Guests that came back together after a restart drift apart.
            self._set_timer(self._timing.hold * random.uniform(0.8, 1), self.release)
            try:
                await held
            finally:
                if self._held is held:  # the server cancelled the handler
                    self.release(self._timing.dropped)
        return protocol.render_orders(self._series, self._orders.items())

    def release(self, next_call_within: float | None = None) -> None:
        """Answer the waiting poll, if any, and start the timer for the next."""
        held, self._held = self._held, None
        if held is not None:
            if not held.done():
                held.set_result(None)
            self.expect_call(next_call_within or self._timing.overdue)

    def expect_call(self, within: float) -> None:
        self._set_timer(within, self._silent)

    def close(self) -> None:
        self._orders.clear()
        self.release()
        if self._timer is not None:
            self._timer.cancel()

    def _silent(self) -> None:
        self._timer = None
        self._on_silence()

    def _set_timer(self, delay: float, callback: Callable[[], None]) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(delay, callback)
