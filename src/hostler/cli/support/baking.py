"""Does the work of `hostler image`: through the running hostler, or else in this process."""

import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

from hostler.baking.baker import Baker
from hostler.baking.records import Records
from hostler.cli.support.api_client import Api, NotRunning, running_config
from hostler.cli.support.options import as_the_service
from hostler.cli.support.start_flags import say
from hostler.cli.support.terminal import run_to_completion
from hostler.config import Config, Setup, assemble, load
from hostler.onboarding.trial.callback import own_callback
from hostler.runtime.notes import installation_of
from hostler.server.api.images import PATH
from hostler.store import Store
from hostler.trials.reports import Callback, Trials
from hostler.util.redaction import Redactor

POLL_INTERVAL = 1.0

Rows = list[dict[str, Any]]


def status(path: Path) -> Rows:
    async def nothing(baker: Baker) -> None:
        return None

    return _either(path, lambda config: _ask(config, "GET"), nothing)


def build(path: Path, pool: str) -> Rows:
    def there(config: Config) -> Rows:
        rows, said = _ask(config, "POST", pool), set[str]()
        while busy := [row for row in rows if row["pool"] == pool and row["step"]]:
            for line in {f"{pool} on {row['provider']}: {row['step']}" for row in busy} - said:
                said.add(line)
                say(line)
            time.sleep(POLL_INTERVAL)
            rows = _ask(config, "GET")
        return rows

    async def here(baker: Baker) -> None:
        keys = baker.targets(pool)
        try:
            for key in keys:
                await baker.build(key, by_hand=True)
        finally:
            await baker.tidy(at_once=True)

    return _either(path, there, here, listens=True)


def delete(path: Path, pool: str) -> Rows:
    async def here(baker: Baker) -> None:
        await baker.forget(pool)
        await baker.tidy(at_once=True)

    return _either(path, lambda config: _ask(config, "DELETE", pool), here)


def _ask(config: Config, method: str, pool: str = "") -> Rows:
    path = f"{PATH}/{quote(pool, safe='')}" if pool else PATH
    rows: Rows = Api(config).ask(method, path)["images"]
    return rows


def _either(
    path: Path,
    there: Callable[[Config], Rows],
    here: Callable[[Baker], Awaitable[None]],
    listens: bool = False,
) -> Rows:
    running = running_config(path)
    try:
        _ask(running, "GET")
    except NotRunning:
        as_the_service(path)
        return run_to_completion(_in_this_process(load(path), here, listens))
    return there(running)


async def _in_this_process(
    config: Config, work: Callable[[Baker], Awaitable[None]], listens: bool
) -> Rows:
    """Hold the state's lock meanwhile, so that no hostler starts and deletes a build's machine."""
    async with AsyncExitStack() as stack:
        store = Store.open(config.server.state, config.server.key)
        stack.callback(store.close)
        installation = installation_of(store, config.server)
        setup = assemble(config, installation)
        for forge in setup.forges.values():  # builds make their own providers
            stack.push_async_callback(forge.close)
        callback: Callback = Trials("")
        if listens:
            callback = await stack.enter_async_context(own_callback(config.server))
        records = Records(store.history)
        await records.load()
        baker = Baker(_Stopped(setup), records, installation, callback)
        await work(baker)
        return [asdict(row) for row in baker.status()]


class _Stopped:
    """The `BakerRuntime` of a hostler that is not running."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._redact = Redactor(setup.config.secrets())

    def is_active(self, pool: str) -> bool:
        return False

    def room_on(self, provider: str) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    def report(self, kind: str, message: str, warning: bool = False) -> None:
        say(self.redact(message), warning=warning)

    def redact(self, text: str) -> str:
        return self._redact(text)
