"""All that the core believes: the records, their indexes, and what the current step has changed.

Only the records and the memos are stored. `handlers/startup.py` rebuilds everything else from them,
at a start and at each reload.
"""

from collections import Counter, OrderedDict
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from math import inf
from typing import Any, NamedTuple

from hostler.core.actions import Action
from hostler.core.model.ids import Ids
from hostler.core.model.loads import NO_LIMIT, NO_LOAD, Load
from hostler.core.model.problem_keys import ProblemKey, ProblemKind
from hostler.core.model.records import (
    NEVER,
    Decision,
    InPool,
    Job,
    Lease,
    Machine,
    Memo,
    Problem,
    Record,
    Runner,
)
from hostler.core.model.structures import Fifo, Line, Rank, Timers, Wake
from hostler.core.sizes import Size
from hostler.core.spec import ForgeSpec, Labels, PoolSpec, ProviderSpec, Spec
from hostler.util.token_bucket import TokenBucket

WARM: Rank = (inf, 0)  # of a pool that wants only a spare machine


@dataclass(frozen=True, slots=True)
class WarmLevel:
    """How many spare slots a pool's warm policy wants now, and when to ask it again."""

    create: int = 0  # make spare capacity up to this
    keep: int = 0  # and remove none at or below this
    idle_time: float = 0.0
    newest_first: bool = False
    wake_at: float = inf
    reason: str = ""


class PoolMode(StrEnum):
    ACTIVE = "active"
    PAUSED = "paused"  # it starts nothing new
    DRAINING = "draining"  # paused, and its machines go as their jobs end


@dataclass(slots=True, eq=False)
class Poll:
    """The schedule of one repeating read of a forge or a provider."""

    timer: tuple[Wake, str]
    problem: ProblemKey  # under which its failures are reported
    due: float = NEVER
    began: float = NEVER
    in_flight: bool = False
    failures: int = 0


@dataclass(slots=True, eq=False)
class Pace:
    """What the pace of a forge's polls follows. See `lifecycle/poll_pace.py`."""

    active_at: float = NEVER  # when a job last changed its state
    throttled_at: float = NEVER
    durations: tuple[float, float] = (0.0, 0.0)  # of the last two polls
    read_in_part: bool = False  # a part of the last one failed

    @property
    def cost(self) -> float:
        """How long a poll takes. One slow poll may only have had a new run to read."""
        return min(self.durations)


@dataclass(slots=True, eq=False)
class SharedCap:
    """A provider's cap or a pool's, with those who wait at it. See `accounting/caps.py`."""

    limit: Load
    provider: str = ""
    host: Load = NO_LIMIT  # the parts of the limit that are not set, but are what the host has
    weighs: bool = False  # it limits CPUs or memory
    keeps_holds: bool = False  # from one pass to the next
    pool: "PoolState | None" = None
    used: Load = NO_LOAD
    leaving: Load = NO_LOAD  # by machines whose removal is under way and going well
    promised: Load = NO_LOAD
    held: Load = NO_LOAD
    holds: dict["PoolState", int] = field(default_factory=dict)  # the same, in machines
    blocked_for: "PoolState | None" = None  # it holds more than is free or leaving
    contested: bool = False  # a pool waits for room under it
    line: Line["PoolState"] = field(default_factory=Line)  # those that want a machine
    least: Load = NO_LIMIT  # none of them needs less
    unfilled: dict[str, Machine] = field(default_factory=dict)  # idle, kept, or with a free slot
    withheld: dict["PoolState", None] = field(default_factory=dict)  # from their free slots
    parts: tuple[int, ...] = field(init=False)  # of a `Load`, those that it limits

    def __post_init__(self) -> None:
        self.parts = tuple(part for part, limit in enumerate(self.limit) if limit < inf)


@dataclass(slots=True, eq=False)
class ProviderState:
    """A provider's machines and counts."""

    spec: ProviderSpec
    bucket: TokenBucket
    pools: list["PoolState"] = field(default_factory=list)
    machines: dict[str, Machine] = field(default_factory=dict)
    uncertain: int = 0  # machines whose creates have had an unknown outcome
    cap: SharedCap | None = None
    listing: Poll = field(init=False)
    orphans: dict[str, float] = field(default_factory=dict)  # by id, when first seen
    deleted: dict[str, float] = field(default_factory=dict)  # lists may still show these

    def __post_init__(self) -> None:
        name = self.spec.name
        self.listing = Poll((Wake.LIST_MACHINES, name), ProblemKind.LIST_MACHINES(name))


@dataclass(slots=True)
class PoolMemory:
    """Facts about a pool that no record holds. `State.remember` stores them as a memo."""

    blocker: str = ""  # the kind of reason last given for waiting
    steady_until: float = 0.0  # it avoids capacity that can be taken back
    spread: dict[str, float] = field(default_factory=dict)  # machines made, over weight
    failed_on: dict[str, float] = field(default_factory=dict)  # by provider, when it last did
    retries: int = 0  # failed machines not yet replaced; see `provider_choice`
    busy_until: float = 0.0  # when its last lease ended
    passed_until: float = 0.0  # it has gone ahead of the jobs that were queued by then


@dataclass(slots=True, eq=False)
class PoolState:
    """A pool's or a subpool's machines, leases and counts, which `accounting/` keeps up to date."""

    spec: PoolSpec
    bucket: TokenBucket
    configured: bool = True  # false: it has left the config, and drains
    mode: PoolMode = PoolMode.ACTIVE
    level: WarmLevel = WarmLevel()
    job_placed_at: float = -inf  # with the next, for `warm/refill.py`
    pauses_refill: bool = False
    machines: dict[str, Machine] = field(default_factory=dict)
    supply: int = 0
    leaving: int = 0
    unanswered: int = 0  # machines whose creates are under way
    uncertain: int = 0  # and those whose creates have had an unknown outcome
    in_use: int = 0  # slots with a job or a caller
    open: dict[int, dict[str, Machine]] = field(default_factory=dict)  # by slots taken
    idle: dict[str, Machine] = field(default_factory=dict)  # longest idle first
    parked: dict[str, Machine] = field(default_factory=dict)  # the suspended tier
    resumable: int = 0  # its slots
    kept: dict[str, Machine] = field(default_factory=dict)  # failed, and kept for inspection
    rebuilt: dict[str, Machine] = field(default_factory=dict)  # and not used since
    # By tenant, the dedicated machines that have a free slot, and the admitted leases that wait.
    dedicated: dict[str, dict[str, Machine]] = field(default_factory=dict)
    asking: dict[str, int] = field(default_factory=dict)
    hourly_cost: float = 0.0  # with its subpools'
    waiting: Fifo[Lease] = field(default_factory=Fifo)
    pending_admission: Fifo[Lease] = field(default_factory=Fifo)  # callers not yet admitted
    reserved: int = 0
    avoiding: dict[str, Lease] = field(default_factory=dict)
    keys: dict[str, Lease] = field(default_factory=dict)
    promises: dict[SharedCap, int] = field(default_factory=dict)  # in machines
    backlog: dict[str, dict["Queue", None]] = field(default_factory=dict)  # see `backlog.py`
    turn: int = 0  # of its callers
    oldest: dict[str, Rank] = field(default_factory=dict)  # by forge, the first job of that
    leases: int = 0  # admitted ones
    runners: int = 0
    capped: dict[SharedCap, Load] = field(default_factory=dict)  # with what one machine takes
    shares_a_cap: bool = False  # one of those, or a forge's, with another pool
    fallbacks: dict[str, Machine] = field(default_factory=dict)
    falls_back: bool = False  # its new machines fail, so those are in use
    memory: PoolMemory = field(default_factory=PoolMemory)
    sizes: dict[str, tuple[Size, ...]] = field(default_factory=dict)  # to try, by provider
    unread: set[str] = field(default_factory=set)  # providers whose catalogues it waits for
    # The rest is for shapes. See `accounting/subpools.py`.
    root: "PoolState" = field(init=False, repr=False)  # a subpool's pool, or else itself
    shape: str = ""  # a subpool's key
    image: str = ""  # that its shape names
    cap: SharedCap | None = None  # that a pool shares with its subpools
    subpools: dict[str, "PoolState"] = field(default_factory=dict)  # by key
    deferred: dict["Queue", "ForgeState"] = field(default_factory=dict)  # too many are in use
    verdicts: dict[tuple[str, Labels], str | None] = field(default_factory=dict)  # a cache
    warm_shares: dict[str, int] = field(default_factory=dict)  # of `min_idle`, by key

    def __post_init__(self) -> None:
        self.root = self

    @property
    def with_subpools(self) -> tuple["PoolState", ...]:
        return self, *self.subpools.values()

    @property
    def paused(self) -> bool:
        return self.mode is not PoolMode.ACTIVE


# Where a runner serves: a pool and, if that is fenced, one repository.
Target = tuple[PoolState, str]


class Claim(NamedTuple):
    """A runner has taken a job that the forge may still list as queued.

    See `accounting/claims.py`.
    """

    pool: str
    at: float
    repo: str = ""


@dataclass(slots=True, eq=False)
class Departure:
    """A job has left the queue, and the forge has not said with which runner."""

    at: float
    targets: frozenset[tuple[str, str]]  # the pools that fit it, each with a claim's `repo`
    settled: tuple[str, Claim] | None = None  # the runner that is taken to have it


# The labels or the pools that have them, the repository, the pools left out, and the memory of jobs
# that can be pinned. See `indexes.queue_key`.
QueueKey = tuple[Labels | frozenset[int], str, tuple[str, ...], float]


@dataclass(slots=True, eq=False)
class Queue:
    """A forge's queued jobs that can take the same runners."""

    key: QueueKey
    repo: str  # where a fence matters
    number: int  # its order among the forge's queues
    turn: int
    fits: tuple[PoolState, ...] = ()  # where its leases are opened
    targets: tuple[Target, ...] = ()  # one for each of those
    takers: tuple[Target, ...] = ()  # those, and any that it had before it grew or was deferred
    positions: dict[PoolState, int] = field(default_factory=dict)  # in `takers`
    shares_a_cap: bool = False  # one of the pools that it fits does
    unmatched: int = 0  # its jobs that had no runner or lease at its last match
    grown: int = 0  # its jobs that need more memory than their labels give
    front: int = 1  # how many of its jobs its pools could start at once
    ram: float = 0.0  # what its next runners get for their sake
    jobs: Fifo[Job] = field(default_factory=Fifo)
    times: list[float] = field(default_factory=list)  # one for each job; see `fairness`
    by_labels: Counter[Labels] = field(default_factory=Counter)  # its jobs

    def set_takers(self, takers: Iterable[Target]) -> None:
        self.takers = tuple(takers)
        self.positions = {pool: position for position, (pool, _) in enumerate(self.takers)}


@dataclass(slots=True, eq=False)
class RunnerSupply:
    """The runners and waiting leases of one target that can still take a job from one forge."""

    pool: PoolState
    repo: str
    waiting: Fifo[Lease] = field(default_factory=Fifo)
    wanted: dict[str, Runner] = field(default_factory=dict)
    spare: dict[str, Runner] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return len(self.waiting) + len(self.wanted) + len(self.spare)


@dataclass(slots=True, eq=False)
class Quota:
    """One owner's or one repository's cap on jobs, with those that fill it and those that wait."""

    name: str
    cap: int
    key: str  # the config key that sets the cap
    taken: dict[str, None] = field(default_factory=dict)  # by job
    waiting: Fifo[Job] = field(default_factory=Fifo)


@dataclass(slots=True, eq=False)
class ForgeState:
    """A forge's jobs and runners, and what its reads have shown."""

    spec: ForgeSpec
    pools: list[PoolState] = field(default_factory=list)
    declared: list[PoolState] = field(default_factory=list)  # those whose labels the config has
    with_label: dict[str, set[int]] = field(default_factory=dict)  # their positions in that list
    fenced: list[PoolState] = field(default_factory=list)  # those of them that are
    shaped: list[PoolState] = field(default_factory=list)  # and those that allow shapes
    same_server: list["ForgeState"] = field(default_factory=list)  # the other forges there
    jobs: dict[str, Job] = field(default_factory=dict)
    done: OrderedDict[str, Job] = field(default_factory=OrderedDict)  # recently ended
    queues: dict[QueueKey, Queue] = field(default_factory=dict)
    queues_of: dict[PoolState, dict[Queue, None]] = field(default_factory=dict)  # those it fits
    quotas: dict[str, Quota] = field(default_factory=dict)
    runner_supply: dict[Target, RunnerSupply] = field(default_factory=dict)
    supplies_of: dict[PoolState, dict[Target, RunnerSupply]] = field(default_factory=dict)
    runners: dict[str, Runner] = field(default_factory=dict)
    leases: int = 0
    serving: Counter[str] = field(default_factory=Counter)  # by pool, runners not being retired
    # By pool, how many runners in a row have ended with no job, and when the last did.
    jobless: dict[str, tuple[int, float]] = field(default_factory=dict)
    claims: dict[str, Claim] = field(default_factory=dict)  # by runner
    departures: dict[str, Departure] = field(default_factory=dict)  # by job
    unassigned: dict[str, Job] = field(default_factory=dict)
    # By labels, a counted job that was never given, and that a lower count has hidden since.
    uncounted: dict[Labels, Job] = field(default_factory=dict)
    anonymous: dict[Labels, list[Job]] = field(default_factory=dict)
    # The pools that may have a runner or room for a job that fits others too. See `match.py`.
    open_pools: set[PoolState] = field(default_factory=set)
    runner_cap_line: Line[PoolState] = field(default_factory=Line)  # waiting at `max_runners`
    contest: tuple[float, int] | None = None  # see `runner_cap.note_contest`
    has_warm_runners: bool = False  # one of its pools may keep some
    has_next_stage: bool = False  # one of its pools sets that
    has_handles: bool = False
    complete: bool = False  # its last read showed every queued job
    complete_at: float = NEVER  # when the last such read began
    all_running_at: float = NEVER  # the same, for a read that showed every running job
    stale_until: float = NEVER  # after a restart, stored jobs wait for the first read
    last_stored: int = 0  # the number of the last queue that was made from stored jobs
    pace: Pace = field(default_factory=Pace)
    reading: Poll = field(init=False)
    listing: Poll = field(init=False)
    orphans: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        name = self.spec.name
        self.reading = Poll((Wake.READ_JOBS, name), ProblemKind.READ_JOBS(name))
        self.listing = Poll((Wake.LIST_RUNNERS, name), ProblemKind.LIST_RUNNERS(name))

    @property
    def runners_left(self) -> float:
        """How many more leases `max_runners` allows."""
        cap = self.spec.max_runners
        return inf if cap is None else max(0, cap - self.leases)

    def declare(self, pool: PoolState) -> None:
        """Add a pool whose labels the config has."""
        for label in pool.spec.offers[self.spec.name]:
            self.with_label.setdefault(label, set()).add(len(self.declared))
        self.declared.append(pool)


@dataclass(slots=True, eq=False)
class Advert:
    """How many jobs one pool asks for, from a forge that assigns no more than it is told."""

    forge: ForgeState
    pool: PoolState
    held: int = 0  # runners and leases that the forge has there
    free: int = 0  # and those that it may have besides
    displaces: bool = False  # its one free slot is held by warm capacity, which must give way
    told: int | None = None


@dataclass(slots=True, eq=False)
class AdvertGroup:
    """Adverts that draw on the same capacity, in the order of their turns."""

    adverts: list[Advert] = field(default_factory=list)
    turn_ends: float = inf


class State:
    """The whole state. Its methods collect what a step must store, do and look at again."""

    def __init__(self, spec: Spec, ids: Ids, now: float) -> None:
        self.spec = spec
        self.ids = ids
        self.now = now
        self.started_at = now  # no deadline counts time from before this process
        self.interrupted_at = NEVER  # nor does a time to live from before this
        self.stopped_at = NEVER  # when the process before it was last known to run
        self.wall_offset = 0.0
        self.stopping = False

        self.machines: dict[str, Machine] = {}
        self.leases: dict[str, Lease] = {}
        self.runners: dict[str, Runner] = {}
        self.jobs: dict[str, Job] = {}
        self.problems: dict[str, Problem] = {}
        self.memos: dict[str, Memo] = {}

        self.pools: dict[str, PoolState] = {}
        self.providers: dict[str, ProviderState] = {}
        self.capped: list[SharedCap] = []
        # Those that every pass looks at: the providers', and any whose pools have `max_runners`.
        self.watched_caps: list[SharedCap] = []
        self.forges: dict[str, ForgeState] = {}
        self.leases_on: dict[str, dict[int, Lease]] = {}  # by machine, then slot
        self.callers: dict[Lease, None] = {}  # the leases that are not for a runner
        self.runner_of: dict[str, Runner] = {}  # by lease
        self.pins: dict[str, Runner] = {}  # by job
        self.advert_groups: dict[PoolState, AdvertGroup] = {}
        self.timers = Timers()
        self.forecast: Any = None  # what `forecast.learning` has made of the memos
        self.announced: Any = None  # the index of `warm.announced`
        self.next_stages: dict[str, Any] = {}  # by pool; see `warm.next_stage`

        # Dicts serve as ordered sets throughout, so that nothing depends on hash order.
        self.due_machines: dict[Machine, None] = {}
        self.due_leases: dict[Lease, None] = {}
        self.due_runners: dict[Runner, None] = {}
        self.due_pools: dict[PoolState, None] = {}
        self.due_caps: dict[SharedCap, None] = {}  # the room under them has changed
        self.maybe_unused: dict[PoolState, None] = {}  # subpools
        self.due_deferred: dict[PoolState, None] = {}  # their waiting shapes may have a place now
        # With the pools whose demand or runners changed there.
        self.due_forges: dict[ForgeState, dict[PoolState, None]] = {}
        self.due_adverts: dict[AdvertGroup, None] = {}
        self.expiring: dict[Lease, None] = {}  # waits whose time is up, unless placed this step

        self.changed: dict[Record, None] = {}
        self.decisions: list[Decision] = []
        self.actions: list[Action] = []

    def save(self, record: Record) -> None:
        """Have this step's commit store the record."""
        self.changed[record] = None

    def act(self, action: Action) -> None:
        """Have the runtime carry out the action after this step's commit."""
        self.actions.append(action)

    def replan(self, pool: PoolState) -> None:
        """Have this step run the three passes for the pool."""
        self.due_pools[pool] = None

    def replan_each(self, pools: Iterable[PoolState]) -> None:
        self.due_pools.update(dict.fromkeys(pools))

    def review_machine(self, machine: Machine) -> None:
        """Have this step work out the machine's next move."""
        self.due_machines[machine] = None

    def review_lease(self, lease: Lease) -> None:
        self.due_leases[lease] = None

    def review_runner(self, runner: Runner) -> None:
        self.due_runners[runner] = None

    def rematch(self, forge: ForgeState, *pools: PoolState) -> None:
        """Have this step match the forge's jobs again, for these pools."""
        due = self.due_forges.setdefault(forge, {})
        for pool in pools:
            due[pool] = None

    def name(self, kind: str) -> str:
        """Return a new id for a machine ("m") or a runner ("r")."""
        self.changed[self.ids.memo] = None
        return self.ids.issue(kind)

    def deadline(self, since: float, limit: float) -> float:
        """Return when a time limit ends. It begins afresh at a restart, so downtime is free."""
        return (since if since > self.started_at else self.started_at) + limit

    def wait_until(self, at: float, kind: Wake, name: str) -> bool:
        """Whether `at` is still ahead. If so, set a timer to look at the named thing then."""
        if at > self.now:
            self.timers.set((kind, name), at)
            return True
        return False

    def pool(self, name: str) -> PoolState:
        """Return a pool by name. One that is not in the config has no room and no labels."""
        pool = self.pools.get(name)
        if pool is None:
            spec = PoolSpec(name, max_machines=0)
            pool = self.pools[name] = PoolState(spec, TokenBucket(), configured=False)
            pool.mode, pool.memory = self.mode_of(name), self.memory_of(name)
        return pool

    def pool_of(self, record: InPool) -> PoolState:
        """Return a live record's pool or, if it has a shape, its subpool."""
        pool = self.pools[record.pool]
        return pool.subpools[record.shape] if record.shape else pool

    def mode_of(self, pool: str) -> PoolMode:
        memo = self.memos.get(f"mode/{pool}")
        return PoolMode(memo.value) if memo else PoolMode.ACTIVE

    def memory_of(self, pool: str) -> PoolMemory:
        memo = self.memos.get(f"pool/{pool}")
        return PoolMemory(**deepcopy(memo.value)) if memo else PoolMemory()

    def remember(self, pool: PoolState) -> None:
        """Store the pool's `memory`, which has changed."""
        self.keep(f"pool/{pool.spec.name}", asdict(pool.memory))

    def keep(self, name: str, value: object) -> None:
        """Store a value as the memo of this name."""
        memo = self.memo(name, value)
        memo.value = value
        self.save(memo)

    def forget(self, name: str) -> None:
        """Drop the memo of this name, if there is one."""
        if memo := self.memos.pop(name, None):
            memo.live = False
            self.save(memo)

    def memo(self, name: str, default: object) -> Memo:
        """Return the memo of this name, which is made with the default if there is none."""
        return self.memos.get(name) or self.memos.setdefault(name, Memo(name, default))
