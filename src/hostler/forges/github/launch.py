"""Starting GitHub's runner on a machine, and telling whether it has a job."""

from importlib.resources import files

from hostler.adapters import PoolView
from hostler.guest.launch import Launch, Needs
from hostler.guest.outfit import Network, container_env, shadowed
from hostler.guest.scripts import assign, compact, exports

# The listener prints this line before it starts Runner.Worker, and long before any job hook.
# The worker's log is the second witness, should the output ever change.
PROBE = """\
grep -q '^[0-9-]* [0-9:]*Z: Running job: ' "$HOSTLER_LOG" 2>/dev/null && exit 0
for log in runner/_diag/Worker_*.log; do [ -e "$log" ] && exit 0; done
exit 1
"""


def render(jit_config: str, installed: str, downloads: str, pool: PoolView) -> Launch:
    script = _choosing(installed, downloads) + assign(jit_config=jit_config) + _shell("start.sh")
    # By name, so that no value is in a command. The runner passes the proxy on by itself.
    passed = " ".join(f"-e {name}" for name in container_env(pool.env, Network()))
    if pool.docker != "none" and (passed or pool.docker):
        script += assign(passed=passed) + compact(_shell("containers.sh"))
    script += exports(shadowed(pool.env)) + _shell("listen.sh")
    return Launch(script, PROBE, secrets=(jit_config,))


def needs(installed: str, downloads: str) -> Needs:
    """The runner brings its own Node."""
    ahead = f'{_choosing(installed, downloads)}mkdir -p "$HOSTLER_RUNNERS"\n'
    ahead += 'choose "$HOSTLER_RUNNERS"\n'
    return Needs(usual_tools=("bash", "git", "tar"), script=ahead if downloads else "")


def _choosing(installed: str, downloads: str) -> str:
    return assign(installed=installed, downloads=downloads) + compact(_shell("choose.sh"))


def _shell(file: str) -> str:
    return files(__package__).joinpath(file).read_text()
