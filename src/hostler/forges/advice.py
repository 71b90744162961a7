"""An optional method by which an adapter adds warnings to its check."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable


@runtime_checkable
class Advises(Protocol):
    """An adapter with this method is asked for warnings after `check` has succeeded."""

    async def advice(self) -> Sequence[str]:
        """Return a sentence, with the remedy, for each thing that will work badly."""
