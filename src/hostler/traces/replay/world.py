"""The real core in virtual time, between a forge that plays a trace and a faultless provider."""

import gc
from collections.abc import Callable, Sequence
from typing import Any

from hostler.core import actions as a
from hostler.core.engine import Core, Step
from hostler.traces.replay.agenda import Agenda
from hostler.traces.replay.forge import Forge
from hostler.traces.replay.ledger import JobEntry, Ledger
from hostler.traces.replay.specs import Fleet, Timing
from hostler.traces.trace_file import TraceJob

GIVE_UP_AFTER = 2 * 86400.0  # with jobs queued and none running: longer than a budget's pause


def replay(
    jobs: Sequence[TraceJob],
    fleet: Fleet,
    timing: Timing,
    watch: Callable[[Step], object] | None = None,
) -> Ledger:
    """`jobs` are oldest first. The pools start empty at the first, and stop when the last ends."""
    collecting = gc.isenabled()
    gc.disable()  # a replay leaves no cycles behind, and the search for them grows with its length
    try:
        return _replay(jobs, fleet, timing, watch)
    finally:
        if collecting:
            gc.enable()


def _replay(
    jobs: Sequence[TraceJob], fleet: Fleet, timing: Timing, watch: Callable[[Step], object] | None
) -> Ledger:
    entries, agenda = [JobEntry(job) for job in jobs], Agenda(jobs[0].queued_at)
    core, forge = (
        Core(fleet.timed(timing), "replay", agenda.now),
        Forge(entries, fleet, timing, agenda),
    )
    handlers = _handlers(forge)
    while True:
        now = agenda.now
        agenda.carry_out()
        forge.assign()
        stuck_at = forge.moved_at + GIVE_UP_AFTER
        if not (forge.to_come or forge.running) and (not forge.live or now >= stuck_at):
            break
        for event in agenda.news:
            core.absorb(event, now)
        agenda.news.clear()
        step = core.plan(now)
        if watch is not None:
            watch(step)
        for action in step.actions:
            handlers[type(action)](action)
        if not step.actions:
            due = min(step.wake_at, agenda.next())
            agenda.now = max(now, due if forge.to_come or forge.running else min(due, stuck_at))
    forge.provider.close()
    return Ledger(entries, forge.provider.entries)


def _handlers(forge: Forge) -> dict[type[a.Action], Callable[[Any], None]]:
    provider = forge.provider
    return {
        a.CreateMachine: provider.create,
        a.ReadMachine: provider.read,
        a.ListMachines: provider.list_all,
        a.SuspendMachine: provider.suspend,
        a.ResumeMachine: provider.resume,
        a.PingGuest: provider.ping,
        a.DeleteMachine: forge.delete_machine,
        a.ReadDemand: forge.read_demand,
        a.ListRunners: forge.list_runners,
        a.RegisterRunner: forge.register,
        a.ReadRunner: forge.read_runner,
        a.CloseDoor: forge.close_door,
        a.FailJob: forge.fail_job,
        a.DeregisterRunner: forge.deregister,
        a.StartRunner: forge.start,
        a.StopRunner: forge.stop,
        a.SendNotice: lambda _: None,
    }
