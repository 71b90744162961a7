"""Turns off a machine's cloud metadata service after boot, so jobs cannot read its boot data.

The core is told that a guest has connected only once that is done, so no job starts earlier. An
agentless machine gives no sign of booting, so its service is turned off once its runner is online.
"""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from hostler.config import Setup
from hostler.core.engine import Core
from hostler.core.events import Event, GuestFailed, GuestLost, GuestSeen
from hostler.core.model.records import Machine, MachineState
from hostler.errors import AdapterError, Misconfigured
from hostler.runtime.logs.logger import Logger
from hostler.util.retries import delays

PAUSES = tuple(delays(1, 60, times=7))  # between tries
_STARTING = (MachineState.CREATING, MachineState.BOOTING, MachineState.RESUMING)


class MetadataGate:
    """Sits between the guest hub and the control loop, and delays a guest's first event."""

    def __init__(
        self,
        core: Core,
        setup: Callable[[], Setup],
        post: Callable[[Event], None],
        logger: Logger,
    ) -> None:
        self._core = core
        self._setup = setup
        self._post = post
        self._logger = logger
        self._tasks: dict[str, asyncio.Task[None]] = {}  # by machine, until it leaves

    def post(self, event: Event) -> None:
        """Pass on a guest's event. Hold back `GuestSeen` until the metadata service is off."""
        if isinstance(event, GuestLost):
            self._cancel(event.machine)  # its next call is a `GuestSeen` again
        elif isinstance(event, GuestSeen):
            machine = self._core.queries.machines.get(event.machine)
            if machine and machine.state in _STARTING and self._can_close(machine):
                self._start(machine, self._admit(machine, event))
                return
        self._post(event)

    def changed(self, machine: Machine) -> None:
        """Turn off an agentless machine's service once it is ready, and forget deleted machines."""
        if machine.state in (MachineState.DELETING, MachineState.GONE):
            self._cancel(machine.id)
            return
        online = machine.ready_at is not None and not machine.calls_home
        if online and machine.id not in self._tasks and self._can_close(machine):
            self._start(machine, self._close_under_its_runner(machine))

    async def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def _can_close(self, machine: Machine) -> bool:
        provider = self._setup().providers.get(machine.provider)
        return provider is not None and provider.traits.closes_metadata

    def _start(self, machine: Machine, work: Coroutine[Any, Any, None]) -> None:
        self._cancel(machine.id)
        self._tasks[machine.id] = asyncio.create_task(work)

    def _cancel(self, machine_id: str) -> None:
        if task := self._tasks.pop(machine_id, None):
            task.cancel()

    async def _admit(self, machine: Machine, seen: GuestSeen) -> None:
        failure = await self._turn_off(machine)
        self._post(GuestFailed(machine.id, failure) if failure else seen)

    async def _close_under_its_runner(self, machine: Machine) -> None:
        topic = machine.provider, "close_metadata"
        if failure := await self._turn_off(machine):
            self._logger.warn_once(topic, "metadata.open", f"pool {machine.pool}: {failure}")
        else:
            self._logger.resolved(topic)

    async def _turn_off(self, machine: Machine) -> str:
        """Turn the service off, with retries. Return why that failed, or ""."""
        cause = "the provider gave no answer"
        for pause in (0, *PAUSES):
            await asyncio.sleep(pause)
            provider = self._setup().providers[machine.provider]
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(provider.traits.timeout):
                        await provider.close_metadata(machine.as_ref())
                        return ""
            except AdapterError as error:
                cause = self._logger.redact(str(error))
                if isinstance(error, Misconfigured):
                    break
        return f"its metadata service could not be turned off: {cause}"
