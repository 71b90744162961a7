"""`Runtime`: one running installation, with its store, its core and its adapters."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from hostler.baking.baker import Baker
from hostler.baking.records import Records
from hostler.config import Config, Setup, assemble
from hostler.core.actions import Advertise, DeleteMachine, ForgeCall, GuestCommand, ProviderCall
from hostler.core.engine import Core, Step
from hostler.core.events import Event, Reconfigured, ShuttingDown
from hostler.core.model.problem_keys import ProblemKind
from hostler.core.model.records import Lease, Machine, Record
from hostler.core.spec import Spec
from hostler.errors import StateError
from hostler.forges.port import Forge
from hostler.runtime import earlier_state
from hostler.runtime.adapter_supervisor import AdapterSupervisor, reusing
from hostler.runtime.baking import BakingService
from hostler.runtime.caches import CacheHub
from hostler.runtime.catalogs import CatalogReader
from hostler.runtime.clock import Clock
from hostler.runtime.control_loop import ControlLoop
from hostler.runtime.executor import Adapter, Executor
from hostler.runtime.guests import GuestService
from hostler.runtime.instruments import Instruments
from hostler.runtime.leadership import Leadership
from hostler.runtime.locator import Locator
from hostler.runtime.logs.logger import Logger, describe
from hostler.runtime.notes import installation_of
from hostler.runtime.notify.notifier import Notifier
from hostler.runtime.problems import RuntimeProblems
from hostler.store import Batch, Store
from hostler.store.election import Election
from hostler.trials.reports import Trials
from hostler.util.redaction import Redactor

T = TypeVar("T")

GRACE = 5.0  # at shutdown, for calls in flight
FIRST_PRUNE, PRUNE_INTERVAL = 300.0, 3600.0
FIRST_RESERVE, RESERVE_INTERVAL = 1.0, 60.0  # delayed so that start-up goes first
FIXED_AT_START = (
    "listen", "hooks_listen", "guest_listen", "api_listen", "tls_cert", "tls_key",
    "trusted_proxies", "state", "state_key", "data_dir", "peer_url", "name",
)  # fmt: skip


class Runtime:
    """Builds the runtime's parts and connects them.

    Use it as `async with Runtime.open(config) as runtime, runtime.running():`. Between the two
    steps it holds the state's lock and does nothing, which is the time to bind a port. It installs
    no signal handler and does not configure logging.
    """

    def __init__(
        self,
        config: Config,
        store: Store,
        thread: ThreadPoolExecutor,
        records: list[Record],
        stopped_at: float | None,
        skew: float,
    ) -> None:
        server = config.server
        self.store = store
        self.installation = installation_of(store, server)
        self.setup = assemble(config, self.installation)
        self.clock = Clock(stopped_at, lambda: time.time() + skew)
        self.core = Core(
            self.setup.spec, self.installation.prefix, self.clock.now(), records, stopped_at
        )
        self.instruments = Instruments()
        self.logger = Logger(Redactor(config.secrets()))
        self.leadership = Leadership(store.election, self.logger)
        self._server = server
        self._is_new = stopped_at is None
        self._thread = thread
        self._subscribers: list[Callable[[Step], None]] = []
        self._control_loop = ControlLoop(
            self.core,
            self.clock,
            self._commit,
            self._act,
            self.logger,
            self.leadership.was_in_doubt,
        )
        self._guests = GuestService(
            self.core, lambda: self.setup, self.post, self.submit, store.secret, self.logger
        )
        self.hub = self._guests.hub
        self.failures = self._guests.failures
        self.certificate = self._guests.certificate
        self._reloading = asyncio.Lock()
        self._locator = Locator(self.core, lambda: self.setup, self.submit, self._reloading)
        self.trials = Trials(self.certificate.pin)
        self._baking = BakingService(self.core, lambda: self.setup, self._update_spec, self.logger)
        self._catalogs = CatalogReader(lambda: self.setup, self._update_spec, self.logger)
        self.caches = CacheHub(self.core, lambda: self.setup, self.installation.secret, self.logger)
        self._image_records = Records(store.history)
        self.baker = Baker(self._baking, self._image_records, self.installation, self.trials)
        self._executor = Executor(
            self.clock,
            self._control_loop,
            self._guests.boot_script,
            self.logger,
            self.instruments,
            self.leadership,
            self._locator.confirm,
            self.baker,
        )
        self._supervisor = AdapterSupervisor(
            self._control_loop, self._executor, self.logger, self._unreadable
        )
        self.problems = RuntimeProblems(self.baker.problems, self.caches.problems)
        self._notifier = Notifier(
            lambda: self.setup.config, self._standing, self.problems, store.history, self.logger
        )
        self.broken = asyncio.Event()  # set on a bug or when deposed; `running` then raises

    @classmethod
    @asynccontextmanager
    async def open(cls, config: Config, won: Election | None = None) -> AsyncIterator["Runtime"]:
        """Take the state's lock, unless `won` holds it already, and load the records.

        Raises `StateError` or `ConfigError`.
        """
        run = asyncio.get_running_loop().run_in_executor
        thread = ThreadPoolExecutor(1, "hostler-store")
        async with AsyncExitStack() as stack:
            stack.callback(thread.shutdown, wait=False)
            if won:
                store = await run(thread, Store.from_election, won)
            else:
                refusal = earlier_state.why_not_new(config)
                store = await run(
                    thread, Store.open, config.server.state, config.server.key, refusal
                )
            stack.push_async_callback(asyncio.to_thread, store.close)
            skew = await run(thread, store.skew)
            records, stopped_at = await run(thread, store.load)
            runtime = cls(config, store, thread, records, stopped_at, skew)
            del records  # or they would outlive the core's use of them
            stack.callback(runtime._control_loop.close)
            stack.push_async_callback(
                runtime._supervisor.close_unused, runtime.setup.providers.values()
            )
            await runtime._image_records.load()
            await runtime._notifier.load()
            runtime.core.check_sites(await runtime._locator.located(runtime.setup))
            yield runtime

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run the control loop and the adapters. On exit, jobs keep running for the next start."""
        self._warn(self.setup.config)
        self._announce_state()
        writing = asyncio.create_task(self._write_while_leading())
        writing.add_done_callback(lambda task: None if task.cancelled() else self.broken.set())
        duties = (self._prune(), self._keep_reserve(), self.baker.run(), self._catalogs.run())
        chores = [asyncio.create_task(duty) for duty in (*duties, self._notifier.run())]
        self._supervisor.supervise(self.setup)
        try:
            yield
        finally:
            for chore in chores:
                chore.cancel()
            try:
                with suppress(TimeoutError, StateError):
                    await asyncio.wait_for(self._wind_down(), GRACE)
            finally:
                writing.cancel()
                await asyncio.wait([writing])
                # A build deletes its machine. If that takes long, the next start does.
                for chore in (await asyncio.wait(chores, timeout=GRACE))[1]:
                    chore.cancel()
                self.hub.close()
                await asyncio.wait([asyncio.create_task(self._notifier.save())], timeout=GRACE)
                await self.failures.close()
                await self._guests.metadata.close()
                await self._executor.close()
                await self._supervisor.close()
            if not writing.cancelled():
                writing.result()

    @property
    def stalled(self) -> str:
        """Why the state cannot be written at the moment, or ""."""
        return self._control_loop.stalled or self.leadership.doubt

    def post(self, event: Event) -> None:
        """Queue an event for the core without waiting for it."""
        self._control_loop.post(event)

    async def submit(self, event: Event) -> None:
        """Return once the event is committed, or raise what the core refused it with.

        Events take effect in the order of the calls, even if the caller is then cancelled.
        """
        await self._control_loop.submit(event)

    @contextmanager
    def subscribe(self, subscriber: Callable[[Step], None]) -> Iterator[None]:
        """Call `subscriber` with each committed step, before any `submit` of that step returns.

        Only during that call is `core.queries` sure to match the database. The call must not block.
        """
        self._subscribers.append(subscriber)
        try:
            yield
        finally:
            self._subscribers.remove(subscriber)

    def leave_forges_at_stop(self) -> None:
        """Make shutdown also remove what hostler has set up on its forges."""
        self._supervisor.leaving = True

    async def reload(self, config: Config) -> tuple[str, ...]:
        """Switch to a new config, and return its warnings. `ConfigError` keeps the old one."""
        async with self._reloading:
            self.logger.redact.learn(config.secrets())
            setup = reusing(self.setup, assemble(config, self.installation))
            setup = replace(setup, spec=self._completed(setup.spec, setup))

            def switch() -> None:
                self.setup = setup
                self._supervisor.supervise(setup)

            try:
                await self._control_loop.submit(
                    Reconfigured(await self._locator.located(setup)), switch
                )
            finally:
                await self._supervisor.close_unused(setup.providers.values())
        self.baker.wake()
        self._catalogs.wake()
        self.caches.wake()
        return self._warn(config)

    def _completed(self, spec: Spec, setup: Setup) -> Spec:
        """Return the spec with the providers' catalogues, less the place that a build takes."""
        return self._catalogs.added_to(self._baking.with_room(spec, setup.config), setup)

    async def _update_spec(self) -> None:
        """Tell the core of a change in what `_completed` adds, and of nothing else."""
        async with self._reloading:
            setup = self.setup
            self.setup = replace(setup, spec=self._completed(setup.spec, setup))
            # A new server.name that awaits a restart is no reason to refuse this.
            spec = replace(self._completed(self.core.queries.spec, setup), name="")
            await self.submit(Reconfigured(spec))

    async def _write_while_leading(self) -> None:
        tasks = [
            asyncio.create_task(task)
            for task in (self._control_loop.run(), self.leadership.watch())
        ]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    def _warn(self, config: Config) -> tuple[str, ...]:
        fixed = [k for k in FIXED_AT_START if getattr(config.server, k) != getattr(self._server, k)]
        warnings = (*config.warnings, *(f"server.{key} needs a restart" for key in fixed))
        for warning in warnings:
            self.logger.warn("config.warning", warning)
        return warnings

    def _announce_state(self) -> None:
        """Say so if this is a new installation. In the place of another, that is a problem."""
        config, own = self.setup.config, self.installation
        message = f"this is a new installation, {own.prefix}, since the state was empty"
        if self._is_new and (earlier := earlier_state.what_was_here(config, own.id)):
            message += (
                f", but {earlier}. To have its history and machines back, stop hostler, and mend "
                "server.state or use `hostler state restore`; a restart dismisses this"
            )
            self.logger.warn("state.new", message)
            self.problems.report("installation", message)
        elif self._is_new:
            self.logger.info("state.new", message)
        earlier_state.leave_marker(config.server, own.id)

    def _standing(self) -> dict[str, str]:
        """Return the message of each current problem that people should hear of, by id."""
        of_core = self.core.queries.problems.values()
        found = {
            str(p.id): str(p.message) for p in of_core if p.id.kind is not ProblemKind.CREATE_RATE
        }
        found |= {problem.id: problem.message for problem in self.problems.current()}
        if self.stalled:
            found["state"] = f"starting nothing until the state can be written: {self.stalled}"
        return {key: self.logger.redact(text) for key, text in found.items()}

    def _unreadable(self, adapter: Adapter) -> bool:
        """Whether the core reports that this adapter's polls are failing."""
        kind = ProblemKind.READ_JOBS if isinstance(adapter, Forge) else ProblemKind.LIST_MACHINES
        problem = self.core.queries.problems.get(kind(adapter.name))
        return problem is not None and problem.failures > 0

    async def _commit(self, batch: Batch) -> None:
        await self._in_store(partial(self.store.commit, batch))

    async def _in_store(self, work: Callable[[], T]) -> T:
        """Run a store call in the store's own thread, since adapters may fill the shared pool."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    def _act(self, step: Step, reaction: float | None) -> None:
        """Send out a committed step's actions, and notify the subscribers."""
        self.failures.observe(step)
        for action in step.actions:
            if isinstance(action, DeleteMachine):
                self.failures.before_delete(action.machine.id, partial(self._call, action))
            elif isinstance(action, ForgeCall | ProviderCall):
                self._call(action)
            elif isinstance(action, GuestCommand):
                self._guests.command(action)
            elif isinstance(action, Advertise):
                self._advertise(action)
        for record in step.records:  # first, since they say why a machine that goes was lost
            if isinstance(record, Lease):
                self._guests.lease_changed(record)
        for record in step.records:
            if isinstance(record, Machine):
                self._guests.changed(record)
        self.instruments.step(step, reaction)
        self._notifier.observe(step, self.core.queries.jobs)
        for subscriber in tuple(self._subscribers):
            try:
                subscriber(step)
            except Exception as error:
                message = f"a subscriber raised {describe(error)}"
                self.logger.warn_once(("subscriber", type(error)), "bug", message, error)
        if step.decisions:  # after the calls have gone out
            asyncio.get_running_loop().call_soon(self.logger.decided, step.decisions)

    def _call(self, call: ForgeCall | ProviderCall) -> None:
        self._executor.start(call, self.setup)

    def _advertise(self, action: Advertise) -> None:
        try:
            self.setup.forges[action.forge].advertise(action.pool, action.capacity)
        except Exception as error:
            message = f"forges.{action.forge}: advertise raised {describe(error)}"
            topic = action.forge, "advertise", type(error)
            self.logger.warn_once(topic, "adapter.bug", message, error)

    async def _wind_down(self) -> None:
        """Tell the core about the shutdown, and wait for the calls that matter to finish."""
        await self.submit(ShuttingDown())
        while not (
            self.broken.is_set()
            or (self._control_loop.idle and self._executor.only_polling and self.failures.idle)
        ):
            await asyncio.sleep(0.01)

    async def _keep_reserve(self) -> None:
        """Top up the disk space that SQLite keeps in reserve, until cancelled."""
        await asyncio.sleep(FIRST_RESERVE)
        while True:
            with suppress(StateError):  # the disk is full, which is what the reserve is for
                await self._in_store(self.store.keep_reserve)
            await asyncio.sleep(RESERVE_INTERVAL)

    async def _prune(self) -> None:
        """Delete history and failure reports older than `server.history`, until cancelled."""
        await asyncio.sleep(min(FIRST_PRUNE, self.setup.config.server.history))
        while True:
            before = self.clock.now() - self.setup.config.server.history
            try:
                while await self._in_store(partial(self.store.history.prune, before)):
                    pass  # in pieces, so that commits go in between
                await self.failures.prune()
            except Exception as error:
                self.logger.warn_once("prune", "state.prune", f"history was not pruned: {error}")
            else:
                self.logger.resolved("prune")
            await asyncio.sleep(min(PRUNE_INTERVAL, self.setup.config.server.history / 4 + 1))
