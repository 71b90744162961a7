"""Check invariant 9: no job waits beside headroom with nothing on the way."""

from collections import Counter, defaultdict
from math import inf

from hostler.core.spec import Labels, PoolSpec
from hostler.sim.checks.coverage import Case, first_true
from hostler.sim.checks.failures import Failures, machine_keys, runner_keys
from hostler.sim.checks.job_knowledge import JobKnowledge
from hostler.sim.checks.observations import Observations
from hostler.sim.checks.pool_facts import asks_for_spares, could_take, room
from hostler.sim.checks.progress import Progress
from hostler.sim.checks.shape_room import ShapeRoom
from hostler.sim.checks.spending import Spending
from hostler.sim.checks.view import WorldView
from hostler.sim.model import shape_facts as facts
from hostler.sim.model.invariants import Violation
from hostler.sim.model.truth import TrueCaller, TrueForge, TrueJob, TrueMachine, TrueRunner

HOLDS = (10.0, 60.0, 300.0, 900.0)  # of a job that one runner after another was not given
MAX_CLAIM_AGE = 300.0  # for which a runner may stand for a queued job, with no complete poll
SHORT = "short"

Group = tuple[tuple[str, ...], Labels]  # the pools that fit some jobs, and their labels if shaped


class Waits:
    def __init__(
        self,
        world: WorldView,
        failures: Failures,
        known: JobKnowledge,
        observed: Observations,
        spending: Spending,
        progress: Progress,
        room: ShapeRoom,
    ) -> None:
        self.room = room
        self.failures = failures
        self.known = known
        self.observed = observed
        self.spending = spending
        self.progress = progress
        self.world, self.clock = world, world.clock
        self.polled_at: dict[str, float] = {}
        self.holds: dict[str, list[float]] = defaultdict(list)  # by forge, until when
        self._short_since: dict[Group, float] = {}
        self._skipped: dict[TrueJob, str] = {}

    def may_hold(self, runner: TrueRunner, jobs: list[TrueJob]) -> None:
        """Allow a backoff for one of these jobs, or for a count, after a missed assignment."""
        holds, pools = self.holds[runner.forge], self.world.controller.spec.pools.values()
        before = max((job.passed_by for job in jobs), default=len(holds))
        for job in jobs:
            job.passed_by += 1
        wait = HOLDS[min(before, len(HOLDS) - 1)]
        wait += runner.pool.agentless_confirmation if before >= len(HOLDS) - 1 else 0.0
        if sum(runner.forge in pool.offers for pool in pools) > 1:  # it waits for the others
            wait += max(pool.boot_timeout + 2 * pool.grace for pool in pools)
            slow = (pool for pool in pools if not pool.calls_home and asks_for_spares(pool.warm))
            wait += max((2 * pool.agentless_confirmation for pool in slow), default=0.0)
        holds.append(self.clock.now + wait + 1)

    def restarted(self, lost: float) -> None:
        for holds in self.holds.values():
            holds[:] = (until + lost for until in holds)

    def count_jobs(self) -> None:
        """Count the run's jobs. A job is exempt if any audit has had to leave it out."""
        for forge in self.world.forges.values():
            for job in forge.jobs.values():
                self.world.coverage.note(Case.JOBS, self._skipped.get(job, ""))

    def _assigned(self, forge: TrueForge) -> list[TrueJob]:
        """Return the queued jobs, less those that wait at the forge for an advert."""
        if not forge.profile.advertises:
            return forge.queue
        counts, assigned = Counter(self.known.counts), []
        for job in forge.queue:
            counts[job.forge, job.labels] -= 1
            if counts[job.forge, job.labels] >= 0:
                assigned.append(job)
        return assigned

    def is_owed(self, job: TrueJob) -> bool:
        """Whether hostler has been truly told that the job is queued, and has had time to act."""
        now, former = self.clock.now, job.former
        if job.told_at >= now:
            return False
        if former is None or former.over:
            return True
        # Its last runner must be read first, and again after a restart.
        asked_at = max(job.told_at, self.world.controller.started_at) + 10
        return now > max(asked_at, former.unreadable_until) + 60 * self.world.pace

    def audit(self) -> None:
        world, now = self.world, self.clock.now
        waiting: dict[Group, list[TrueJob]] = defaultdict(list)
        for name, forge in world.forges.items():
            self._check_polls(name)
            fits: dict[tuple[frozenset[str], str], tuple[str, ...]] = {}
            for job in () if forge.count_is_late else self._assigned(forge):
                names = fits.get((job.labels, job.repo))
                if names is None:
                    names = fits[job.labels, job.repo] = self.progress.fitting(job)
                if names and self.is_owed(job):
                    shaped = facts.shape_in(job.labels) != facts.NO_SHAPE
                    waiting[names, job.labels if shaped else facts.NO_LABELS].append(job)
                elif job.told_at == inf and job.first_told_at < job.misled_at > job.since:
                    self._skipped[job] = "a false report said for a while that it was not queued"
        short = {}
        for group, jobs in waiting.items():
            verdict = self._verdict(group[0], jobs)
            world.coverage.note(Case.SHORTAGES, "" if verdict == SHORT else verdict)
            if verdict == SHORT:
                short[group] = jobs
        self._short_since = {group: self._short_since.get(group, now) for group in short}
        for group, jobs in short.items():
            since = max(self._short_since[group], world.controller.started_at)
            if now - since > world.forges[jobs[0].forge].spec.poll + 10 * world.pace:
                message = (
                    f"{len(jobs)} jobs, such as {jobs[-1].id}, have waited {now - since:.0f} s "
                    f"beside headroom in {' or '.join(group[0])}, with too little on the way"
                )
                raise Violation(9, message, jobs[-1].id)

    def _check_polls(self, name: str) -> None:
        world, forge = self.world, self.world.forges[name]
        last = max(self.polled_at.get(name, -inf), world.controller.started_at)
        late = self.clock.now - last > 2 * forge.spec.poll + 40 * world.pace
        if (
            late
            and forge.profile.lists
            and not self.failures.hold_up((("read", name),), trying=False)
        ):
            raise Violation(
                9, f"{name} has not been polled for {self.clock.now - last:.0f} s", name
            )

    def machines(self) -> list[TrueMachine]:
        """Return the machines that hostler still has cause to count."""
        return [m for m in self.observed.counted.values() if m.written_off_at > self.clock.now]

    def coming(self, names: tuple[str, ...], machines: list[TrueMachine]) -> int:
        """Return the most jobs that these pools could be expected to take with what they have."""
        slots = sum(_on_the_way(m) for m in machines if m.pool.name in names and not m.dismissed)
        return slots + sum(runner.pool.name in names for runner in self.known.unaccounted)

    def held(self, forges: set[str]) -> int:
        return sum(until >= self.clock.now for forge in forges for until in self.holds[forge])

    def _verdict(self, names: tuple[str, ...], jobs: list[TrueJob]) -> str:
        """Return `SHORT`, an exemption, or nothing if enough is coming or there is no headroom."""
        spec, machines = self.world.controller.spec, self.machines()
        asked = {job.labels for job in jobs}
        alike = [m for m in machines if any(could_take(m.shape, labels) for labels in asked)]
        coming = self.coming(names, alike)
        if coming >= len(jobs):
            return ""
        if coming >= len(jobs := self.within_quotas(jobs)):
            return "an owner or repository may be at its cap"
        addable = sum(spec.pools[name].max_machines for name in names)
        addable -= sum(m.pool.name in names for m in machines)
        if sum(m.dismissed for m in machines) < min(len(jobs), addable):
            machines = [m for m in machines if not m.kept]  # they must give way
        roomy = [
            (name, source.provider)
            for name in names
            if name not in self.observed.paused
            for source in spec.pools[name].sources
            if self.has_headroom(spec.pools[name], source.provider, machines)
            if self._makes(spec.pools[name], source.provider, jobs[0].labels)
        ]
        forges = {job.forge for job in jobs}
        if not roomy:
            return ""
        if coming + self.held(forges) >= len(jobs):
            return "a job has passed a runner by, and may be held"
        if coming + self._may_have_taken(names, forges) >= len(jobs):
            return "the forge cannot be read, and a runner may have the job"
        if any(map(self.at_runner_cap, forges)):
            return "the forge may be at max_runners"
        if any(self.is_throttled(spec.pools[name]) for name in names):
            return "a create_rate"  # its leases wait in line there, and do not move to another pool
        reasons = [self._held_up(spec.pools[n], provider, jobs, coming) for n, provider in roomy]
        return reasons[0] if all(reasons) else SHORT

    def _may_have_taken(self, names: tuple[str, ...], forges: set[str]) -> int:
        """Count these pools' runners that took a job lately, at forges whose polls now fail."""
        failing = [n for n in forges if self.failures.hold_up((("read", n),), trying=True)]
        return sum(
            self.clock.now - max(runner.job.since, self.world.controller.started_at) < MAX_CLAIM_AGE
            for runner in (self.world.runners.values() if failing else ())
            if runner.job and runner.forge in failing and runner.pool.name in names
        )

    def _held_up(self, pool: PoolSpec, provider: str, jobs: list[TrueJob], coming: int) -> str:
        asked, forges = {job.labels for job in jobs}, {job.forge for job in jobs}
        names = {"", *(name for labels in asked for name in self.failures.subpools(pool, labels))}
        keys = (
            *(key for name in names for key in machine_keys(name, provider)),
            *(key for name in names for forge in forges for key in runner_keys(forge, name)),
        )
        if self.failures.hold_up(keys, trying=coming > 0):
            return "a backoff after a true failure"
        spent = pool.daily_budget < inf and self.spending.at_most(pool) >= pool.daily_budget
        if spent:
            return "the budget may be spent"
        return (
            self._lacks_room(pool, provider, jobs[0].labels) if self.world.scenario.shaped else ""
        )

    def _makes(self, pool: PoolSpec, provider: str, labels: Labels) -> bool:
        shape = facts.shape_in(labels)
        if not shape or shape == facts.NO_SHAPE:
            return True
        return provider in facts.makers(self.world.controller.spec, pool, shape)

    def _lacks_room(self, pool: PoolSpec, provider: str, labels: Labels) -> str:
        """Return why room that the count of machines shows may not be there for these labels."""
        room, spec = self.room, self.world.controller.spec
        there = [p for p in spec.pools.values() if any(s.provider == provider for s in p.sources)]
        if not (room.weighs(provider) or any(room.has_shapes(each.name) for each in there)):
            return ""
        shaped = facts.shape_in(labels) != facts.NO_SHAPE
        return first_true({
            "a catalogue has not been read": room.is_unread(pool, provider),
            "a job may need more memory than this provider has": room.may_grow(pool, labels)
            and len(pool.sources) > 1,
            "a create_rate": any(map(self.is_throttled, there)),
            "room may be taken, or held for another shape": room.may_fill_pool(pool, labels)
            or room.may_fill_provider(provider, pool, labels),
            "too many shapes may be in use": (shaped or room.may_grow(pool, labels))
            and room.may_lack_a_place(pool),
        })  # fmt: skip

    def within_quotas(self, jobs: list[TrueJob]) -> list[TrueJob]:
        """Return the jobs that fit their quotas even if every other live job is ahead."""
        specs = self.world.controller.spec.forges
        if not any(spec.max_per_repo or spec.max_per_owner for spec in specs.values()):
            return jobs
        taken: Counter[tuple[str, str]] = Counter()
        for forge in self.world.forges.values():
            running = (r.job for r in self.observed.active(forge.spec.name) if r.job)
            for job in {*self.known.seem_live[forge.spec.name], *running} - {*jobs}:
                taken.update(_quotas(job))
        within = []
        for job in jobs:
            spec, (repo, owner) = specs[job.forge], _quotas(job)
            if taken[repo] < (spec.max_per_repo or inf) and taken[owner] < (
                spec.max_per_owner or inf
            ):
                taken.update((repo, owner))
                within.append(job)
        return within

    def at_runner_cap(self, forge: str) -> bool:
        """Whether its runners, and those that may have a machine on the way, could fill the cap."""
        world, cap = self.world, self.world.forges[forge].spec.max_runners
        if cap is None:
            return False
        pools = {n: p for n, p in world.controller.spec.pools.items() if forge in p.offers}
        restarted = self.clock.now < world.controller.started_at + 20  # no guest has called yet
        coming = self.coming(tuple(pools), [m for m in self.machines() if m.unready or restarted])
        throttled = any(map(self.is_throttled, pools.values()))
        return throttled or len(self.observed.active(forge)) + coming >= cap

    def is_throttled(self, pool: PoolSpec) -> bool:
        """Whether it or one of its providers has made a machine within the gap of its rate."""
        providers = self.world.controller.spec.providers
        rates = {("pool", pool.name): pool.create_rate}
        rates |= {("provider", s.provider): providers[s.provider].create_rate for s in pool.sources}
        ordered_at = self.observed.ordered_at
        return any(
            rate and self.clock.now - ordered_at.get(key, -inf) <= 1 / rate.per_second + 2
            for key, rate in rates.items()
        )

    def has_headroom(self, pool: PoolSpec, source: str, machines: list[TrueMachine]) -> bool:
        callers = self.world.callers.values()
        promised = sum(caller.pool == pool.name for caller in callers)
        if promised + sum(m.pool.name == pool.name for m in machines) >= pool.max_machines:
            return False
        return self.provider_room(source, machines) > 0

    def provider_room(self, name: str, machines: list[TrueMachine]) -> float:
        """Return the least room that is left under the provider's cap."""
        world, cap = self.world, self.world.controller.spec.providers[name].max_machines
        if cap is None:
            return inf
        owed = sum(self._owed_a_machine(caller, name) for caller in world.callers.values())
        for pool in world.controller.spec.pools.values():
            if any(source.provider == name for source in pool.sources) and self.is_throttled(pool):
                owed += self.known.most_waiting(pool) + pool.max_machines * asks_for_spares(
                    pool.warm
                )
        unanswered = [m for m in machines if not (m.answered or m.known_ready or m.left_for)]
        unsure = [m for m in machines if m.unsure_until > -inf and not m.known_ready]
        owed += 2 * len(unanswered) >= cap or len(unsure) > 1  # these leave the last place
        return (
            cap
            - owed
            - len(self.observed.false_orphans)
            - sum(m.provider == name for m in machines)
        )

    def _owed_a_machine(self, caller: TrueCaller, provider: str) -> bool:
        """Whether an admitted caller has a right to room under this provider's cap."""
        spec = self.world.controller.spec
        pool = spec.pools.get(caller.pool)
        lost = caller.place and (
            caller.place[0].dismissed or caller.place[0].id not in self.observed.counted
        )
        if pool is None or caller.admitted_at_step == inf or (caller.landed and not lost):
            return False
        names = [source.provider for source in pool.sources]
        stalled = pool.daily_budget < inf or pool.name in self.observed.paused
        uncapped = any(spec.providers[name].max_machines is None for name in names)
        return provider in names and not (stalled and uncapped)


def _quotas(job: TrueJob) -> tuple[tuple[str, str], tuple[str, str]]:
    return (job.forge, job.repo), (job.forge, job.repo.partition("/")[0])


def _on_the_way(machine: TrueMachine) -> int:
    """Return the most jobs that the core could still expect a machine to take."""
    busy = [runner for runner in machine.runners.values() if runner.known_used]
    if machine.boot_runner:
        return 0 if machine.boot_runner.known_used else 1
    untold = sum(bool(r.job and not r.known_used) for r in machine.runners.values())
    free = machine.pool.slots - sum(runner.alive for runner in busy)
    return min(free, room(machine, machine.uses - untold))
