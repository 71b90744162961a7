"""The problems that arise outside the core, such as a config that a reload has refused."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

CONFIG = "config"  # the id of a refused reload


@dataclass(frozen=True, slots=True)
class RuntimeProblem:
    id: str
    message: str
    since: float  # in Unix seconds

    @property
    def kind(self) -> str:
        """The first word of the id, as the metrics show it."""
        return self.id.replace(" ", "/").partition("/")[0]


class RuntimeProblems:
    """Those that are reported to it, and those that its `sources` list when asked."""

    def __init__(self, *sources: Callable[[], Iterable[Mapping[str, Any]]]) -> None:
        self._sources = sources
        self._reported: dict[str, RuntimeProblem] = {}
        self.on_change: Callable[[], None] = lambda: None  # after each report or clear

    def report(self, key: str, message: str) -> None:
        earlier = self._reported.get(key)
        self._reported[key] = RuntimeProblem(
            key, message, earlier.since if earlier else time.time()
        )
        self.on_change()

    def clear(self, key: str) -> None:
        if self._reported.pop(key, None):
            self.on_change()

    def current(self) -> list[RuntimeProblem]:
        listed = (RuntimeProblem(**each) for source in self._sources for each in source())
        return [*self._reported.values(), *listed]
