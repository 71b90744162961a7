"""Starting GitHub's runner on a machine, and telling whether it has a job."""

from importlib.resources import files
from shlex import quote

from hostler.guest.launch import Launch

# The listener prints this line before it starts Runner.Worker, and long before any job hook.
# The worker's log is the second witness, should the output ever change.
PROBE = """\
grep -q '^[0-9-]* [0-9:]*Z: Running job: ' "$HOSTLER_LOG" 2>/dev/null && exit 0
for log in runner/_diag/Worker_*.log; do [ -e "$log" ] && exit 0; done
exit 1
"""


def render(jit_config: str, installed: str, downloads: str) -> Launch:
    settings = {"jit_config": jit_config, "installed": installed, "downloads": downloads}
    header = "".join(f"{name}={quote(value)}\n" for name, value in settings.items())
    body = files(__package__).joinpath("start.sh").read_text()
    return Launch(header + body, PROBE, secrets=(jit_config,))
