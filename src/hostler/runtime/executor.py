"""Carries out committed actions. It decides nothing, and answers each call exactly once."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace

from hostler.baking.baker import Baker
from hostler.config import Setup
from hostler.core import actions as do
from hostler.core.events import DemandRead, Event, Failed, JobsRead, MachineCreated
from hostler.core.reports import Fault, FaultKind
from hostler.errors import Misconfigured, StateError
from hostler.forges.port import AnyForge, Forge
from hostler.providers.port import AnyProvider, Created, MachineRequest
from hostler.runtime.adapter_calls import CALLS, Call, Lane, ask_forge, ask_provider, fault_of
from hostler.runtime.clock import Clock
from hostler.runtime.control_loop import ControlLoop
from hostler.runtime.instruments import Instruments
from hostler.runtime.leadership import Leadership
from hostler.runtime.logs.logger import Logger, describe
from hostler.util.redaction import Redactor

Adapter = AnyForge | AnyProvider
MAX_MESSAGE = 1000
JOBS_PER_CHUNK = 500


def title(adapter: Adapter) -> str:
    """Return the adapter's config path, since a forge and a provider may share a name."""
    return f"{'forges' if isinstance(adapter, Forge) else 'providers'}.{adapter.name}"


class Executor:
    """Runs each adapter call as a task, within the adapter's concurrency limit and timeout.

    A call that fails is answered with a `Failed` event. Only the core decides whether to retry.
    """

    def __init__(
        self,
        clock: Clock,
        control_loop: ControlLoop,
        boot_script: Callable[[do.CreateMachine, Setup], str],
        logger: Logger,
        instruments: Instruments,
        leadership: Leadership,
        confirm_site: Callable[[AnyProvider], Awaitable[None]],
        baker: Baker,
    ) -> None:
        self._baker = baker
        self._confirm_site = confirm_site
        self._leadership = leadership
        self._clock = clock
        self._post, self._submit = control_loop.post, control_loop.submit
        self._boot_script = boot_script
        self._logger = logger
        self._instruments = instruments
        self._lanes: dict[tuple[str, Lane, int], asyncio.Semaphore] = {}
        self._in_flight: dict[asyncio.Task[None], tuple[Adapter, Lane]] = {}

    @property
    def only_polling(self) -> bool:
        """Whether every call in flight is a poll, so that stopping now would lose nothing."""
        return all(lane is Lane.POLL for _, lane in self._in_flight.values())

    def start(self, call: Call, setup: Setup) -> None:
        """Start a call in the background. Its answer is posted as an event."""
        adapter: Adapter | None
        if isinstance(call, do.ForgeCall):
            name, adapter = call.forge, setup.forges.get(call.forge)
        else:
            name, adapter = call.provider, setup.providers.get(call.provider)
        if adapter is None:
            self._post(Failed(call, Fault(FaultKind.MISCONFIGURED, f"{name} has left the config")))
            return
        task = asyncio.create_task(self._answer(call, adapter, setup))
        self._in_flight[task] = adapter, CALLS[type(call)][1]
        task.add_done_callback(self._in_flight.pop)

    async def finished_with(self, adapter: Adapter) -> None:
        """Wait for this adapter's calls that are in flight."""
        if tasks := [task for task, (used, _) in self._in_flight.items() if used is adapter]:
            await asyncio.wait(tasks)

    async def close(self) -> None:
        for task in self._in_flight:
            task.cancel()
        if self._in_flight:
            await asyncio.wait(list(self._in_flight), timeout=2)

    async def _answer(self, call: Call, adapter: Adapter, setup: Setup) -> None:
        method, lane = CALLS[type(call)]
        traits, name = adapter.traits, title(adapter)
        key = name, lane, traits.concurrency
        if key not in self._lanes:
            self._lanes[key] = asyncio.Semaphore(traits.concurrency)
        async with self._lanes[key]:
            await self._leadership.confirmed()
            began, outcome = self._clock.now(), "ok"
            try:
                async with asyncio.timeout(traits.timeout) as limit:
                    answer = await self._ask(call, setup, began)
            except (Exception, asyncio.CancelledError) as error:
                if stopping():
                    raise
                if limit.expired():
                    fault = _unknown_outcome(
                        lane, f"{name}: {method} got no answer in {traits.timeout:g}s"
                    )
                else:
                    fault = fault_of(error) or self._bug(call, name, error)
                answer, outcome = Failed(call, self._redacted(fault, call)), fault.kind.value
        if isinstance(answer, DemandRead):
            pieces, answer = _in_chunks(answer)
            with suppress(StateError):  # hostler has stopped
                while pieces:  # one to a step, so that other events come in between
                    await self._submit(pieces.popleft())
        self._post(answer)
        self._instruments.calls.labels(name, method, outcome).inc()
        self._instruments.call_time.labels(name, method).observe(self._clock.now() - began)

    async def _ask(self, call: Call, setup: Setup, began: float) -> Event:
        if isinstance(call, do.ForgeCall):
            if isinstance(call, do.FailJob | do.DeregisterRunner):  # either may end a job's log
                cause = setup.with_job_link(call.runner.cause, call.forge, call.runner.name)
                call = replace(call, runner=replace(call.runner, cause=cause))
            return await ask_forge(setup.forges[call.forge], call, began)
        provider = setup.providers[call.provider]
        await self._confirm_site(provider)
        if not isinstance(call, do.CreateMachine):
            return await ask_provider(provider, call, began)
        machine = call.machine
        try:
            script = self._boot_script(call, setup)
        except Exception as error:  # nothing was sent, so the outcome is not in doubt
            cause = str(error) if fault_of(error) else describe(error)
            raise Misconfigured(f"no boot script for pool {machine.pool}: {cause}") from error
        image = (
            self._baker.image_for(machine.pool, call.provider) if _suits_baked(call, setup) else ""
        )
        downloads = "" if image else setup.downloads(machine.pool)
        request = MachineRequest(machine.id, machine.pool, script, call.steady, downloads, image)
        if machine.shape:
            request = replace(request, sizes=call.sizes, shape_image=call.shape_image)
        provider.validate(request)
        if isinstance(call, do.RebuildMachine):
            await provider.rebuild(machine.ref, request)
            return MachineCreated(machine.id, machine.ref)
        try:
            made = await provider.create(request)
        except Misconfigured:
            if image:  # someone may have deleted it
                self._baker.wake()
            raise
        self._instruments.created.labels(machine.pool, call.provider).inc()
        if isinstance(made, Created):
            return MachineCreated(machine.id, made.ref, made.size)
        return MachineCreated(machine.id, made)

    def _bug(self, call: Call, name: str, error: BaseException) -> Fault:
        """Log an error that no adapter should raise, and return it as a fault."""
        method, lane = CALLS[type(call)]
        fault = _unknown_outcome(lane, f"{name}: {method} raised {describe(error)}")
        message = self._redacted(fault, call).message
        self._logger.warn_once((name, method, type(error)), "adapter.bug", message, error)
        return fault

    def _redacted(self, fault: Fault, call: Call) -> Fault:
        """Redact and shorten a fault's message, which the core will store and show."""
        runner = getattr(call, "runner", None)
        own = Redactor(runner.credentials.values() if runner else ())
        return replace(fault, message=own(self._logger.redact(fault.message))[:MAX_MESSAGE])


def _suits_baked(call: do.CreateMachine, setup: Setup) -> bool:
    """Whether a machine has its pool's own image and architecture, as a baked image does."""
    catalog = setup.spec.providers[call.provider].catalogs.get(call.machine.pool)
    own = catalog.default.arch if catalog else ""
    return not call.shape_image and all(size.arch == own for size in call.sizes)


def _in_chunks(read: DemandRead) -> tuple[deque[JobsRead], DemandRead]:
    """Split a large poll result into several events, so that no single step takes long."""
    jobs = read.demand.jobs
    starts = range(JOBS_PER_CHUNK, len(jobs), JOBS_PER_CHUNK)
    ahead = deque(JobsRead(read.forge, read.began, jobs[n - JOBS_PER_CHUNK : n]) for n in starts)
    rest = jobs[len(ahead) * JOBS_PER_CHUNK :]
    return ahead, replace(read, demand=replace(read.demand, jobs=rest))


def stopping() -> bool:
    """Whether this task was really cancelled, rather than an adapter leaking a cancellation."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def _unknown_outcome(lane: Lane, message: str) -> Fault:
    """Return the fault for a call with no clear result. A write may have taken effect."""
    return Fault(FaultKind.OUTCOME_UNKNOWN if lane.writes else FaultKind.UNAVAILABLE, message)
