"""The jobs and runners that the fakes for Gitea and Forgejo keep."""

import secrets
import time
import uuid
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]

USER = "root"  # whose the tokens are
LIVE = ("blocked", "waiting", "running", "cancelling")


@dataclass(eq=False)
class Runner:
    id: int
    name: str
    scope: str  # as in its route: admin, user, orgs/NAME or repos/OWNER/NAME
    labels: list[str]
    ephemeral: bool
    uuid: str = field(default_factory=lambda: str(uuid.uuid4()))
    token: str = field(default_factory=lambda: secrets.token_hex(20))
    version: str = ""
    online_at: float = 0.0
    active_at: float = 0.0
    job: "Job | None" = None
    request_key: str = ""


@dataclass(eq=False)
class Job:
    id: int
    run_id: int
    repo: str
    workflow: str
    name: str
    labels: list[str]
    script: str
    # The server's own words: blocked, waiting (for a runner), running, success, failure, cancelled.
    status: str
    queued_at: float  # this and the other times are Unix times
    started_at: float | None = None
    finished_at: float | None = None
    runner: Runner | None = None
    task: int = 0
    starts: int = 0  # how often a runner took it
    attempt: int = 1
    handle: str = field(default_factory=lambda: str(uuid.uuid4()))
    event: str = "push"  # that started its run
    ref: str = "refs/heads/main"  # of its run
    payload: Json | None = None  # of that event, if it has more than the ref
    superseded: bool = False  # its run has a later attempt, with a copy of it
    held: bool = False  # by a concurrency group: it waits, but no runner gets it
    log: list[str] = field(default_factory=list)
    definition: Json = field(default_factory=dict)  # its keys in a workflow, in place of `script`

    @property
    def done(self) -> bool:
        return self.status not in LIVE


def covers(scope: str, repo: str) -> bool:
    """Return whether a runner's scope includes the repository."""
    owner = repo.partition("/")[0]
    mine = "user" if owner == USER else f"orgs/{owner}"
    return scope.lower() in ("admin", mine.lower(), f"repos/{repo}".lower())


def stamp(when: float | None) -> str:
    """Spell a time as both forges do, in whole seconds. An unset one is 1970."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(when or 0))
