"""One autoscaler for self-hosted CI runners.

The names here are the library. Those that need aiohttp are imported on first use, so that the
command starts quickly.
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
