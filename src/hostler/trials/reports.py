"""Holds the scripts that trial machines fetch, and the reports that they send."""

from dataclasses import dataclass
from typing import Protocol

from cachetools import FIFOCache

from hostler.errors import MachineNotFound
from hostler.guest import protocol

CALL_PATH = f"{protocol.PREFIX}/trial"  # beside the guests' routes, so a proxy passes both
MAX_TRIALS = 64


@dataclass(slots=True)
class Trial:
    id: str  # a secret of that one machine
    report: str | None = None  # None until it has called
    address: str = ""  # ours, at which its call arrived


class Callback(Protocol):
    """Whoever receives a trial machine's call: this process, or the running hostler."""

    pin: str  # of its certificate's key

    async def open(self, trial_id: str, script: str) -> Trial:
        """Expect the trial's report, and serve `script` to its machine if that is not empty."""

    async def read(self, trial_id: str) -> Trial: ...


class Trials:
    """The `Callback` of this process. It keeps the most recent trials, and only in memory."""

    def __init__(self, pin: str) -> None:
        self.pin = pin
        self.expected: FIFOCache[str, Trial] = FIFOCache(MAX_TRIALS)
        self.scripts: FIFOCache[str, str] = FIFOCache(MAX_TRIALS)

    async def open(self, trial_id: str, script: str) -> Trial:
        self.expected[trial_id], self.scripts[trial_id] = Trial(trial_id), script
        return self.expected[trial_id]

    async def read(self, trial_id: str) -> Trial:
        if trial_id not in self.expected:
            raise MachineNotFound("no such trial; hostler may have restarted")
        return self.expected[trial_id]
