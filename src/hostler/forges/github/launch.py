"""The scripts that start GitHub's runner on a machine, and tell whether it has a job."""

import base64
import json
from collections.abc import Iterable, Mapping
from importlib.resources import files
from shlex import quote
from typing import Any

from pydantic import TypeAdapter

from hostler.adapters import PoolView
from hostler.core.job_messages import link_line
from hostler.guest.launch import Launch, Needs
from hostler.guest.machine_profile import Network, container_env, shadowed
from hostler.guest.scripts import assign, compact, exports, optional

CONNECT_TIMEOUT = 60  # the runner tries every 30 seconds
# GitHub's image sets it, which would bury the runner's last words under its whole trace.
TRACE = "ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT"

# The listener prints this line before it starts Runner.Worker, and long before any job hook.
# The worker's log is further evidence, should the output ever change.
PROBE = """\
grep -q '^[0-9-]* [0-9:]*Z: Running job: ' "$HOSTLER_LOG" 2>/dev/null && exit 0
for log in runner/_diag/Worker_*.log; do [ -e "$log" ] && exit 0; done
exit 1
"""

_FILES = TypeAdapter(dict[str, Any])


def credentials(jit_config: str) -> dict[str, str]:
    """Split a just-in-time config into the settings of its file `.runner`, and the rest.

    The machine writes that file itself, since only it knows the work folder. Raises `ValueError` if
    the config is not a set of files with that one among them.
    """
    contents = _FILES.validate_json(base64.b64decode(jit_config))
    settings = _FILES.validate_json(
        base64.b64decode(contents.pop(".runner", "")).decode("utf-8-sig")
    )
    kept = {key: value for key, value in settings.items() if key.lower() != "workfolder"}
    rest = base64.b64encode(json.dumps(contents).encode()).decode()
    return {"settings": json.dumps(kept), "jit_config": rest}


def render(given: Mapping[str, str], installed: str, pool: PoolView, link: str = "") -> Launch:
    """Return the launch for a runner with the credentials `given`."""
    jit_config, settings, downloads = (
        given.get(key, "") for key in ("jit_config", "settings", "downloads")
    )
    # By name, so that no value is in a command. The runner passes the proxy on by itself.
    flags = " ".join(f"-e {name}" for name in container_env(pool.env, Network()))
    no_preload = _shell("no_preload") if pool.has_cache else ""
    script = "".join(
        (
            _starting(installed, downloads, pool),
            assign(wrapper=assign(hostler_flags=flags) + no_preload + _shell("docker")),
            _shell("containers"),
            assign(settings=settings, jit_config=jit_config),
            assign(completed=_shell("completed"), supervise=_shell("supervise")),
            _shell("listen"),
            _showing(link) if link else "",
            _caching(no_preload) if pool.has_cache else "",
            exports(shadowed(pool.env)),
            f"exec bash .hostler/supervise.sh {CONNECT_TIMEOUT}\n",
        )
    )
    return Launch(script, PROBE, secrets=(jit_config,))


def trial(installed: str, downloads: str, pool: PoolView, addresses: Iterable[str]) -> str:
    called = "set -f\n" + assign(addresses=" ".join(addresses))
    return _starting(installed, downloads, pool) + called + _shell("trial")


def needs(installed: str, downloads: str) -> Needs:
    """Return what the runner needs of a machine.

    Node is not among it: the runner brings its own.
    """
    ahead = f'{_choosing(installed, downloads)}choose "$HOSTLER_RUNNERS"\n'
    return Needs(usual_tools=("bash", "git", "tar"), script=ahead if downloads else "")


def _starting(installed: str, downloads: str, pool: PoolView) -> str:
    quiet = "" if TRACE in pool.env else f"unset {TRACE}\n"
    return quiet + _choosing(installed, downloads) + _shell("start")


def _showing(link: str) -> str:
    """Return shell that has the runner print the link in the job's first step, "Set up job"."""
    groups = json.dumps([{"group": "hostler", "detail": link_line(link)}], separators=(",", ":"))
    return optional(f"printf %s {quote(groups)} >.setup_info")


def _caching(no_preload: str) -> str:
    lines = files(__package__).joinpath("cache.cjs").read_text().splitlines()
    preload = "".join(f"{line}\n" for line in map(str.strip, lines) if line[:2] not in ("", "//"))
    return assign(preload=preload, no_preload=no_preload) + _shell("cache")


def _choosing(installed: str, downloads: str) -> str:
    return assign(installed=installed, downloads=downloads) + _shell("choose")


def _shell(name: str) -> str:
    return compact(files(__package__).joinpath(f"{name}.sh").read_text())
