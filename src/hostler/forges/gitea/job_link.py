"""Have Gitea's runner print the link to a job's page, in ways that cannot fail or change the job.

The runner prints its name and its labels. But workflows put `runner.name` in keys and file names,
and Gitea shows the labels to other repositories. A hook that is missing fails the job, and no
script of ours is in a job's container.
"""

import shlex
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import quote

from hostler.core.job_messages import link_line
from hostler.guest.scripts import optional

_HOOK_VARIABLE = "ACTIONS_RUNNER_HOOK_JOB_STARTED"
# The job gets back the PATH that it would have had.
_HOOK = """\
#!/bin/sh\\necho "%s"; echo "PATH=${PATH#"${0%%/*}":}" >>"$GITHUB_ENV"; rm -f "$0"; :\\n"""


def add(settings: dict[str, Any], link: str, on_machine: bool) -> str:
    """Add to the runner's config, and return shell to run before the runner starts."""
    if not link:
        return ""
    line = link_line(quote(link, safe=":/[]%"))
    _as_ignored_volume(settings["container"], line)
    return _as_hook(settings["runner"], line) if on_machine else ""


def _as_ignored_volume(container: dict[str, Any], line: str) -> None:
    """For a job in a container: the runner names each volume that it leaves out."""
    name = f"{line} (a note from hostler)"
    allowed = map(str, container.get("valid_volumes") or ())
    if not any(fnmatchcase(name, pattern) or "{" in pattern for pattern in allowed):
        mount = f"--mount=type=volume,target=/hostler-note,source={name}"
        container["options"] += f" {shlex.quote(mount)}"


def _as_hook(runner: dict[str, Any], line: str) -> str:
    """For a job on the machine: the hook is `true`, which every image has, and ours comes first."""
    hooks = runner.get("hooks") or {}
    may_have_own = _HOOK_VARIABLE in (runner.get("envs") or ()) or runner["env_file"] != ".env"
    if hooks.get("job_started") or may_have_own:
        return ""
    runner["hooks"] = {**hooks, "job_started": "true"}
    return optional(
        f"mkdir hook && printf {shlex.quote(_HOOK)} {shlex.quote(line)} >hook/true && "
        "chmod +x hook/true && [ -x hook/true ] && PATH=$PWD/hook:$PATH"
    )
