"""Bugs that this core has had."""

from hostler.core import capacity, leases, machines, provider_news, retire, shares
from tests.sim.mutation import Mutant

FOUND = [
    Mutant(
        "a reservation uses up the one probe of a backoff",
        (9,),
        capacity.headroom,
        "if room < 0 and ",
        "if False and ",
        first_seed=1185,
    ),
    Mutant(
        "a door that was closed before its runner started is trusted",
        (1,),
        retire.retiring,
        "if runner.closed_early and ",
        "if False and ",
        first_seed=140,
    ),
    Mutant(
        "a replace clears a directory that nobody used",
        (2,),
        leases.keep_for_clearing,
        "slot, lease.directory",
        "slot, ''",
    ),
    Mutant(
        "a create is sent after its cap was lowered",
        (3,),
        machines._unsent,
        "capacity.over_cap(state, machine)",
        "False",
        first_seed=670,
    ),
    Mutant(
        "a delete that could not find a new machine is taken as done",
        (3, 7),
        provider_news.delete_accepted,
        "machine.ref or ",
        "True or ",
        first_seed=475,
    ),
    Mutant(
        "a job that has ended keeps its owner's place while its runner is pinned",
        (9, 11),
        shares.follow,
        "job.state is JobState.QUEUED and job.id in state.pins",
        "job.id in state.pins",
        first_seed=110,
    ),
]
