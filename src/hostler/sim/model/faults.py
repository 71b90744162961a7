"""Every kind of fault with its usual chance, and the run's one source of randomness."""

from collections import Counter
from collections.abc import Callable, Sequence
from random import Random
from typing import TypeVar

T = TypeVar("T")

# The usual chance of each fault, at each occasion for it. A seed picks some, and scales them.
FAULTS = {
    # At each webhook.
    "hook_lost": 0.2,
    "hook_late": 0.2,
    "hook_doubled": 0.1,
    # At each call.
    "slow_call": 0.04,
    "forge_read_fails": 0.1,
    "forge_write_fails": 0.06,
    "forge_reply_lost": 0.06,
    "forge_throttled": 0.02,
    "provider_read_fails": 0.1,
    "provider_throttled": 0.02,
    "partial_list": 0.15,
    "lagging_list": 0.15,
    "repo_unreadable": 0.1,
    "no_capacity": 0.04,
    "create_fails": 0.04,
    "create_hangs": 0.03,
    "create_lands_late": 0.04,
    "create_never_lands": 0.03,
    "slow_delete": 0.2,
    "delete_fails": 0.1,
    "suspend_fails": 0.2,
    # At each job.
    "job_cancelled": 0.15,
    "job_gated": 0.1,
    "job_rerun": 0.05,
    "job_hangs": 0.015,
    "job_never_given": 0.015,
    "rival_runner": 0.12,
    "slow_assignment": 0.3,
    "stale_busy_flag": 0.3,
    "delivery_lost": 0.04,
    "cancelled_at_pick_up": 0.04,
    "job_refused": 0.03,
    "job_out_of_sight": 0.04,
    "runner_unnamed": 0.1,
    "id_used_again": 0.04,
    "runner_group": 0.03,
    # At each runner.
    "runner_fails": 0.04,
    "runner_crashes": 0.03,
    "runner_quits": 0.03,
    "runner_lingers": 0.3,
    "registration_vanishes": 0.05,
    # At each machine.
    "never_boots": 0.03,
    "slow_boot": 0.04,
    "boot_fails": 0.03,
    "machine_dies": 0.06,
    "machine_preempted": 0.04,
    "network_lost": 0.08,
    "machine_denied": 0.06,
    # At each caller.
    "caller_vanishes": 0.1,
    "bad_health": 0.3,
    # At each step.
    "crash_before_commit": 0.003,
    "crash_after_commit": 0.003,
    "crash_after_action": 0.003,
    # Every so often.
    "crash_at_rest": 0.05,
    "shutdown": 0.04,
    "operator_pauses": 0.1,
    "clock_steps": 0.15,
    "config_changes": 0.25,
    "bad_image": 0.04,
    "operator_removes": 0.15,
    "outage": 0.08,
}

# Only worlds with shapes have these: at each size that is tried, and every so often.
SHAPE_FAULTS = {"type_sold_out": 0.25, "shapes_change": 0.2}

# In an outage, one of these is injected at every occasion.
OUTAGES = (
    "hook_lost", "forge_read_fails", "forge_write_fails", "provider_read_fails", "no_capacity",
    "create_fails", "delete_fails", "boot_fails", "never_boots", "runner_fails",
)  # fmt: skip

# These can keep the core from learning in time what became of a job.
HIDING = frozenset((
    "hook_lost", "hook_late", "slow_call", "forge_read_fails", "forge_write_fails",
    "forge_throttled", "forge_reply_lost", "partial_list", "lagging_list", "repo_unreadable",
    "stale_busy_flag", "job_rerun", "crash_before_commit", "crash_after_commit",
    "crash_after_action", "crash_at_rest", "shutdown",
))  # fmt: skip


class Dice:
    """Seeded chance.

    It uses `random()` alone, the one method whose sequence Python promises to keep.
    """

    def __init__(self, seed: int) -> None:
        self.roll = Random(seed).random
        self.rates: dict[str, float] = {}
        self.injected: Counter[str] = Counter()
        self.on_fault: Callable[[str], object] = len

    def injects(self, fault: str) -> bool:
        """Whether to inject this fault at this occasion."""
        if fault in self.rates and self.roll() < self.rates[fault]:
            self.injected[fault] += 1
            self.on_fault(fault)
            return True
        return False

    def chance(self, share: float) -> bool:
        return self.roll() < share

    def pick(self, choices: Sequence[T]) -> T:
        return choices[int(self.roll() * len(choices))]

    def between(self, low: float, high: float) -> int:
        """Return whole seconds, so that much happens at the same instant."""
        return int(low + self.roll() * (high - low + 1))

    def up_to(self, edge: float) -> float:
        """Return a time that is often the very limit."""
        return edge if self.roll() < 0.4 else self.between(0, edge)
