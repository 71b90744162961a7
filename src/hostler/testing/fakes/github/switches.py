"""The fake's faults and quirks. The defaults are a healthy GitHub. Times are in seconds."""

from dataclasses import dataclass, field


@dataclass
class Switches:
    # Assignment.
    lose_assignments: int = 0  # so many go astray, and their jobs wait for `requeue_after`
    requeue_after: float = 60.0
    cancels_at_pickup: int = 0  # so many jobs are cancelled just as a runner is told of them
    queue_expiry: float = 86400.0
    offline_after: float = 30.0  # of a runner's silence
    lost_after: float = 600.0  # a job on an offline runner then fails
    cancel_timeout: float = 300.0  # a cancelled job on an offline runner then ends

    # Runners.
    busy_lag: float = 0.0  # `busy` reads false, and DELETE succeeds, so long into a job
    busy_flicker: float = 0.0  # the chance of the same at any later reading
    linger: bool = False  # a runner stays listed after its job
    deaf_when_removed: bool = False  # a removed runner is not told, and lives on with no work
    lose_registration_replies: int = 0
    group_size: int = 10_000
    oldest_version: str = "2.0.0"
    digests: bool = True  # false: the list of downloads has none
    page_size: int = 100  # the most that a page holds
    shift_pages: bool = False  # the first runner leaves once the first page has been read

    # Webhooks. Each of these sets holds actions, such as "queued".
    unsent: set[str] = field(default_factory=set)  # never attempted, and so never listed
    dropped: set[str] = field(default_factory=set)  # listed as timed out
    held: set[str] = field(default_factory=set)  # until `Webhooks.release`, in any order
    doubled: bool = False
    form_encoded: bool = False
    badly_signed: bool = False

    # Tokens and limits.
    token_life: float = 3600.0
    rate_limit: int | None = 5000  # None: no limit and no headers, as on Enterprise Server
    registration_limit: int = 10_000  # which is counted apart
    limit_status: int = 403  # or 429
    points_per_minute: int = 900
    retry_after: int | None = 60  # the header of a secondary limit, which may be missing
    server_errors: int = 0  # so many requests get a 502

    # Repositories, by name in lower case.
    failing_repos: dict[str, int] = field(default_factory=dict)  # the status of every answer
    silent_repos: set[str] = field(default_factory=set)  # a request waits while it is in here

    # Scale sets.
    acquire_step: bool = False  # as on Enterprise Server
    custom_labels: bool = True  # false: a set's name is its only label
    bom: bool = True
    long_poll: float = 50.0
    session_lapse: float = 120.0  # of a listener's silence
    sessions_deletable: bool = True
    queue_token_life: float = 3000.0
    withdraw_after: float = 300.0  # a job that no runner takes is withdrawn and assigned again
    shows_backlog: bool = False  # jobs beyond a set's capacity count as available
    phantom_jobs: int = 0  # added to totalAssignedJobs; may be negative
    empty_messages: int = 0  # so many polls get a 200 with no body
    sessions_without_queue: int = 0

    def use(self, countdown: str) -> bool:
        """Return whether a switch that counts down is above zero, and count it down."""
        left: int = getattr(self, countdown)
        setattr(self, countdown, max(0, left - 1))
        return left > 0
