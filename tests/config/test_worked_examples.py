"""The settings in GitLab's autoscaler docs, from our config through the real core."""

import pytest

from hostler.core import events
from hostler.core.actions import CreateMachine
from hostler.core.engine import Core
from tests.config.support import setup


class Fleet:
    """Every machine is ready as soon as it is asked for."""

    def __init__(self, settings):
        spec = setup(f"[pools.small]\nforges = []\nlabels = []\n{settings}").spec
        self.now, self.machines, self.busy = 1000.0, 0, 0
        self.core = Core(spec, "hostler-abc123", self.now)
        self.core.handle(events.MachinesListed("box", self.now, ()), self.now)
        self.settle()

    def settle(self):
        while made := [a for a in self.core.plan(self.now).actions if type(a) is CreateMachine]:
            for create in made:
                self.machines += 1
                name = create.machine.id
                self.core.handle(events.MachineCreated(name, name), self.now)
                self.core.handle(events.GuestEnrolled(name, "digest"), self.now)
                self.core.handle(events.GuestSeen(name), self.now)

    def machines_with(self, busy):
        while self.busy < busy:
            self.busy += 1
            self.core.handle(events.Acquire("small", f"key-{self.busy}", 3600), self.now)
            self.settle()
        return self.machines


@pytest.mark.parametrize(
    ("slots", "uses", "cap", "warm", "machines_by_busy"),
    [
        (1, 1, 10, 'min_idle = 5, idle_time = "20m"', {0: 5, 3: 8, 5: 10, 8: 10, 10: 10}),
        (5, 0, 10, 'min_idle = 5, idle_time = "20m"', {0: 1, 1: 2, 5: 2, 6: 3, 45: 10, 50: 10}),
        (2, 0, 4, 'min_idle = 2, idle_time = "24h"', {0: 1, 1: 2, 2: 2, 3: 3, 6: 4, 8: 4}),
        (
            1, 0, 50, "min_idle = 2, scale_factor = 0.5, scale_factor_limit = 6",
            {0: 2, 4: 6, 5: 8, 12: 18, 20: 26},
        ),
    ],
)  # fmt: skip
@pytest.mark.parametrize("table", ["warm", "warm.schedule"])
def test_the_fleet_is_the_busy_and_the_spare_slots(table, slots, uses, cap, warm, machines_by_busy):
    fleet = Fleet(f"slots = {slots}\nmax_uses = {uses}\nmax_machines = {cap}\n{table} = {{{warm}}}")
    assert {busy: fleet.machines_with(busy) for busy in machines_by_busy} == machines_by_busy


def test_a_burst_of_60_is_followed_by_one_a_second():
    fleet = Fleet("max_machines = 500\nwarm.min_idle = 500\ncreate_rate = 1\ncreate_burst = 60")
    totals = [fleet.machines]
    for pause in (1, 1, 60):
        fleet.now += pause
        fleet.settle()
        totals.append(fleet.machines)
    assert totals == [60, 61, 62, 122]
