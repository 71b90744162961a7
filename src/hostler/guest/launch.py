"""What a forge adapter supplies so that a guest can start its runner."""

from dataclasses import dataclass, field, replace
from shlex import quote

_TRY_CACHE = """\
! command -v curl >/dev/null || curl -qfs -m 2 -o /dev/null "$cache_url/healthz" || {
    echo "hostler: the cache at $cache_url does not answer, so this job goes without it" >&2
    cache_url=''
}
"""


@dataclass(frozen=True, slots=True)
class Launch:
    """Two POSIX shell scripts, both run in a new, private directory.

    `script` runs the runner, whose output goes to the file $HOSTLER_LOG. It exits 0 if the runner
    ended in order, with or without a job. It exits with another code if the runner died in a job or
    cannot connect, whatever the runner's own code was. It may use:

    - `hostler_fetch URL SHA256 FILE`, which fails unless the digest matches.
    - $HOSTLER_WORK, an empty directory for the job. Its path is short, and the same for every job.
    - $HOSTLER_NOTICE, a file that appears when hostler is about to end the job or to lose its
      machine. It holds one line that says why, for the job's log.
    - $HOSTLER_DOCKER, the pool's `docker` on this machine, unless that is "none". With it comes
      $HOSTLER_HOSTS, the names that the machine knows and containers do not, as NAME:ADDRESS words.
    - $cache_url and $cache_key, if the pool `has_cache`: the origin of hostler's cache service, and
      this runner's credential for it. Neither is exported. $cache_url is empty or unset if the
      machine cannot reach the service.

    `probe` exits 0 if the runner has a job or has had one. It sees $HOSTLER_LOG and
    $HOSTLER_PID, and is run often until it first succeeds, before an idle runner is stopped, and
    once more after the exit.
    """

    script: str = field(repr=False)
    probe: str
    stop_signal: str = "TERM"  # for an idle runner; sent to its main process only
    # The signal lets a job finish, so it is never followed by a kill.
    stop_drains: bool = False
    secrets: tuple[str, ...] = field(default=(), repr=False)  # redacted from stored output
    keeps_workspace: bool = False  # set by hostler, where the machine may be kept for inspection

    def hiding(self, secrets: tuple[str, ...]) -> "Launch":
        """Return the launch with more secrets to redact."""
        return replace(self, secrets=(*self.secrets, *secrets))

    def with_cache(self, url: str, credential: str) -> "Launch":
        """Return the launch with a cache service, which is left out if it does not answer."""
        script = f"cache_url={quote(url)} cache_key={quote(credential)}\n{_TRY_CACHE}{self.script}"
        return replace(self, script=script).hiding((credential,))


@dataclass(frozen=True, slots=True)
class Preparation:
    """A bootstrap script: shell that must succeed before a machine is ready. Empty for none."""

    script: str = field(default="", repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)  # redacted from stored output
    # Must succeed in the same way after each later boot. With it, `script` must set $state.
    after_reboot: str = field(default="", repr=False)


@dataclass(frozen=True, slots=True)
class Needs:
    """What one forge's runners need of a pool's machines."""

    tools: tuple[str, ...] = ()  # no runner starts without them
    usual_tools: tuple[str, ...] = ()  # common jobs fail without them
    docker: str = ""  # what in the pool needs an engine, if anything does
    # Run ahead of any job, to get the runner into $HOSTLER_RUNNERS. It may call `hostler_fetch`
    # and `hostler_warn TEXT`. If it fails, the runner's own script tries again. Machines of one
    # host may share that directory, so it must write nothing once its files are there.
    script: str = field(default="", repr=False)
