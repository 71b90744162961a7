"""The scripts that start `gitlab-runner run-single` on a machine, or try it there."""

from importlib.resources import files
from shlex import quote

from hostler.adapters import PoolView
from hostler.core.job_messages import link_line
from hostler.core.reports import RunnerRef
from hostler.forges.gitlab import program
from hostler.forges.gitlab.config import GitLabConfig
from hostler.forges.gitlab.executor import executor_of
from hostler.forges.gitlab.runner_config import COUNT_KILLS, write_config
from hostler.forges.gitlab.variables import shield_runner
from hostler.guest.launch import Launch, Needs
from hostler.guest.scripts import assign, compact

PROBE = """grep -qF 'Checking for jobs... received' "$HOSTLER_LOG"\n"""
CONNECT_WITHIN = 20  # seconds from a new runner's first failed call
WARN_AHEAD = 90  # of the time limit; a runner may send a job's log only once a minute
_MAX_JOB_TIME = 10**9  # seconds, for the shell's arithmetic

# The runner finds its shell on the PATH. A job's variables could switch off any of its own hooks.
_REVOKE_BEFORE_ANY_STAGE = r"""mkdir gate && gate=$PWD/gate: || exit 1
printf '#!/bin/sh\nPATH=${PATH#*:}\nsh "${0%%/*/*}/revoke" </dev/null && exec %s "$@"\n' "$shell" \
  >"gate/$shell" && chmod +x "gate/$shell" || exit 1
"""

# GitLab's refusal of the token proves that it answers. `verify` exits 0 if nothing does.
_TRIAL = r"""timeout 60 "$runner" verify -c "$PWD/config.toml" >verified 2>&1
! grep -q 'Verifying runner\.\.\. is' verified || exit 0
cat verified >&2
echo "hostler: gitlab-runner does not start, or gets no answer from $url" >&2
exit 1
"""


def launch(config: GitLabConfig, runner: RunnerRef, pool: PoolView | None) -> Launch:
    if pool is None:  # guessing its executor could run a job outside the container it was meant for
        script = "echo 'hostler: the pool of this runner has left the config' >&2\nexit 1\n"
        return Launch(script, PROBE, stop_signal="QUIT", stop_drains=True)
    # The runner prints its entry's name at the top of the job's log, before anything can fail.
    title = f"{runner.name}. {link_line(runner.link)}" if runner.link else runner.name
    token = runner.credentials.get("token", "")
    script, secrets = _set_up(config, pool, runner.name, token, title)
    limit = int(min(pool.max_job_time, _MAX_JOB_TIME))
    ahead = min(WARN_AHEAD, limit * 2 // 3)
    script += assign(
        name=runner.name,
        title=title,
        gate="",
        patience=str(CONNECT_WITHIN),
        warn_after=str(limit - ahead),
        warning=f"This job will be stopped in {ahead} s, at its pool's time limit (max_job_time).",
    )
    revoke = assign(url=config.runner_url or config.url) + _part("revoke.sh")
    script += f"printf %s {quote(revoke)} >revoke\n"
    if executor_of(pool) == "shell":
        script += _REVOKE_BEFORE_ANY_STAGE
    script += COUNT_KILLS + _part(f"log_{executor_of(pool)}.sh") + _part("supervise.sh")
    return Launch(script, PROBE, stop_signal="QUIT", stop_drains=True, secrets=secrets)


def trial(config: GitLabConfig, pool: PoolView) -> str:
    return _set_up(config, pool, "trial", "glrt-none", "trial")[0] + _TRIAL


def needs(config: GitLabConfig, pool: PoolView) -> Needs:
    ahead = program.fetch_ahead(config)
    if executor_of(pool) == "docker":
        return Needs(usual_tools=("curl",), docker='executor = "docker"', script=ahead)
    return Needs(tools=("curl",), usual_tools=("git",), script=ahead)


def _set_up(
    config: GitLabConfig, pool: PoolView, name: str, token: str, title: str
) -> tuple[str, tuple[str, ...]]:
    """Return shell that finds the runner and writes its config, and the secrets in that shell."""
    written, secrets = write_config(config, pool, name, token, title)
    url = assign(url=config.runner_url or config.url)
    return shield_runner(pool) + program.find(config) + written + url, secrets


def _part(file: str) -> str:
    return compact((files(__package__) / "sh" / file).read_text(encoding="utf-8"))
