"""Bugs that would open a fence, or a machine to a second repository."""

from hostler.core.lifecycle import orphans
from hostler.core.scaling import place
from tests.sim.mutation import Mutant

FENCES = [
    Mutant(
        "a fenced pool's runner is registered with the whole scope",
        (4, 9, 10, 11, 12),
        place._runner_for,
        "repo=lease.repo",
        'repo=""',
        fenced=True,
    ),
    Mutant(
        "a machine is offered to any repository that has one of its own",
        (4,),
        place._own_machines,
        "pool.dedicated.get(lease.tenant, {})",
        "next(iter(pool.dedicated.values()))",
        fenced=True,
    ),
    Mutant(
        "an orphaned runner is looked for in the whole scope",
        (11,),
        orphans.runners,
        "report.repo",
        '""',
        fenced=True,
    ),
]
