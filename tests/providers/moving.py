"""The real runtime on one state, started again with other keys for its provider."""

from contextlib import asynccontextmanager
from unittest.mock import patch

import pytest

from hostler.config import parse
from hostler.errors import ConfigError
from hostler.runtime import locator
from hostler.runtime.service import Runtime
from tests.support import until


def config(directory, provider, **server):
    tables = {
        "server": {"listen": "127.0.0.1:0", "url": "https://127.0.0.1:1", **server},
        "providers": {"box": {k: str(v) if "file" in k else v for k, v in provider.items()}},
        "pools": {"small": {"providers": ["box"], "max_uses": 1, "warm": {"min_idle": 1}}},
    }
    return parse(tables, directory, "hostler.toml")


@asynccontextmanager
async def opened(directory, provider, **server):
    with patch.object(locator, "LOCATE_TIMEOUT", 120):  # for a loaded host
        async with Runtime.open(config(directory, provider, **server)) as runtime:
            yield runtime


@asynccontextmanager
async def with_a_machine(directory, provider):
    async with opened(directory, provider) as runtime, runtime.running():
        machines = runtime.core.state.machines
        await until(lambda: any(each.ref for each in machines.values()), "a machine")
        yield runtime


async def leave_a_machine(directory, provider):
    async with with_a_machine(directory, provider) as runtime:
        return next(iter(runtime.core.state.machines.values())).as_ref()


async def starts(directory, provider, **server):
    async with opened(directory, provider, **server):
        pass


async def is_refused(directory, provider, words, **server):
    with pytest.raises(ConfigError, match=words) as raised:
        await starts(directory, provider, **server)
    return str(raised.value)
