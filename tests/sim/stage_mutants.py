"""Bugs that would keep a next stage's machines too long or too briefly, or poll too often."""

from dataclasses import replace

from hostler.core.lifecycle import poll_pace
from hostler.core.warm import next_stage
from hostler.sim.model.forge_profiles import GITEA
from tests.sim.mutation import Mutant, plain, simple


def mutant(*arguments, **settings):
    def never_idles(pool):
        warm = plain(pool).warm
        return plain(pool, warm=replace(warm, rule=replace(warm.rule, idle_time=0)))

    worlds = {"profile": GITEA, "pools": never_idles, "edit": simple, "faults": {"hook_lost": 0.5}}
    return Mutant(*arguments, staged=True, **worlds | settings)


STAGES = [
    mutant(
        "a job that has been queued still has a spare machine kept for it",
        (6,),
        next_stage.level,
        "stage.jobs &= run.blocked.keys()",
        "pass",
    ),
    mutant(
        "a next stage's machines are made but not kept",
        (6,),
        next_stage.level,
        "min(keep, most)",
        "0",
    ),
    mutant(
        "quick polls never end",
        (10,),
        poll_pace._alone,
        "state.now - pace.active_at",
        "0",
    ),
    mutant(
        "quick polls go on after a rate limit",
        (10,),
        poll_pace.note_fault,
        "each.pace.throttled_at = state.now",
        "pass",
        faults={"forge_throttled": 0.05},
    ),
]
