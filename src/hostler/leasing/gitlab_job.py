"""Runs one job of gitlab-runner's custom executor in a leased slot.

gitlab-runner starts a new process for each stage, so the lease's key is derived from the job.
"""

import asyncio
import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from hostler.errors import HostlerError, LeaseNotFound, MachineLost, MachineNotFound, Refused
from hostler.forges.gitlab.variables import READ_BY_HELPERS
from hostler.leasing.pool import Pool
from hostler.leasing.values import Sink

TTL = 600.0  # nobody renews between stages, and the runner may pause 5 minutes there
MAX_MACHINES = 3  # in one prepare; the runner itself prepares up to three times
DIAL_TIMEOUT = 60.0  # enough for a slow machine; nothing is lost yet by taking another
UNLINK_TIMEOUT = 5.0

# The runner wants its directories before there is a machine, so they are named through a link
# to the lease's own, which the guest removes whatever becomes of us.
_PREPARE = """\
mkdir -p builds cache "${link%/*}" && rm -f "$link" && ln -s "$PWD" "$link" || exit
command -v git >/dev/null || echo "hostler: this machine has no git" >&2
command -v gitlab-runner >/dev/null ||
  echo "hostler: this machine has no gitlab-runner, so artifacts and caches will be skipped" >&2
"""
_SHELL = "if command -v bash >/dev/null; then exec bash; else exec sh; fi"


@dataclass(frozen=True, slots=True)
class GitLabJob:
    key: str
    link: PurePosixPath
    needs_containers: bool = False  # it has `image:` or `services:`

    @classmethod
    def from_response(cls, path: Path, directory: str) -> "GitLabJob":
        """Read the job from JOB_RESPONSE_FILE.

        Only that file can be trusted: a pipeline's author can set any CUSTOM_ENV variable.
        """
        try:
            job = json.loads(path.read_bytes())
            # Ids repeat between servers, and another job must not be able to guess the link.
            mark = hashlib.sha256(str(job["token"]).encode()).hexdigest()[:12]
            key = f"gitlab-{int(job['id'])}-{mark}"
            needs_containers = bool((job.get("image") or {}).get("name") or job.get("services"))
        except OSError as error:
            raise Refused(f"cannot read JOB_RESPONSE_FILE {path}: {error.strerror}") from None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise Refused(f"JOB_RESPONSE_FILE {path} has no job with an id and a token") from None
        return cls(key, PurePosixPath(directory, f"hostler-{key}"), needs_containers)

    @property
    def directories(self) -> dict[str, object]:
        return {
            "builds_dir": str(self.link / "builds"),
            "cache_dir": str(self.link / "cache"),
            "builds_dir_is_shared": False,
        }

    async def prepare(
        self, pool: Pool, say: Callable[[str], None], output: Sink, shape: str = ""
    ) -> None:
        """Lease a slot and create the job's directories. Replace a machine that does not work."""
        with suppress(LeaseNotFound):
            await pool.release(self.key)  # an attempt that was killed before its cleanup
        say(f"waiting for a machine of pool {pool.name}")
        slot = await pool.acquire(self.key, shape=shape)
        for tried in range(1, MAX_MACHINES + 1):
            failure = await self._dial(pool, output)
            report = pool.health_failure if failure else pool.health_success
            with suppress(MachineNotFound):
                await report(slot.machine_id)
            if not failure:
                say(f"running on {slot.machine_id}")
                return
            if tried == MAX_MACHINES:
                raise MachineLost(f"{tried} machines in a row were of no use; the last: {failure}")
            say(f"{slot.machine_id} is of no use ({failure}); taking another")
            slot = await pool.replace(self.key)

    async def _dial(self, pool: Pool, output: Sink) -> str:
        """Set up the job's directories on the machine. Return what went wrong, or ""."""
        env = {"link": str(self.link)}
        try:
            async with asyncio.timeout(DIAL_TIMEOUT):
                code = await pool.run(self.key, _PREPARE, env=env, stderr=output)
        except TimeoutError:
            return f"no answer in {DIAL_TIMEOUT:g} s"
        except MachineLost as error:
            return str(error)
        return f"it cannot make {self.link}" if code else ""

    async def run(self, pool: Pool, step: str, script: bytes, stdout: Sink, stderr: Sink) -> int:
        """Run one step. Its script holds the job's secrets, so it is sent on standard input."""
        await pool.get(self.key)
        # The runner's own steps call gitlab-runner, which must not take the pool's variables.
        users = step in ("build_script", "after_script") or step.startswith("step_")
        shell = _SHELL if users else f"unset {' '.join(READ_BY_HELPERS)}; {_SHELL}"
        return await pool.run(self.key, shell, stdin=script, stdout=stdout, stderr=stderr)

    async def cleanup(self, pool: Pool) -> None:
        """Release the slot. gitlab-runner may call this with nothing leased, and more than once."""
        with suppress(HostlerError, TimeoutError):
            async with asyncio.timeout(UNLINK_TIMEOUT):
                await pool.run(self.key, ["rm", "-f", str(self.link)])
        with suppress(LeaseNotFound):
            await pool.release(self.key)
