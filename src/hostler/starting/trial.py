"""Boot one real machine, learn whether it reaches hostler and the forges, and delete it."""

import asyncio
import re
import secrets
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from hostler.adapters import Installation
from hostler.config import Config
from hostler.config.assembly import make_provider
from hostler.core.reports import MachineRef, Power
from hostler.errors import AdapterError, HostlerError, OutcomeUnknown, Throttled
from hostler.guest import boot, scripts
from hostler.guest.launch import Launch
from hostler.http_client import excerpt
from hostler.providers.port import AnyProvider, MachineRequest
from hostler.server.trials import CALL_PATH
from hostler.starting.home import Home

Say = Callable[[str], None]

DELETE_TIMEOUT = 300.0
_ENDED = (Power.STOPPED, Power.BROKEN, Power.NO_CAPACITY)
_REPORT = re.compile(r"r((?:-\d{1,3})*)(?:\.(\d{1,3}))?")
# By curl's exit code.
_CAUSES = {
    "5": "the proxy's name does not resolve",
    "6": "its name does not resolve",
    "7": "no connection can be made",
    "22": "something else answers there",
    "28": "there is no answer, as when a firewall drops the call",
    "35": "the TLS handshake fails",
    "60": "its certificate is not trusted, for which the pool has `ca_bundle`",
    "127": "the image has neither curl nor wget",
}


@dataclass(slots=True)
class Outcome:
    failure: str = ""  # why the machine told us nothing
    no_way_home: str = ""  # the cause, if it had a url to call and could not
    unreachable: dict[str, str] = field(default_factory=dict)  # the cause, by forge
    arrived_at: str = ""  # the address of ours that it called
    left_behind: str = ""  # the id of a machine that would not go


async def try_machine(config: Config, pool: str, provider: str, home: Home, say: Say) -> Outcome:
    """The machine has a name of its own, so that a running hostler takes no notice of it."""
    with TemporaryDirectory(prefix="hostler-check-") as scratch:
        us = Installation(f"{config.server.name[:24]}-check", secrets.token_hex(3), Path(scratch))
        trial = _Trial(config, pool, make_provider(config, provider, us), home, say)
        try:
            await trial.run()
        finally:
            await trial.clean_up()
        return trial.outcome


class _Trial:
    def __init__(
        self, config: Config, pool: str, provider: AnyProvider, home: Home, say: Say
    ) -> None:
        self._config = config
        self._pool = config.pools[pool]
        self._provider = provider
        self._home = home
        self._say = say
        self._machine = MachineRef(f"{provider.installation.prefix}-{secrets.token_hex(5)}", pool)
        self._may_exist = False
        self._pace = 5.0 if provider.traits.halt_command else 0.2  # a cloud limits our calls
        self.outcome = Outcome()

    async def run(self) -> None:
        url = self._config.home_url(self._provider.name)
        patience = self._pool.boot_timeout
        try:
            trial_id = (await self._home.open()).id if url else ""
            await self._create(self._boot_script(f"{url}{CALL_PATH}/{trial_id}" if url else ""))
            async with asyncio.timeout(patience):
                await self._await_report(trial_id)
        except HostlerError as error:
            self.outcome.failure = str(error)
        except TimeoutError:
            await self._read_console(f"it gave no sign of life in {patience:g}s (boot_timeout)")

    def _boot_script(self, home: str) -> str:
        forges = (self._config.forges[name] for name in self._pool.forges)
        script = (
            scripts.assign(home=home)
            + f"set -- {shlex.join(forge.runner_url or forge.url for forge in forges)}\n"
            + scripts.compact((files(__package__) / "trial.sh").read_text(encoding="utf-8"))
        )
        traits = self._provider.traits
        outfit = self._pool.outfit(traits)
        return boot.one_job(Launch(script, "true"), traits.halt_command, None, outfit)

    async def _create(self, script: str) -> None:
        request, said = MachineRequest(self._machine.id, self._machine.pool, script), ""
        give_up_at = asyncio.get_running_loop().time() + self._pool.boot_timeout
        while True:
            self._may_exist = True
            try:
                async with asyncio.timeout(self._provider.traits.timeout):
                    ref = await self._provider.create(request)
            except (TimeoutError, OutcomeUnknown):
                return  # it may land all the same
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
            if trial_id and (trial := await self._home.read(trial_id)).report is not None:
                self.outcome.arrived_at = trial.address
                return self._take(trial.report)
            if seen and seen.power in _ENDED:
                how = seen.detail or seen.power.replace("_", " ")
                return await self._read_console(f"it ended without a word ({how})")
            await asyncio.sleep(self._pace)

    async def _read_console(self, otherwise: str) -> None:
        console = ""
        with suppress(AdapterError, TimeoutError):
            async with asyncio.timeout(self._provider.traits.timeout):
                console = await self._provider.console(self._machine)
        if reports := re.findall(r"hostler-trial (r[-.\d]*)", console):
            self._take(reports[-1])
        else:
            last = excerpt(console.strip()[-300:], 300)
            self.outcome.failure = otherwise + (f"; its console ends: {last}" if last else "")

    def _take(self, report: str) -> None:
        def cause(code: str) -> str:
            return _CAUSES.get(code, f"curl fails with code {code}")

        match = _REPORT.fullmatch(report)
        if not match or match[1].count("-") != len(self._pool.forges):
            self.outcome.failure = "its report makes no sense"
            return
        codes = zip(self._pool.forges, match[1].split("-")[1:], strict=True)
        self.outcome.unreachable = {forge: cause(code) for forge, code in codes if code != "0"}
        if match[2] and not self.outcome.arrived_at:
            # A call that went well and did not reach us reached someone else.
            self.outcome.no_way_home = cause("22" if match[2] == "0" else match[2])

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
