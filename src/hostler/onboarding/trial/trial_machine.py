"""Boots one real machine, learns whether it could run a job, and deletes it."""

import asyncio
import secrets
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

from hostler.adapters import Installation
from hostler.config import Config, Setup, assemble
from hostler.config.assembly import make_provider
from hostler.core.reports import MachineRef, Power
from hostler.errors import AdapterError, HostlerError, Misconfigured, OutcomeUnknown, Throttled
from hostler.guest import boot
from hostler.onboarding.trial.callback import Callback
from hostler.onboarding.trial.trial_script import Outcome, boot_script, read_report
from hostler.providers.port import MachineRequest
from hostler.server.api.trials import CALL_PATH
from hostler.util.http_client import excerpt


class Say(Protocol):
    """Tells the user how a trial is going."""

    def __call__(self, message: str, *, warning: bool = False) -> None: ...


DELETE_TIMEOUT = 300.0
_ENDED = (Power.STOPPED, Power.BROKEN, Power.NO_CAPACITY)


async def try_machine(
    config: Config, pool: str, provider: str, callback: Callback, say: Say
) -> Outcome:
    """Run one trial. Its machine has another name prefix, so a running hostler ignores it."""
    with TemporaryDirectory(prefix="hostler-check-") as scratch:
        us = Installation(f"{config.server.name[:24]}-check", secrets.token_hex(3), Path(scratch))
        setup = assemble(config, us)
        # With no forges, so that it starts no cache server, which would outlast the trial.
        setup.providers[provider] = make_provider(config, provider, us)
        trial = _Trial(setup, pool, provider, callback, say)
        try:
            await trial.run()
        finally:
            await trial.clean_up()
        return trial.outcome


class _Trial:
    def __init__(self, setup: Setup, pool: str, name: str, callback: Callback, say: Say) -> None:
        self._setup = setup
        self._pool = setup.config.pools[pool]
        self._provider = provider = setup.providers[name]
        self._callback = callback
        self._say = say
        self._machine = MachineRef(f"{provider.installation.prefix}-{secrets.token_hex(5)}", pool)
        self._may_exist = False
        self._pace = 5.0 if provider.traits.halt_command else 0.2  # a cloud limits our calls
        self.outcome = Outcome()

    async def run(self) -> None:
        url, timeout = self._setup.callback_urls[self._provider.name], self._pool.boot_timeout
        trial_id = secrets.token_hex(16) if url else ""
        try:
            await self._create(
                await self._request(trial_id, url and f"{url}{CALL_PATH}/{trial_id}")
            )
            async with asyncio.timeout(timeout):
                await self._await_report(trial_id)
        except HostlerError as error:
            self.outcome.failure = str(error)
        except TimeoutError:
            await self._read_console(f"it gave no sign of life in {timeout:g}s (boot_timeout)")

    async def _request(self, trial_id: str, callback: str | None) -> MachineRequest:
        setup, provider, pool = self._setup, self._provider, self._machine.pool
        pin = self._callback.pin
        script = await boot_script(
            setup, pool, provider.name, self._machine.id, callback or "", pin
        )
        request = MachineRequest(self._machine.id, pool, script, downloads=setup.downloads(pool))
        if not callback:
            return request
        try:
            provider.validate(request)
        except Misconfigured:  # too much for its boot data; a job's machine fetches most of it too
            await self._callback.open(trial_id, script)
            profile = setup.machine_profile(pool, provider.name)
            stub = boot.fetching(callback, pin, provider.traits.halt_command, profile)
            return replace(request, boot_script=stub)
        await self._callback.open(trial_id, "")
        return request

    async def _create(self, request: MachineRequest) -> None:
        said = ""
        give_up_at = asyncio.get_running_loop().time() + self._pool.boot_timeout
        while True:
            self._may_exist = True
            try:
                async with asyncio.timeout(self._provider.traits.timeout):
                    ref = await self._provider.create(request)
            except (TimeoutError, OutcomeUnknown):
                return  # the machine may have been created all the same
            except AdapterError as error:
                self._may_exist = False
                late = asyncio.get_running_loop().time() > give_up_at
                if late or not isinstance(error, Throttled):
                    raise
                if said != (said := str(error)):
                    self._say(said)
                await asyncio.sleep(max(error.retry_after, 1.0))
            else:
                self._machine = replace(self._machine, ref=ref)
                return

    async def _await_report(self, trial_id: str) -> None:
        while True:
            seen = None
            with suppress(AdapterError):
                seen = await self._provider.get(self._machine)
            # In this order, since it calls before it stops.
            if trial_id and (trial := await self._callback.read(trial_id)).report is not None:
                self.outcome.arrived_at = trial.address
                if not read_report(trial.report, self._pool.forges, self.outcome):
                    self.outcome.failure = "its report makes no sense"
                return None
            if seen and seen.power in _ENDED:
                how = seen.detail or seen.power.replace("_", " ")
                return await self._read_console(f"it ended without a word ({how})")
            await asyncio.sleep(self._pace)

    async def _read_console(self, otherwise: str) -> None:
        console = ""
        with suppress(AdapterError, TimeoutError):
            async with asyncio.timeout(self._provider.traits.timeout):
                console = await self._provider.console(self._machine)
        if not read_report(console, self._pool.forges, self.outcome):
            last = excerpt(console.strip()[-300:], 300)
            self.outcome.failure = otherwise + (f"; its console ends: {last}" if last else "")

    async def clean_up(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(DELETE_TIMEOUT):
                while self._may_exist:
                    with suppress(AdapterError):
                        self._may_exist = not await self._provider.delete(self._machine)
                    await asyncio.sleep(self._pace if self._may_exist else 0)
        if self._may_exist:
            self.outcome.left_behind = self._machine.id
            self._say(f"could not delete {self._machine.id}; do so by hand")
        await self._provider.close()
        for forge in self._setup.forges.values():
            await forge.close()
