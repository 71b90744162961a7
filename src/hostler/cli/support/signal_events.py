"""Turns the server's signals into asyncio events.

The loop's own `add_signal_handler` will not do: closing the loop restores the default handlers, and
a SIGHUP would then kill a process that is about to exit cleanly.
"""

import asyncio
import atexit
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hostler.util import signals


@contextmanager
def signals_to(
    hangup: asyncio.Event, stop: asyncio.Event, timeout: float, give_up: Callable[[], None]
) -> Iterator[None]:
    """Set the events on signals. Call `give_up` if a stop takes over `timeout` seconds."""
    loop = asyncio.get_running_loop()

    def caught(number: int, _: object) -> None:
        if number in signals.STOPS and not signal.getitimer(signal.ITIMER_REAL)[0]:
            signal.signal(signal.SIGALRM, lambda *_: give_up())
            signal.setitimer(signal.ITIMER_REAL, timeout)
        if not loop.is_closed():
            loop.call_soon_threadsafe((stop if number in signals.STOPS else hangup).set)

    # A handler runs only once the main thread wakes, and the signal may reach another thread.
    woken, waker = socket.socketpair()
    with woken, waker:
        waker.setblocking(False)
        loop.add_reader(woken, woken.recv, 4096)
        signal.set_wakeup_fd(waker.fileno(), warn_on_full_buffer=False)
        for number in (signal.SIGHUP, *signals.STOPS):
            signal.signal(number, caught)
            atexit.register(signal.signal, number, signal.SIG_IGN)  # Python's exit drops handlers
        if signals.take_hangup():
            hangup.set()
        try:
            yield
        finally:
            signal.set_wakeup_fd(-1)
            loop.remove_reader(woken)
