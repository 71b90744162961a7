"""Feeds committed steps to the tally, and saves its series in the database.

It also has ended records added to the sums of cost, which keeps a report quick.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import suppress
from typing import Any

from aiohttp import web

from hostler.core.engine import Step
from hostler.errors import StateError
from hostler.runtime.service import Runtime
from hostler.server.dashboard.series import NOTES, Key, Series
from hostler.server.dashboard.tally import Tally

SAMPLE_AFTER = 0.5  # seconds after a change, so that a burst of steps is sampled once
REST = 100  # pause this many times as long as a sample took, which grows with the fleet
SAVE_INTERVAL = 60.0
SUMS_AT_A_TIME = 2000
COUNT_PAUSE = 0.05  # between batches of ended records, so that commits go in between


class Recorder:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._history = runtime.store.history
        self._timer: asyncio.TimerHandle | None = None
        self._delay = SAMPLE_AFTER
        self._unsaved: dict[str, Any] = {}

    async def recording(self, _: web.Application) -> AsyncIterator[None]:
        """Record for as long as the application runs. This is an aiohttp cleanup context."""
        runtime = self._runtime
        series = await asyncio.to_thread(self._load)
        self._tally = Tally(runtime.core.queries, series, runtime.clock.now())
        stopping = asyncio.Event()
        saving = asyncio.create_task(self._save_until(stopping))
        with runtime.subscribe(self._observe):
            yield
        if self._timer:
            self._timer.cancel()
        stopping.set()
        await saving

    def window(self, name: str) -> tuple[float, list[Mapping[Key, float]]]:
        self._tally.advance(self._runtime.clock.now())
        return self._tally.series.window(name)

    def _load(self) -> Series:
        try:
            return Series(self._history.notes(NOTES))
        except (StateError, ValueError, TypeError, KeyError):  # no reason to serve no jobs
            self._runtime.logger.warn("dashboard.lost", "the dashboard's charts start afresh")
            return Series()

    def _observe(self, step: Step) -> None:
        if not (step.records or step.decisions):
            return
        if self._timer is None:
            self._tally.advance(step.now)
            self._timer = asyncio.get_running_loop().call_later(self._delay, self._sample)
        self._tally.observe(step.records, step.now)

    def _sample(self) -> None:
        self._timer, began = None, time.thread_time()
        self._tally.advance(self._runtime.clock.now())
        self._tally.sample()
        self._delay = max(SAMPLE_AFTER, REST * (time.thread_time() - began))

    async def _save_until(self, stopping: asyncio.Event) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), SAVE_INTERVAL)
            last, now = stopping.is_set(), self._runtime.clock.now()
            self._tally.advance(now)
            changed = self._tally.series.unsaved()
            with suppress(StateError):  # the control loop reports that; these are retried
                while some := self._unsaved or _next_few(changed):
                    self._unsaved = some
                    await asyncio.to_thread(self._history.keep_notes, some, now)
                    self._unsaved = {}
                while not stopping.is_set():
                    if await asyncio.to_thread(self._history.count_costs, now) == 0:
                        break
                    await asyncio.sleep(COUNT_PAUSE)
            if last:
                return


def _next_few(notes: Iterator[tuple[str, dict[str, Any]]]) -> dict[str, Any]:
    """Take a small batch of notes. Making them blocks the loop, and storing them blocks commits."""
    some, sums = {}, 0
    for name, note in notes:
        some[name] = note
        if (sums := sums + len(note["sums"])) >= SUMS_AT_A_TIME:
            break
    return some
