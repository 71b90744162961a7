"""How a guest starts a runner."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Launch:
    """Two POSIX shell scripts, both run in a new, private directory.

    `script` ends by `exec`ing the runner, whose output goes to the file $HOSTLER_LOG. It may
    call `hostler_fetch URL SHA256 FILE`, which fails unless the digest matches.

    `probe` exits 0 if the runner has a job or has had one. It sees $HOSTLER_LOG and
    $HOSTLER_PID, and is run often until it first succeeds, before an idle runner is stopped, and
    once more after the exit.
    """

    script: str = field(repr=False)
    probe: str
    stop_signal: str = "TERM"  # for an idle runner; sent to its main process only
    # The signal lets a job finish, so it is never followed by a kill.
    stop_drains: bool = False
    secrets: tuple[str, ...] = field(default=(), repr=False)  # struck from any output we keep
