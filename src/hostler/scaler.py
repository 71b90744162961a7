"""`hostler.Scaler`: all of hostler, run inside another program."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Self

from hostler.config import load
from hostler.leasing.pool import Pools
from hostler.leasing.values import DEFAULT_TTL
from hostler.server.app import serve


class Scaler(Pools):
    """Runs hostler in this process: it takes the state's lock and listens for guests."""

    @classmethod
    @asynccontextmanager
    async def open(
        cls, config_path: str | os.PathLike[str], *, ttl: float = DEFAULT_TTL
    ) -> AsyncIterator[Self]:
        """Run hostler for the duration of the block.

        On exit, machines and leases are kept for the next start, unless `delete_on_shutdown` is
        set.
        """
        config = await asyncio.to_thread(load, Path(config_path))
        async with serve(config) as server:
            scaler = cls(server.lease_service, ttl)
            try:
                yield scaler
            finally:
                await scaler._renewal.close()
