"""Every reason that the core gives, each as a constant with its sentence.

Code compares a message's `code`, and never its words, so any sentence here can be reworded
freely. A constant's name is stored with each record and decision, so renaming one needs a
migration.
"""

from enum import Enum, unique


@unique
class Reason(Enum):
    """Why something happened. Call one with its sentence's fields to get a `Message`."""

    # Why a machine is created, and how it starts.
    SCALE_UP = "create {count} in {pool}"
    RESUME_FOR_DEMAND = "resume"
    REBUILDS = "rebuild the server of {machine}, which is paid for"
    CREATED = "the provider has made it"
    GUEST_CONNECTED = "its guest has called"
    RUNNER_CAME_ONLINE = "the forge has heard from its runner"
    CREATE_UNCERTAIN = (
        "its create has an unknown outcome; it counts against the caps until that is known"
    )

    # Why a machine is suspended or resumed.
    SUSPENDED_TIER = "for the suspended tier"
    LEASES_SUSPENDED = "all its leases are suspended"
    LEASE_WANTED_AGAIN = "a lease on it is wanted again"

    # Why a sound machine is removed.
    IDLE = "idle for {seconds:.0f} s"
    IDLE_DEDICATED = "idle for {seconds:.0f} s, and it may serve no other repository"
    OVER_CAP = "over the cap"
    SUSPENDED_SURPLUS = "the suspended tier has more than it needs"
    CAPACITY_NEEDED = "its room under the cap is needed"
    YIELDS_TO_POOL = "gives way to pool {pool} at the cap of {provider}"
    YIELDS_TO_REPOSITORY = "it serves another repository, and gives way at the cap of {pool}"
    USED_UP = "used {uses} of {max_uses} times"
    REBUILT = "its server is rebuilt as {machine}"
    PERIOD_ENDS = "nobody needs it, and its paid period is about to end"
    EXPIRED = "it is older than {max_age:g} s"
    TEMPLATE_DRIFTED = "its pool's image or provider settings have changed"
    LAYOUT_DRIFTED = "its pool's slots, max_uses or use of a guest have changed"
    SHARING_DRIFTED = "its pool's rule on sharing machines has changed"
    KEPT_AS_FALLBACK = (
        "its pool's image or provider settings have changed; it is kept until a new machine is "
        "ready"
    )
    POOL_REMOVED = "its pool has left the config"
    POOL_DRAINED = "its pool is being drained"
    SHUTDOWN = "hostler is shutting down"
    REMOVED = "removed by an operator"
    REMOVED_BY_FORCE = "removed by an operator, by force"
    SUSPENDED_LEASE_ENDED = "its suspended lease has ended"
    UNKNOWN_RUNNER = "it has a runner that the state does not know"
    ORPHAN = "an orphan: it has an id of ours but no record, and was listed twice"
    ABANDONED = "abandoned: it has our name, has no record, has halted and is still paid for"
    NOT_NEEDED = "not needed after all"
    CAP_LOWERED = "a cap was lowered before it was made"
    DELETED = "deleted"

    # Why a machine has failed.
    CREATE_REFUSED = "its create was refused ({fault})"
    NEVER_CREATED = "its create never made a machine"
    BOOT_TIMEOUT = "it did not call home within {timeout:g} s"
    RUNNER_BOOT_TIMEOUT = "its runner did not come online within {timeout:g} s"
    BOOTSTRAP_FAILED = "it could not be made ready"
    GUEST_SILENT = "its guest has been silent for {seconds:g} s"
    UNHEALTHY = "{failures} health failures in a row"
    MARKED_UNHEALTHY = "{failures} health failures in a row: it is handed to nobody"
    REBUILD_FAILED = "its server could not be rebuilt"
    SUSPEND_FAILED = "it could not be suspended"
    RESUME_FAILED = "it could not be resumed"
    INTERRUPTED = "the provider is taking it back"
    STOPPED = "it has stopped"
    DELETED_FROM_OUTSIDE = "it is being deleted from outside"
    UNSCHEDULABLE = "the provider has nowhere to run it"
    BROKEN = "the provider cannot run it"
    VANISHED = "it has vanished"
    NOT_AT_PROVIDER = "the provider no longer has it"
    RUNNER_NOT_STARTED = "its guest did not start a runner"
    RUNNER_FAILED = "its runner failed"
    RUNNER_FAILED_IN_JOB = "its runner failed during a job"
    HAD_OOM_KILL = "the kernel has killed a process on it for lack of memory"
    JOB_OUT_OF_MEMORY = "its job ran out of memory{limit}"
    JOB_FAILED = "its job failed"
    LEASE_TIME_LIMIT = "a lease on it passed max_job_time"
    SLOT_STUCK = "a slot on it could not be cleared"
    KEPT_FOR_INSPECTION = "kept for inspection, for up to {seconds:g} s"

    # Why a lease is opened, placed or moved.
    JOBS_QUEUED = "{count} queued on {forge}{where} for [{labels}]"
    STANDBY = "standby"
    RESERVED = "reserved"
    CALLER_WAITS = "a caller waits for a slot"
    RESERVATION_USED = "its caller waits for a slot"
    PLACED = "slot {slot} of {machine}, after {seconds:.1f} s"
    PLACED_AGAIN = (
        "slot {slot} of {machine}, after {seconds:.1f} s; the same machine, since no other has "
        "room and the pool cannot grow"
    )
    REPLACED = "its caller gave up {machine}"
    LEFT_SLOT = "the slot that {lease} gave up"
    HEARTBEAT_MISSED = "{machine} did not answer its heartbeat"
    UNFIT_IN_HEARTBEAT = "{machine} became unfit during its heartbeat"
    SUSPENDED_BY_CALLER = "suspended by its caller"
    RESUMED = "resumed"

    # Why a lease ends.
    RUNNER_FINISHED = "its runner has finished"
    RELEASED = "released"
    UNRESERVED = "unreserved"
    NOT_RENEWED = "its caller did not renew it for {ttl:g} s"
    ACQUIRE_TIMEOUT = "no slot within {timeout:g} s"
    HELD_TOO_LONG = "held past max_job_time ({limit:.10g} s)"
    POOL_FENCED = "its pool now serves only some repositories' jobs"
    SLOT_CLEARED = "its slot is clear"
    SLOT_NOT_CLEARED = "its slot could not be cleared"
    WITHDRAWN_NO_JOB = "withdrawn: no job needs it now"
    WITHDRAWN_NO_ROOM = "withdrawn: the pool has no room for it now"
    WITHDRAWN_FOR_RETRY = "withdrawn: its machine has failed"
    WITHDRAWN_FORGE_CHANGED = "withdrawn: its pool no longer serves the forge"
    WITHDRAWN_REPOS_CHANGED = "withdrawn: its pool's repositories have changed"

    # How a runner starts, and how hostler learns that it has a job.
    HAS_SLOT = "it has a slot"
    REGISTERED = "registered"
    STARTED_BY_GUEST = "its guest has started it"
    ONLINE = "the forge has heard from it"
    BUSY = "the forge says that it is busy"
    JOB_SEEN_BY_GUEST = "its guest reports a job"
    JOB_NAMED_BY_FORGE = "the forge names it as a job's runner"
    BUSY_AND_PINNED = "it is busy, and can have only one job"

    # Why a runner is retired.
    NO_JOB = "no job for {seconds:.0f} s; not busy across {window:g} s"
    JOB_NOT_ASSIGNED = "it was not given a queued job for {seconds:.0f} s"
    MACHINE_DRAINING = "its machine is draining"
    MACHINE_UNREACHABLE = "its machine is out of touch"
    UNREGISTERED = "the forge no longer has it"
    LABELS_DRIFTED = "its pool's labels or forges have changed"
    REPOS_DRIFTED = "its pool's repositories have changed"
    PINNED_JOB_GONE = "the one job that it could take is no longer queued"
    CORDONED = "it can be given no new job"
    CORDON_FAILED = "it could not be cordoned, so its token is good until its job ends"

    # Why a runner has finished.
    JOB_ENDED = "its job has ended"
    RETIRED = "retired"
    RETIRED_WITHOUT_GUEST = "retired: not busy across {seconds:.0f} s after it was cordoned"
    SURPLUS = "no job needs it any more"
    STOPPED_BEFORE_START = "shutting down"
    REGISTRATION_FAILED = "its registration failed ({fault})"
    REGISTRATION_INTERRUPTED = "hostler stopped while it was being registered"
    JOB_ENDED_BY_FORGE = "the forge has ended its job"
    JOB_TIME_LIMIT = "its job passed max_job_time ({limit:.10g} s)"
    RAN_ON = "it did not stop after its job had ended"
    NOT_STOPPED_BY_GUEST = "its guest did not stop it"
    EXITED_BEFORE_JOB = "it exited with {code} before any job"
    EXITED_IN_JOB = "it exited with {code} during its job"
    LEFT_JOB_RUNNING = "it exited with {code}, and left its job running"
    UNDELIVERED = "it never received the job that the forge gave it"
    CANCELLED_BY_CORDON = "the forge cancelled a job that it gave just as the runner was retired"
    HALTED_PAST_MAX_AGE = "{reason}, past its max_age"
    DEREGISTERED = "its registration is gone"

    # What becomes of a job.
    JOB_MOVED = "{outcome}"
    QUEUED = "labels {labels}"
    QUEUED_WITHOUT_POOL = "labels {labels}; no pool has them all"
    QUEUED_OUTSIDE_FENCE = "labels {labels}; no pool with them serves {repo}"
    DENIED = "{refusal}"
    AT_QUOTA = "{quota} is at its cap of {cap} jobs on forge {forge}"
    HELD_BACK = (
        "a runner listened for {seconds:.0f} s and was not given it; trying again in {delay:g} s"
    )
    TAKEN_OVER = "forge {forge} serves it, and not {other}, which also lists it"
    OOM_KILL = "the kernel killed a process of its job for lack of memory{limit}"
    JOB_LOST = "its job is lost"
    JOB_RERUN = "its job is run again"

    # What a job's author reads in its log. See `job_messages`.
    LOG_MACHINE_LOST = "The machine that ran this job was lost."
    LOG_INTERRUPTED = (
        "The provider is taking back this job's machine (a spot notice or an eviction)."
    )
    LOG_REMOVED = "An operator removed this job's machine by force."
    LOG_UNDELIVERED = "The forge gave this job to a runner that never received it."
    LOG_OUT_OF_MEMORY = "This job's machine ran out of memory."
    LOG_OUT_OF_DISK = "This job's machine ran out of disk space."
    LOG_TIME_LIMIT = "This job was stopped at its pool's time limit (max_job_time, {limit})."
    LOG_RUNNER_DIED = "The runner died during this job, with exit code {code}."

    # What becomes of a pool.
    WARM_TARGET = "warm target {slots}"
    POOL_BLOCKED = "{blockers}"
    # The same, by the first of the blockers.
    POOL_AT_OWN_CAP = "{pool_cap}"
    POOL_AT_PROVIDER_CAP = "{provider_cap}"
    POOL_AT_FORGE_CAP = "{forge_cap}"
    POOL_AT_BUDGET = "{budget_spent}"
    POOL_AT_RATE = "{rate_limit}"
    POOL_HALTED = "{pause}"
    POOL_MACHINES_FAIL = "{machine_failure}"
    POOL_RUNNERS_FAIL = "{runner_failure}"
    POOL_UNBLOCKED = "nobody waits for room now"
    OPERATOR_RESUMED = "resumed by an operator"
    OPERATOR_PAUSED = "paused by an operator: it starts nothing new"
    OPERATOR_DRAINED = "drained by an operator: its machines go as their jobs end"

    # Problems. The detail is an adapter's error, or the reason for the last failure.
    CANNOT_CREATE = "provider {provider} cannot create machines for pool {pool}"
    CANNOT_DELETE = "cannot delete {machine}"
    CANNOT_SUSPEND = "{provider} fails to suspend machines of pool {pool}"
    CANNOT_LIST_MACHINES = "provider {provider} cannot list machines"
    CANNOT_READ_FORGE = "forge {forge} cannot be read"
    READ_IN_PART = "forge {forge} was read only in part"
    CANNOT_LIST_RUNNERS = "forge {forge} cannot list runners"
    CANNOT_REGISTER = "forge {forge} cannot register runners"
    CANNOT_REGISTER_IN_REPO = "forge {forge} cannot register runners for {repo}"
    CANNOT_DEREGISTER = "cannot deregister {runner} from {forge}"
    MACHINES_FAIL = "machines of pool {pool} on {provider} fail"
    MACHINES_DIE = "machines of pool {pool} die under their runners"
    MACHINES_END_EARLY = "machines of pool {pool} end before any job"
    RUNNERS_FAIL = "runners of pool {pool} for {forge} fail"
    RATE_LIMITED = "pool {pool} is creating machines as fast as its rate limits allow"
    BUDGET_LOW = "pool {pool} is near or at its daily budget of {budget:g}: no {stopped} today"
    JOBS_NOT_ASSIGNED = (
        "forge {forge} lists jobs that it does not give to our runners; look for a concurrency "
        "group, a runner group or a scope that shuts them out"
    )
    MACHINES_DENIED = (
        "provider {provider} denies having machines that are in use; their guests still call, so "
        "they are kept. Check that its credentials may read them"
    )
    FOREIGN_MACHINES = (
        "provider {provider} has machines with our name that this state did not make: {names}. "
        "They are left alone. If state was lost, remove by hand those that do not halt and go; if "
        "they are another hostler's, drain the pools of one, and then give it its own server.name"
    )
    PROBLEM_OVER = "over"

    # Shapes, and jobs that have run out of memory.
    QUEUED_WITH_REFUSED_SHAPE = "queued with labels {labels}; pool {pool} refuses that shape"
    SHAPE_REFUSED = "its pool no longer allows its shape"
    GROWN = "it ran out of memory with {had:g} GB, and gets {ram:g} GB from now on"
    CANNOT_GROW = "it ran out of memory with {had:g} GB, and its pool allows no more"
    NOT_RERUN = "it is not run again"

    # When hostler itself was not running.
    WENT_DOWN = "hostler was last known to be running"
    CAME_UP = "hostler is running again, after up to {seconds:.0f} s"

    # Text that the core only passes on, such as a note from the runtime.
    OTHER = "{text}"

    def __call__(self, detail: str = "", /, **fields: object) -> "Message":
        return Message(self, self._value_.format(**fields) if fields else self._value_, detail)


class Message(str):
    """A reason in words, as "summary: detail", that still knows its code and its parts.

    The summary is hostler's own sentence. The detail is optional: the counts behind a decision,
    a provider's error, a runner's last output, or another `Message` that caused this one.
    """

    __slots__ = ("code", "detail", "summary")

    code: Reason
    summary: str
    detail: str

    def __new__(cls, code: Reason, summary: str, detail: str = "") -> "Message":
        message = super().__new__(cls, f"{summary}: {detail}" if detail else summary)
        message.code, message.summary, message.detail = code, summary, detail
        return message

    def __getnewargs__(self) -> tuple[Reason, str, str]:  # type: ignore[override]
        return self.code, self.summary, self.detail

    def with_detail(self, detail: str) -> "Message":
        return Message(self.code, self.summary, detail)


NO_MESSAGE = Reason.OTHER(text="")
