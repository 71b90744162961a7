"""hostler: one autoscaler for self-hosted CI runners.

The names here are the Python library: `Scaler` runs hostler inside your program, and `Client`
leases machines from a running one. Those that need aiohttp are imported on first use, so that the
command starts quickly.

To read the code, start with ARCHITECTURE.md. In short:

- `core/` makes every decision, with no I/O. `explain/` says why.
- `runtime/` runs the core, `store/` keeps its state, and `server/` is its HTTP side.
- `forges/` and `providers/` are the adapters. `guest/` is the agent on each machine.
- `config/` loads the config file, and `onboarding/` writes a first one.
- `leasing/` is the library's lease API, and `cli/` the `hostler` command.
- `traces/` replays past jobs, in the world of `virtual/`. `sim/` tests the core under faults.
- `testing/` has the conformance suites and fake forges, and `util/` small shared helpers.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hostler.errors import (
    AcquireTimeout,
    ConfigError,
    Forbidden,
    HostlerError,
    LeaseConflict,
    LeaseNotFound,
    LeaseSuspended,
    MachineLost,
    MachineNotFound,
    NoCapacity,
    PoolNotFound,
    Refused,
    StateError,
    Unauthorized,
    Unavailable,
)

if TYPE_CHECKING:
    from hostler.leasing.client import Client
    from hostler.leasing.pool import Pool
    from hostler.leasing.values import Capacity, Slot
    from hostler.providers.port import ConnectInfo
    from hostler.scaler import Scaler

__all__ = [
    "AcquireTimeout",
    "Capacity",
    "Client",
    "ConfigError",
    "ConnectInfo",
    "Forbidden",
    "HostlerError",
    "LeaseConflict",
    "LeaseNotFound",
    "LeaseSuspended",
    "MachineLost",
    "MachineNotFound",
    "NoCapacity",
    "Pool",
    "PoolNotFound",
    "Refused",
    "Scaler",
    "Slot",
    "StateError",
    "Unauthorized",
    "Unavailable",
]

_MODULES = {
    "Capacity": "leasing.values",
    "Client": "leasing.client",
    "ConnectInfo": "providers.port",
    "Pool": "leasing.pool",
    "Scaler": "scaler",
    "Slot": "leasing.values",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
