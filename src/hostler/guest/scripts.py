"""Build shell text: the guest, joined from its parts in sh/, and the tasks that it runs."""

import hashlib
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from importlib.resources import files

from hostler.errors import Refused
from hostler.guest.launch import Launch, Preparation
from hostler.guest.protocol import PREPARATION, signal_name

MAX_COMMAND = 4 * 1024 * 1024  # characters of a caller's script, arguments and environment
BAKED = "/opt/hostler"  # what a baked image keeps
BAKED_RUNNERS = f"{BAKED}/runners"
VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# These files of sh/ hold only functions, for the bootstrap script and the recipe.
_LIBRARY = (
    *("users", "prepare", "switch", "trust", "system_trust"),
    *("packages", "recipe", "docker", "private_engine", "shared_engine"),
)
_FUNCTION = re.compile(r"(?m)^(?:#.*\n)*(\w+)\(\) (?:\{ .*\}|[{(]\n(?:.*\n)*?[})].*)\n")
_TRAILING_COMMENT = re.compile(r' # [^"]*$')
_CONNECTED_ONLY = re.compile(r"(?m)^.* # connected\n")
_OPTIONAL = "#optional"
# A machine keeps the guest that it booted with, which may be one that sets neither.
FOR_OLDER_GUESTS = """\
[ -n "$HOSTLER_WORK" ] || { export HOSTLER_WORK="$PWD/w" HOSTLER_NOTICE="$PWD/n"; mkdir w; }
"""


@cache
def source(file: str) -> str:
    """Return one file of sh/, without the lines that are there for the linter."""
    text = (files("hostler.guest") / "sh" / file).read_text(encoding="utf-8")
    return re.sub(r"(?m)^ *#(!| shellcheck ).*\n", "", text)


@cache
def relay() -> str:
    """Return shell that writes the Docker relay's files to $state/relay."""
    folder = files("hostler.guest") / "relay"
    texts = sorted((file.name, file.read_text(encoding="utf-8")) for file in folder.iterdir())
    return 'mkdir -p "$state/relay"\n' + "".join(write(f"relay/{n}", text) for n, text in texts)


@cache
def part(name: str) -> str:
    """Return one file of sh/ in compact form."""
    return compact(source(f"{name}.sh"))


def compact(text: str) -> str:
    """Return shell without its indentation, blank lines and comments. Boot data is scarce."""
    lines = (_TRAILING_COMMENT.sub("", line).strip() for line in text.splitlines())
    return "".join(f"{line}\n" for line in lines if line and not line.startswith("#"))


@cache
def _library() -> dict[str, str]:
    """Return the source of each function in `_LIBRARY`, with the comment above it."""
    return {m[1]: m[0] for name in _LIBRARY for m in _FUNCTION.finditer(source(f"{name}.sh"))}


@cache
def _calls(function: str) -> frozenset[str]:
    return _named_in(compact(_library()[function]))


def _named_in(script: str) -> frozenset[str]:
    return frozenset(_library().keys() & re.findall(r"\w+", script))


def functions_for(script: str) -> str:
    """Return the source of the library's functions that a script needs, and of no others."""
    needed: set[str] = set()
    found = set(_named_in(script))
    while found:
        needed |= found
        found = {callee for name in found for callee in _calls(name)} - needed
    return "".join(f"{text}\n" for name, text in _library().items() if name in needed)


def assign(**values: str) -> str:
    return "".join(f"{name}={shlex.quote(value)}\n" for name, value in values.items())


def exports(env: Mapping[str, str]) -> str:
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in env.items())


def write(file: str, text: str) -> str:
    """Return shell that writes `text`, which must end in a line break, to a file in $state."""
    end = f"END_{digest(text)}"  # no text can hold its own digest
    return f"cat >\"$state/{file}\" <<'{end}'\n{text}{end}\n"


def without_files(script: str) -> str:
    """Return the script without the texts that `write` has put in it."""
    return re.sub(r"(?ms)<<'(END_\w+)'$.*?^\1$", "", script)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def fetched_ahead(*release: str) -> str:
    """Return a shell word for the directory of a release that was fetched before the first job."""
    return f'"${{HOSTLER_RUNNERS:-{BAKED_RUNNERS}}}"/{digest(" ".join(release))}'


@cache
def guest(*, calls_home: bool, virtual: bool = False) -> str:
    """Return the whole guest. The stub knows by its last line that a download is complete.

    With `virtual`, it is for a virtual machine, and lacks what measures a container.
    """
    tasks = source("tasks.sh") if calls_home else _CONNECTED_ONLY.sub("", source("tasks.sh"))
    meter = part("meter") if virtual else part("meter") + part("meter_cgroup")
    mode = part("calls") + part("guest") if calls_home else part("one_job")
    return compact(tasks) + meter + mode + '"$@" #hostler\n'


def without_meter(boot_script: str) -> str:
    """Return a virtual machine's boot script without the part that measures its job."""
    return boot_script.replace(part("meter"), "", 1)


def optional(line: str) -> str:
    """Mark a line of a launch that a machine can do without, if its boot data is too large."""
    return f"{line} {_OPTIONAL}\n"


def without_optional(boot_script: str) -> str:
    return re.sub(rf"(?m)^.* {_OPTIONAL}\n", "", boot_script)


def runner_script(launch: Launch, slot: int = 0) -> str:
    return f"export HOSTLER_SLOT={slot}\n{FOR_OLDER_GUESTS}{with_fetch(launch.script)}"


def runner_task(task: str, launch: Launch, slot: int = 0) -> tuple[str, ...]:
    """Return the arguments of the guest's `start` for a runner."""
    secrets = _to_redact(launch.secrets)
    script = runner_script(launch, slot)
    drains = str(int(launch.stop_drains))
    words = task, task, signal_name(launch.stop_signal), drains, script, launch.probe, secrets
    return (*words, "keep") if launch.keeps_workspace else words


def preparation_task(preparation: Preparation) -> tuple[str, ...]:
    """Return the arguments of the guest's `start` for the bootstrap script."""
    script, secrets = with_fetch(preparation.script), _to_redact(preparation.secrets)
    if preparation.after_reboot:
        script += write("reboot.secrets", secrets) + write("reboot", preparation.after_reboot)
    return PREPARATION, PREPARATION, "TERM", "0", script, "", secrets


def command_task(
    task: str, directory: str, slot: int, command: str | Sequence[str], env: Mapping[str, str]
) -> tuple[str, ...]:
    """Return the arguments of the guest's `start` for a lease's command, or raise `Refused`."""
    if not isinstance(command, str) and not command:
        raise Refused("the command is empty")
    script = ""
    for name, value in {"HOSTLER_SLOT": str(slot), **env}.items():
        if not VARIABLE.fullmatch(name):
            raise Refused(f"{name[:80]!r} cannot be the name of an environment variable")
        script += f"export {name}={shlex.quote(value)}\n"
    script += command if isinstance(command, str) else f"exec {shlex.join(command)}\n"
    if len(script) > MAX_COMMAND:
        raise Refused(f"the command and its environment are over {MAX_COMMAND} characters long")
    if re.search("[\0\ud800-\udc7f\udd00-\udfff]", script):
        raise Refused("a command and its environment cannot hold a NUL or broken Unicode")
    return task, directory, "TERM", "0", script, "", ""


def _to_redact(secrets: Iterable[str]) -> str:
    """Return the secrets as lines, longest first.

    The guest redacts by line, and one may hold another.
    """
    lines = {line.strip() for secret in secrets for line in secret.splitlines()} - {""}
    return "".join(f"{line}\n" for line in sorted(lines, key=lambda s: (-len(s), s)))


def with_fetch(script: str) -> str:
    """Return the script, preceded by the function `hostler_fetch` if it uses that."""
    return part("fetch") + script if "hostler_fetch" in script else script
