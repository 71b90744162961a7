"""`hostler check --live`: tries the adapters, then machines, whether or not hostler is running."""

import asyncio
from contextlib import AsyncExitStack

from hostler.cli.support.api_client import Api
from hostler.cli.support.start_flags import say
from hostler.config import Config
from hostler.config.problems import dotted
from hostler.errors import HostlerError
from hostler.onboarding.trial.adapter_check import Finding, check_live
from hostler.onboarding.trial.callback import own_callback
from hostler.onboarding.trial.machine_check import check_machines
from hostler.server import certificate
from hostler.server.api.trials import API_PATH
from hostler.server.http.listeners import PortInUse
from hostler.trials.reports import Callback, Trial


class _RunningCallback:
    """Receives trial machines' calls through the running hostler, which holds the port."""

    def __init__(self, config: Config, pin: str) -> None:
        self._api = Api(config)
        self.pin = pin

    async def open(self, trial_id: str, script: str) -> Trial:
        opening = {"id": trial_id, "script": script}
        return Trial(**await asyncio.to_thread(self._api.ask, "POST", API_PATH, opening))

    async def read(self, trial_id: str) -> Trial:
        return Trial(**await asyncio.to_thread(self._api.ask, "GET", f"{API_PATH}/{trial_id}"))


async def check_everything(config: Config, billed_too: bool) -> list[Finding]:
    findings = await check_live(config)
    failed = {found.place for found in findings if found.problem}
    broken = {name for name in config.providers if dotted(("providers", name)) in failed}
    async with AsyncExitStack() as stack:

        async def find_callback() -> Callback:
            server = config.server
            if not server.port:
                raise HostlerError("server.listen has port 0")
            try:
                return await stack.enter_async_context(own_callback(server))
            except PortInUse:
                await asyncio.to_thread(Api(config).status)
                own = await asyncio.to_thread(Api(config).ask, "GET", certificate.PATH)
                return _RunningCallback(config, own["pin"])

        return findings + await check_machines(config, find_callback, broken, billed_too, say)
