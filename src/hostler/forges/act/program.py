"""Shell that finds or fetches the runner program, and writes its files."""

import re
from collections.abc import Iterator, Mapping, Sequence
from shlex import quote
from typing import Any

import yaml

from hostler.forges.act.config import ActConfig

# The pool's `max_job_time` ends a job, and the runner's own 3 hours must not come first.
NO_LIMIT = "8760h"

# Both runners say this, at the level "info", before they prepare anything for a job.
TASK_LINE = "task [0-9]+ repo is "

_HERE = "@HOSTLER_DIRECTORY@"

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
        sum=$(wget -q -T 60 -O - "$url.sha256") || sum=
    fi
    sum=${sum%%[!0-9a-f]*}
    [ ${#sum} = 64 ] || { echo "no digest at $url.sha256: check runner_version" >&2; exit 1; }"""
_PINNED_DIGEST = """\
    [ -n "$sum" ] || { echo "runner_sha256 has no digest for linux-$arch" >&2; exit 1; }"""


def find_runner(config: ActConfig, names: Sequence[str], stem: str) -> str:
    """Shell that sets $runner. `stem` is the release's URL up to the system's name."""
    if config.runner:
        return f"runner={quote(config.runner)}\n"
    pinned = config.runner_sha256
    return _FETCH.format(
        find=f"$({' || '.join(f'command -v {name}' for name in names)} || true)",
        name=names[0],
        stem=quote(stem),
        amd64=quote(pinned.get("linux-amd64", "")),
        arm64=quote(pinned.get("linux-arm64", "")),
        digest=_PINNED_DIGEST if pinned else _PUBLISHED_DIGEST,
    )


def write_private(file: str, text: str) -> str:
    """Shell that writes a file. `printf` is built in, so no process gets the text as argument."""
    return f"(umask 077 && printf %s {quote(text)} >{file})\n"


def write_config(config: Mapping[str, Any]) -> str:
    text = yaml.safe_dump(dict(config), allow_unicode=True, width=1 << 30)
    # YAML puts these paths in single quotes, where only a quote needs escaping.
    words = '"$here"'.join(quote(part) for part in text.split(_HERE))
    return (
        """here=$(pwd | sed "s/'/''/g")\n"""
        f"(umask 077 && printf %s {words} >config.yaml)\n"
    )


def runner_config(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """The runner's config file: each layer merged into those before it."""
    # By default the slots of a machine would share both places, and one would lock the cache.
    config: dict[str, Any] = {
        "runner": {"timeout": NO_LIMIT},
        "cache": {"dir": f"{_HERE}/cache"},
        "host": {"workdir_parent": f"{_HERE}/work"},
    }
    for layer in layers:
        config = _merged(config, layer)
    level = str(config.get("log", {}).get("level")).lower()
    # A quieter runner would not print the line that the probe looks for.
    return _merged(config, {"log": {"level": level if level in ("debug", "trace") else "info"}})


def secrets_in(config: Mapping[str, Any]) -> Iterator[str]:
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
