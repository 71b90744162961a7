"""Run a GARM provider executable, as one process for each command."""

import asyncio
import json
import os
import signal
from contextlib import suppress
from typing import Any

from hostler.errors import AdapterError, Misconfigured, OutcomeUnknown, Throttled, Unavailable
from hostler.providers.garm import wire
from hostler.providers.garm.config import GarmConfig

EXIT_NOT_FOUND = 30
EXIT_DUPLICATE = 31
MAX_OUTPUT = 32 * 1024**2
READ_TIMEOUT = 120.0
STOP_TIMEOUT = 5.0
ALWAYS_PASSED = ("PATH", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
WRITES = ("CreateInstance", "DeleteInstance")


class Unclear(Unavailable):
    """GetInstance failed with an unknown message, which may or may not mean "no such instance"."""


class Program:
    def __init__(self, config: GarmConfig, controller_id: str, pool_id: str) -> None:
        self._config = config
        self._identity = {
            "GARM_INTERFACE_VERSION": "v0.1.0",
            "GARM_PROVIDER_CONFIG_FILE": str(config.config_file),
            "GARM_CONTROLLER_ID": controller_id,
            "GARM_POOL_ID": pool_id,
        }

    async def ask(self, command: str, ref: str = "", stdin: Any = None) -> list[wire.Instance]:
        """Run a command, and return the instances that it prints."""
        what = f"{self._config.executable.name} {command}"
        unsure = OutcomeUnknown if command in WRITES else Unavailable
        limit = self._config.timeout
        if command not in WRITES:
            limit = min(limit, READ_TIMEOUT)
        process = await self._start(command, ref)
        try:
            async with asyncio.timeout(limit):
                output, errors = await _converse(process, stdin)
        except TimeoutError:
            raise unsure(f"{what} did not finish in {limit:g} s") from None
        except OverflowError:
            raise unsure(f"{what} printed over {MAX_OUTPUT // 1024**2} MiB") from None
        finally:
            await _stop(process)
            # Pipes that are unread or that its children hold stay open, and Process has no close.
            process._transport.close()  # type: ignore[attr-defined]
        if process.returncode == EXIT_NOT_FOUND and ref:
            return []
        if code := process.returncode:
            text = wire.readable((errors or output)[-1024 * 1024 :].decode(errors="replace"))
            failure = _failure(what, code, text, unsure)
            # Most executables exit 1 for any error, so only their words tell absence from outage.
            if command == "GetInstance" and code == 1:
                if wire.NO_SUCH_INSTANCE.search(text):
                    return []
                if not (wire.OUTAGE.search(text) or isinstance(failure, Throttled)):
                    raise Unclear(str(failure))
            raise failure
        try:
            return [] if command == "DeleteInstance" else wire.instances(output)
        except ValueError:
            shown = wire.readable(output[:4096].decode(errors="replace"))[:120]
            raise unsure(f"{what} printed {shown!r}, not instances in JSON") from None

    async def _start(self, command: str, ref: str) -> asyncio.subprocess.Process:
        passed = {
            name: value
            for name, value in os.environ.items()
            if name.upper() in ALWAYS_PASSED or name.startswith(self._config.environment_variables)
            if not name.startswith("GARM")
        }
        pipe = asyncio.subprocess.PIPE
        try:
            return await asyncio.create_subprocess_exec(
                self._config.executable,
                env=passed | self._identity | {"GARM_COMMAND": command, "GARM_INSTANCE_ID": ref},
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                start_new_session=True,
            )
        except OSError as error:
            kind = Unavailable if error.filename is None else Misconfigured
            raise kind(f"cannot run {self._config.executable}: {error.strerror}") from error


async def _converse(process: asyncio.subprocess.Process, stdin: Any) -> tuple[bytes, bytes]:
    assert process.stdin and process.stdout and process.stderr
    if stdin is not None:
        process.stdin.write(json.dumps(stdin, default=str).encode())
    process.stdin.close()
    output, errors = await asyncio.gather(_read(process.stdout), _read(process.stderr))
    await process.wait()
    return output, errors


async def _read(stream: asyncio.StreamReader) -> bytes:
    try:
        await stream.readexactly(MAX_OUTPUT + 1)
    except asyncio.IncompleteReadError as ended:
        return ended.partial
    raise OverflowError


async def _stop(process: asyncio.subprocess.Process) -> None:
    """End the process. SIGTERM comes first, so that it can remove what it has half made."""
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        if process.returncode is not None:
            return
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal_number)
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), STOP_TIMEOUT)


def _failure(what: str, code: int, text: str, unsure: type[AdapterError]) -> AdapterError:
    message = f"{what} failed with exit code {code}: {text}"
    if code == EXIT_NOT_FOUND:  # something that it needs, such as the flavor
        return Misconfigured(message)
    kind = None if code == EXIT_DUPLICATE or code < 0 else wire.cause_of(text)
    if kind is Throttled:
        return Throttled(message, retry_after=10.0)
    return (kind or unsure)(message)
