"""The judge of invariants 6 and 7: what is removed, on what evidence, and what is not."""

from __future__ import annotations

from math import ceil, inf
from typing import TYPE_CHECKING

from hostler.core.reports import JobState
from hostler.core.spec import PoolSpec, WarmRule
from hostler.sim.excuses import Excuses
from hostler.sim.invariants import Violation
from hostler.sim.truth import TrueJob, TrueMachine, TrueRunner

if TYPE_CHECKING:
    from hostler.sim.world import World


def room(machine: TrueMachine, uses: int) -> int:
    """How many leases it could hold at once, after so many uses."""
    pool = machine.pool
    return min(pool.slots, pool.max_uses - uses) if pool.max_uses else pool.slots


def keeps_runners_warm(pool: PoolSpec) -> bool:
    return pool.warm.listening or not pool.calls_home


class Removals:
    def __init__(self, world: World) -> None:
        self.world, self.clock = world, world.clock
        self._excuses = Excuses(world)
        self._surplus_since: dict[str, float] = {}

    def rule(self, pool: PoolSpec) -> WarmRule:
        timetable = pool.warm.timetable
        return (timetable and timetable.rule_at(self.world.controller.wall)[0]) or pool.warm.rule

    def registration_failed(self, runner: TrueRunner) -> None:
        runner.dismissed = True

    def draining(self, machine: TrueMachine) -> None:
        """One that gives way with jobs on it is deleted later, when the cause may have passed."""
        pool = self.world.controller.spec.pools.get(machine.pool.name)
        if pool and machine.leases and self._excuses.serves_another(machine, pool):
            machine.blemished = True

    def deleting(self, machine: TrueMachine) -> None:
        pool = self.world.controller.spec.pools.get(machine.pool.name)
        sound = machine.reachable and not machine.blemished and room(machine, machine.landings) > 0
        excuses = self._excuses
        if pool is None or not sound or excuses.too_old(machine, pool):
            return
        if excuses.near_budget(pool) or excuses.over_cap(pool) or excuses.gives_way(machine, pool):
            return
        if excuses.serves_another(machine, pool):
            return
        rule, idle = self.rule(pool), self.world.controller.may_seem_since(machine.idle_since)
        others = [other for other in self.world.witness.staying(pool) if other is not machine]
        spare = sum(room(other, other.uses - len(other.leases)) for other in others)
        paused = pool.name in self.world.witness.paused
        dedicated = pool.dedicates and machine.landings  # so it was not warm
        if spare < rule.min_idle and not (paused or dedicated or keeps_runners_warm(pool)):
            message = (
                f"deleting {machine.id} leaves {spare} slots, and {rule.min_idle} must be warm"
            )
            raise Violation(6, message, machine.id, *(other.id for other in others))
        if idle < rule.idle_time and not pool.warm.wait_cost:
            message = f"{machine.id} is deleted after {idle:.0f} s idle, of {rule.idle_time:.0f} s"
            raise Violation(7, message, machine.id)

    def forgotten(self, machine: TrueMachine) -> None:
        if machine.exists:
            raise Violation(7, f"{machine.id} is taken to be gone, but exists", machine.id)
        if machine.uncertain_until > self.clock.now and not machine.shown:
            raise Violation(3, f"{machine.id} is dropped before its horizon", machine.id)

    def job_dropped(self, job: TrueJob) -> None:
        queued_by_then = job.since < self.world.witness.read_at.get(job.forge, inf)
        if job.state is JobState.QUEUED and queued_by_then and not job.misreported:
            raise Violation(7, f"{job.id} is taken to be over, but no read said so", job.id)

    def closing(self, runner: TrueRunner) -> None:
        """The door of a sound runner closes only after its grace and its idle readings."""
        machine, now = runner.machine, self.clock.now
        pool = self.world.controller.spec.pools.get(runner.pool.name)
        if pool is None or machine is None or machine.blemished or not runner.alive:
            return
        if self._excuses.lost_its_job(runner) or self._excuses.too_old(machine, pool):
            return
        overdue = min(now, runner.shown_online_at) - machine.ordered_at >= pool.boot_timeout
        if overdue and not machine.pool.calls_home:
            return  # a missed deadline, not a retirement; invariant 1 still guards its job
        about = (runner.name, machine.id)
        listened = self.world.controller.may_seem_since(runner.launched_at)
        deaf_after = self.world.forges[runner.forge].spec.deaf_after
        if listened < pool.grace and not (
            listened >= deaf_after and self.world.witness.passed_by(runner)
        ):
            message = (
                f"{runner.name} is retired after {listened:.0f} s, of {pool.grace:.0f} s grace"
            )
            raise Violation(7, message, *about)
        needed = pool.idle_confirmation
        readings = [began for began in runner.idle_readings if began >= runner.wanted_at]
        span = max(readings) - min(readings) if readings else 0
        if span < needed and not self.world.witness.passed_by(runner):
            message = (
                f"{runner.name} is retired on {span:.0f} s of idle readings, of {needed:.0f} s"
            )
            raise Violation(7, message, *about)

    def audit(self, pool: PoolSpec) -> None:
        machines, rule = self.world.witness.staying(pool), self.rule(pool)
        if (kept := sum(machine.kept for machine in machines)) > pool.max_kept:
            raise Violation(10, f"{pool.name} keeps {kept} failed machines, of {pool.max_kept}")
        if keeps_runners_warm(pool):
            self._note_wanted(pool, machines, rule)
        elif self._has_surplus(pool, machines, rule):
            since = self._surplus_since.setdefault(pool.name, self.clock.now)
            if since > self.world.controller.started_at and self.clock.now > since:
                message = f"{pool.name} keeps an idle machine past its idle time, with no need"
                raise Violation(6, message, *(machine.id for machine in machines))
            return
        self._surplus_since.pop(pool.name, None)

    def _note_wanted(self, pool: PoolSpec, machines: list[TrueMachine], rule: WarmRule) -> None:
        unused = sum(len(machine.leases) for machine in machines)
        shared = len(pool.offers) > 1 or any(n == pool.name for _, n in self.world.scenario.callers)
        shared = shared or any(self._excuses.rivals(pool, s.provider) for s in pool.sources)
        forges = self.world.controller.spec.forges
        shared = shared or any(forges[name].max_runners is not None for name in pool.offers)
        halted = pool.name in self.world.witness.paused or self._excuses.near_budget(pool)
        if unused <= rule.min_idle and not (shared or halted or pool.fenced):
            for machine in machines:
                for runner in machine.runners.values():
                    if not (runner.handle or runner.shown_busy):
                        runner.wanted_at = self.clock.now

    def _has_surplus(self, pool: PoolSpec, machines: list[TrueMachine], rule: WarmRule) -> bool:
        world = self.world
        billing = max(
            world.controller.spec.providers[s.provider].billing_period for s in pool.sources
        )
        before = self.clock.now - rule.idle_time - 20 * world.pace
        idle = [
            room(m, m.landings)
            for m in machines
            if m.idle_since < before and m.reachable and not (m.leases or m.blemished or m.parked)
        ]
        if not idle or billing or pool.warm.wait_cost or world.controller.started_at > before:
            return False
        busy = sum(len(machine.leases) for machine in machines)
        promised = sum(caller.pool == pool.name for caller in world.callers.values())
        if pool.dedicates:  # the other slots of the callers' machine are not warm
            promised = ceil(promised / pool.slots_per_machine) * pool.slots_per_machine
        wanted = max(rule.min_idle, ceil((busy + promised) * rule.scale_factor)) + promised
        return sum(idle) - max(idle) >= wanted
