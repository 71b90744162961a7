"""What an adapter may add to `hostler check --live`, beyond passing or failing."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable


@runtime_checkable
class Advises(Protocol):
    async def advice(self) -> Sequence[str]:
        """What will work less well than it could, each with its remedy."""
