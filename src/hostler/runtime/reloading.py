"""`Reloader`: holds a process's config, and reads it again on request."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from hostler.config import Config
from hostler.errors import ConfigError, HostlerError
from hostler.runtime.logs.logger import Logger, describe
from hostler.runtime.problems import CONFIG
from hostler.runtime.service import Runtime


@dataclass(frozen=True, slots=True)
class Verdict:
    source: str  # the config's path
    errors: tuple[str, ...]  # why it was refused; empty if it is in force
    warnings: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()  # those of its `env:` secrets, which only a restart reads again


class Reloader:
    """It outlives a `Runtime`, since a replica has one only while it leads."""

    def __init__(self, config: Config, read: Callable[[], Config], logger: Logger) -> None:
        self.config = config
        self._read = read
        self._logger = logger
        self._earlier: list[Config] = []  # to fall back on, if reloads came while following
        self._errors: tuple[str, ...] = ()  # of the last reload
        self._runtime: Runtime | None = None
        self._turn = asyncio.Lock()

    async def reload(self) -> Verdict:
        """Read the config, and put it in force or refuse it. A caller that leaves stops nothing."""
        return await asyncio.shield(self._reload())

    async def _reload(self) -> Verdict:
        async with self._turn:
            try:
                config = await asyncio.to_thread(self._read)
                self._logger.redact.learn(config.secrets())
                warnings = await self._runtime.reload(config) if self._runtime else config.warnings
            except Exception as error:  # even a plugin's bug may not end a running hostler
                self._refuse(error)
                return Verdict(self.config.source, self._errors)
            self._earlier = [] if self._runtime else [*self._earlier, self.config]
            self.config, self._errors = config, ()
            self._show()
            self._logger.info("config.reloaded", f"reloaded {config.source}")
            variables = tuple(dict.fromkeys(config.variables))
            return Verdict(config.source, (), tuple(map(self._logger.redact, warnings)), variables)

    def fall_back(self, error: ConfigError) -> None:
        """Go back to the previous config, since a new leader found this one unusable."""
        if not self._earlier:
            raise error
        self.config = self._earlier.pop()
        self._refuse(error)

    @contextmanager
    def leading(self, runtime: Runtime) -> Iterator[bool]:
        """Apply reloads to this runtime. Yield whether one came while it loaded the state."""
        self._runtime = runtime
        self._show()
        if not (is_behind := runtime.setup.config is not self.config):
            self._earlier.clear()
        try:
            yield is_behind
        finally:
            self._runtime = None

    def _refuse(self, error: Exception) -> None:
        cause = str(error) if isinstance(error, HostlerError) else describe(error)
        errors = error.problems if isinstance(error, ConfigError) else (cause,)
        self._errors = tuple(map(self._logger.redact, errors))
        self._show()
        for each in self._errors:
            self._logger.warn("config.refused", f"the old config stays in force: {each}")

    def _show(self) -> None:
        """Keep a refusal among the problems until a reload succeeds."""
        if self._runtime and self._errors:
            more = f" (and {len(self._errors) - 1} more)" if self._errors[1:] else ""
            self._runtime.problems.report(
                CONFIG,
                f"a reload was refused, and the old config stays in force: {self._errors[0]}"
                f"{more}; mend that before hostler's next start, and run `hostler reload`",
            )
        elif self._runtime:
            self._runtime.problems.clear(CONFIG)
