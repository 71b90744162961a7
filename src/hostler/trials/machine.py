"""Boots one real machine, learns whether it could run a job, and deletes it."""

import asyncio
import os
import secrets
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol, Self

from hostler.adapters import Installation
from hostler.config import Config, Setup, assemble
from hostler.config.assembly import make_provider
from hostler.core.reports import MachineRef, Power
from hostler.errors import (
    AdapterError,
    HostlerError,
    Misconfigured,
    OutcomeUnknown,
    Throttled,
    Unavailable,
)
from hostler.guest import boot
from hostler.guest.baking import STATE_IN_MEMORY
from hostler.providers.port import AnyProvider, MachineRequest, ref_of
from hostler.trials.reports import CALL_PATH, Callback
from hostler.trials.script import MIN_BUILD_TIMEOUT, Outcome, boot_script, read_report
from hostler.util.http_client import excerpt


def checking_name(name: str) -> str:
    """Return the installation's name under which trial machines are made."""
    return f"{name[:24]}-check"


class Say(Protocol):
    """Tells the user how a trial is going."""

    def __call__(self, message: str, *, warning: bool = False) -> None: ...


DELETE_TIMEOUT = HALT_TIMEOUT = 300.0
_ENDED = (Power.STOPPED, Power.BROKEN, Power.NO_CAPACITY)


async def try_machine(
    config: Config, pool: str, provider: str, callback: Callback, say: Say
) -> Outcome:
    """Run one trial. Its machine has another name prefix, so a running hostler ignores it."""
    async with AsyncExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="hostler-check-")))
        us = Installation(checking_name(config.server.name), secrets.token_hex(3), scratch)
        setup = assemble(config, us)
        for forge in setup.forges.values():
            stack.push_async_callback(forge.close)
        if setup.providers[provider].traits.halt_command and _is_ours(config.server.data_dir):
            us = replace(us, data_dir=config.server.data_dir)  # where its disk images may be
        # With no forges, so that it starts no cache server, which would outlast the trial.
        adapter = make_provider(config, provider, us)
        stack.push_async_callback(adapter.close)
        async with TrialMachine(setup, pool, adapter, callback, say) as machine:
            return await machine.run()


def _fits(provider: AnyProvider, request: MachineRequest) -> bool:
    """Whether the script fits in boot data. It may not, as a job's machine fetches most of it."""
    try:
        provider.validate(request)
    except Misconfigured:
        return False
    return True


def _is_ours(directory: Path) -> bool:
    return os.access(directory, os.W_OK) and directory.stat().st_uid == os.getuid()


class TrialMachine:
    """One machine of a pool, made by `provider`. Leaving the `async with` deletes it.

    `image` and `for_image` are as in `MachineRequest`.
    """

    def __init__(
        self,
        setup: Setup,
        pool: str,
        provider: AnyProvider,
        callback: Callback,
        say: Say,
        *,
        image: str = "",
        for_image: bool = False,
    ) -> None:
        self._setup = setup
        self._provider = provider
        self._callback = callback
        self._say = say
        self._image = image
        self._for_image = for_image
        self._timeout = max(setup.config.pools[pool].boot_timeout, for_image * MIN_BUILD_TIMEOUT)
        self._forges = setup.config.pools[pool].forges
        self._may_exist = False
        self._pace = 5.0 if provider.traits.reads_lag and provider.traits.halt_command else 0.2
        self.ref = MachineRef(f"{provider.installation.prefix}-{secrets.token_hex(5)}", pool)
        self.outcome = Outcome()

    async def __aenter__(self) -> Self:
        return self

    async def run(self) -> Outcome:
        """Create the machine, and wait for its report."""
        url = self._setup.callback_urls[self._provider.name]
        trial_id = secrets.token_hex(16) if url else ""
        try:
            await self._create(
                await self._request(trial_id, url and f"{url}{CALL_PATH}/{trial_id}")
            )
            async with asyncio.timeout(self._timeout):
                await self._await_report(trial_id)
        except HostlerError as error:
            self.outcome.failure = str(error)
        except TimeoutError:
            await self._read_console(
                f"it gave no sign of life in {self._timeout:g}s (boot_timeout)"
            )
        return self.outcome

    async def halted(self) -> None:
        """Wait until the machine has halted, as it does after its report."""
        with suppress(TimeoutError):
            async with asyncio.timeout(HALT_TIMEOUT):
                while True:
                    with suppress(AdapterError):
                        seen = await self._provider.get(self.ref)
                        if seen and seen.power is Power.STOPPED:
                            self.ref = replace(self.ref, ref=seen.ref)
                            return
                    await asyncio.sleep(self._pace)
        raise Unavailable(f"machine {self.ref.id} did not halt in {HALT_TIMEOUT:g}s")

    async def _request(self, trial_id: str, callback: str | None) -> MachineRequest:
        setup, provider, pool = self._setup, self._provider, self.ref.pool
        pin = self._callback.pin
        script = await boot_script(
            setup, pool, provider.name, self.ref.id, callback or "", pin, self._for_image
        )
        request = MachineRequest(
            self.ref.id,
            pool,
            script,
            steady=self._for_image,
            downloads="" if self._image or self._for_image else setup.downloads(pool),
            image=self._image,
            for_image=self._for_image,
        )
        if not callback:
            return request
        halt = provider.traits.halt_command
        becomes_image = self._for_image and bool(halt)  # cloud-init writes boot data to the disk
        if not becomes_image and _fits(provider, request):
            await self._callback.open(trial_id, "")
            return request
        await self._callback.open(trial_id, script)
        stub = boot.fetching(callback, pin, halt, setup.machine_profile(pool, provider.name))
        return replace(request, boot_script=STATE_IN_MEMORY * becomes_image + stub)

    async def _create(self, request: MachineRequest) -> None:
        said = ""
        give_up_at = asyncio.get_running_loop().time() + self._timeout
        while True:
            self._may_exist = True
            try:
                async with asyncio.timeout(self._provider.traits.timeout):
                    ref = ref_of(await self._provider.create(request))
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
                self.ref = replace(self.ref, ref=ref)
                return

    async def _await_report(self, trial_id: str) -> None:
        while True:
            seen = None
            with suppress(AdapterError):
                seen = await self._provider.get(self.ref)
            # In this order, since it calls before it stops.
            if trial_id and (trial := await self._callback.read(trial_id)).report is not None:
                self.outcome.arrived_at = trial.address
                if not read_report(trial.report, self._forges, self.outcome):
                    self.outcome.failure = "its report makes no sense"
                return None
            if seen and seen.power in _ENDED:
                how = seen.detail or seen.power.replace("_", " ")
                if not trial_id and seen.power is Power.STOPPED:  # the console has its report
                    await self._await_console()
                return await self._read_console(f"it ended without a word ({how})")
            await asyncio.sleep(self._pace)

    async def _await_console(self) -> None:
        if not (lag := self._provider.traits.console_lag):
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(lag):
                while True:
                    with suppress(AdapterError):
                        console = await self._provider.console(self.ref)
                        if read_report(console, self._forges, Outcome()):
                            return
                    await asyncio.sleep(self._pace)

    async def _read_console(self, otherwise: str) -> None:
        console = ""
        with suppress(AdapterError, TimeoutError):
            async with asyncio.timeout(self._provider.traits.timeout):
                console = await self._provider.console(self.ref)
        if not read_report(console, self._forges, self.outcome):
            last = excerpt(console.strip()[-300:], 300)
            self.outcome.failure = otherwise + (f"; its console ends: {last}" if last else "")

    async def __aexit__(self, *_: object) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(DELETE_TIMEOUT):
                while self._may_exist:
                    with suppress(AdapterError):
                        self._may_exist = not await self._provider.delete(self.ref)
                    await asyncio.sleep(self._pace if self._may_exist else 0)
        if self._may_exist:
            self.outcome.left_behind = self.ref.id
            self._say(f"could not delete {self.ref.id}; do so by hand")
