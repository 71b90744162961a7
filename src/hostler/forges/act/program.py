"""Shell that finds or fetches the runner program, and writes its config file."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from shlex import quote
from typing import Any

import yaml

from hostler.forges.act.config import ActConfig
from hostler.guest.scripts import fetched_ahead

# Gitea's runner gives its limit to `sleep`, from a million with an exponent, which BusyBox refuses.
MAX_LIMIT = 999_000

# Both runners say this, at the level "info", before they prepare anything for a job.
TASK_LINE = "task [0-9]+ repo is "

_VARIABLE = re.compile(r"@HOSTLER:(PWD|check|engine|hosts|HOSTLER_CA_BUNDLE|HOSTLER_WORK)@")

_FETCH = """\
runner={find}
if [ -z "$runner" ]; then
    case $(uname -s)-$(uname -m) in
    Linux-x86_64 | Linux-amd64) arch=amd64 sum={amd64} ;;
    Linux-aarch64 | Linux-arm64) arch=arm64 sum={arm64} ;;
    *) echo "no {name} is fetched for $(uname -sm): install it and set \\`runner\\`" >&2; exit 1 ;;
    esac
    url={stem}-linux-$arch
{digest}
    runner=$PWD/{name}
    hostler_fetch "$url" "$sum" "$runner"
    chmod +x "$runner"
fi
"""
_PUBLISHED_DIGEST = """\
    if command -v curl >/dev/null; then
        sum=$(curl -fsSL --retry 3 --max-time 60 "$url.sha256") || sum=
    else
        sum=$(timeout 60 wget -q -O - "$url.sha256") || sum=
    fi
    sum=${sum%%[!0-9a-f]*}
    [ ${#sum} = 64 ] || { echo "no digest at $url.sha256: check runner_version" >&2; exit 1; }"""
_PINNED_DIGEST = """\
    [ -n "$sum" ] || { echo "runner_sha256 has no digest for linux-$arch" >&2; exit 1; }"""


@dataclass(frozen=True, slots=True)
class Release:
    """Where one version of a runner program is downloaded from."""

    names: tuple[str, ...]  # of the program, the usual one first
    stem: str  # its URL, up to the system's name


def find_runner(config: ActConfig, release: Release) -> str:
    """Return shell that sets $runner, fetching the program into the current folder if need be."""
    if config.runner:
        return f"runner={quote(config.runner)}\n"
    pinned = config.runner_sha256
    places = (*release.names, f"{fetched_ahead(release.stem, str(pinned))}/{release.names[0]}")
    return _FETCH.format(
        find=f"$({' || '.join(f'command -v {place}' for place in places)} || true)",
        name=release.names[0],
        stem=quote(release.stem),
        amd64=quote(pinned.get("linux-amd64", "")),
        arm64=quote(pinned.get("linux-arm64", "")),
        digest=_PINNED_DIGEST if pinned else _PUBLISHED_DIGEST,
    )


def fetch_ahead(config: ActConfig, release: Release) -> str:
    """Return shell that fetches the program into $HOSTLER_RUNNERS, before any job."""
    if config.runner:
        return ""
    place = fetched_ahead(release.stem, str(config.runner_sha256))
    return f"set -e\nmkdir -p {place}\ncd {place}\n{find_runner(config, release)}"


def limit(max_job_time: float) -> str:
    """Return the runner's own job time limit, which must not end a job before the pool's does."""
    return f"{min(max_job_time + 3600, MAX_LIMIT):.0f}s"


def write_private(file: str, text: str) -> str:
    """Return shell that writes a private file.

    `printf` is built in, so `ps` never shows the text.
    """
    return f"(umask 077 && printf %s {quote(text)} >{file})\n"


def variable(name: str) -> str:
    """Return a placeholder that `write_config` replaces with a shell variable on the machine."""
    return f"@HOSTLER:{name}@"


class _Dumper(yaml.SafeDumper):
    """Puts values that hold a placeholder in single quotes, where only a quote needs escaping."""

    def choose_scalar_style(self) -> str:
        style: str = super().choose_scalar_style()
        text = self.analysis.scalar if self.analysis else ""
        return "'" if not style and _VARIABLE.search(text) else style


def write_config(config: Mapping[str, Any]) -> str:
    """Return shell that writes config.yaml. The table `cache` comes last, so lines can be added."""
    tables = dict(sorted(config.items(), key=lambda table: table[0] == "cache"))
    text = yaml.dump(tables, Dumper=_Dumper, allow_unicode=True, width=1 << 30, sort_keys=False)
    words = "".join(
        f""""$(printf %s "${part}" | sed "s/'/''/g")\"""" if odd % 2 else quote(part)
        for odd, part in enumerate(_VARIABLE.split(text))
    )
    return f"(umask 077 && printf %s {words} >config.yaml)\n"


def runner_config(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Return the runner's config: hostler's defaults, with each layer merged over them in turn."""
    # By default the slots of a machine would share both directories, and one would lock the cache.
    config: dict[str, Any] = {
        "runner": {"env_file": ".env"},
        "container": {"docker_host": variable("engine")},
        "cache": {"dir": f"{variable('PWD')}/cache"},
        "host": {"workdir_parent": variable("HOSTLER_WORK")},
    }
    for layer in layers:
        config = _merged(config, layer)
    level = str(config.get("log", {}).get("level")).lower()
    # A quieter runner would not print the line that the probe looks for.
    return _merged(config, {"log": {"level": level if level in ("debug", "trace") else "info"}})


def secrets_in(config: Mapping[str, Any]) -> Iterator[str]:
    """Yield the values whose keys end in "secret", "token" or "password"."""
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from secrets_in(value)
        elif value and isinstance(value, str) and re.search(r"(?i)(secret|token|password)$", key):
            yield value


def _merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in over.items():
        both = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        result[key] = _merged(base[key], value) if both else value
    return result
