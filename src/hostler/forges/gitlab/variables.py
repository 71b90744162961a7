"""Pass a pool's `env` to jobs, and keep it from gitlab-runner and its helper commands.

They would take some variables as their own settings. So the launch unsets the pool's variables, and
the runner's config hands them to jobs.
"""

from collections.abc import Iterable
from shlex import quote

from hostler.adapters import PoolView
from hostler.guest.machine_profile import CA_VARIABLES
from hostler.guest.scripts import exports

# Every gitlab-runner command reads these, and dies of a value that it does not know. Among those
# commands are the ones that move caches and artifacts, which run with the job's variables.
READ_BY_HELPERS = ("LOG_FORMAT", "LOG_LEVEL", "RUNNER_DEBUG", "CPU_PROFILE")
_ENGINE = ("DOCKER_HOST", "DOCKER_CERT_PATH", "DOCKER_TLS_VERIFY")


def taken_from_runner(pool: PoolView) -> dict[str, str]:
    """Return the pool's variables that the runner must not see: all but the machine's own."""
    kept = ("PATH", "HOME", *(_ENGINE if "DOCKER_HOST" in pool.env else ()))
    return {
        name: value
        for name, value in pool.env.items()
        if name not in kept and not name.startswith("HOSTLER_")
    }


def shield_runner(pool: PoolView) -> str:
    """Return shell that unsets those variables, restores the proxy and CA, and sets $job_path."""
    taken, network = taken_from_runner(pool), pool.network
    script = f"unset {' '.join(dict.fromkeys((*READ_BY_HELPERS, *taken)))}\n"
    script += exports({name: value for name, value in network.proxy_env.items() if name in taken})
    if network.ca_bundle:
        script += "".join(f'export {n}="$HOSTLER_CA_BUNDLE"\n' for n in CA_VARIABLES if n in taken)
    return script + "job_path=$PATH PATH=$PATH:/usr/bin:/bin\n"


def for_every_stage(env: dict[str, str]) -> Iterable[str]:
    """Return entries for the config's `environment`, where a dollar must be written as $$."""
    return (
        f"{name}={value.replace('$', '$$')}"
        for name, value in env.items()
        if name not in READ_BY_HELPERS
    )


def for_the_script(pool: PoolView) -> str:
    """Return shell that gives a job's script the variables that `for_every_stage` leaves out.

    A job's own value wins.
    """
    return "".join(
        f'[ -n "${{{name}+set}}" ] || export {name}={quote(pool.env[name])}\n'
        for name in READ_BY_HELPERS
        if name in pool.env
    )
