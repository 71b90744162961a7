"""Turn a guest's readings into a job's `Usage`. `sh/meter.sh` and `relay/usage.js` take them.

They come as words of the form `name=number`, with times in hundredths of a second and sizes in KiB.
A job can often forge them. So a word that is malformed or beyond belief is left out, and never
makes the report fail, since that holds the runner's exit too.
"""

import re

from hostler.core.reports import Usage

MAX_LENGTH = 1000
_WORD = re.compile(r"([a-z_]{1,32})=([0-9]{1,15})")
_MAX_TIME = 100 * 366 * 86400
_MAX_CPUS = 8192
_MAX_SIZE = 2**40  # a pebibyte
_MOST = {
    "time": _MAX_TIME,
    "cpu": _MAX_TIME * _MAX_CPUS,
    "cpu_limit": 100 * _MAX_CPUS,
    "memory": _MAX_SIZE,
    "memory_limit": _MAX_SIZE,
    "disk": _MAX_SIZE,
    "kills": 1_000_000,
}
_USES = ("cpu", "memory", "disk", "kills")


def parse(text: str) -> Usage | None:
    """Return what a job used, or None if the readings do not say over what time."""
    read = _readings(text)
    if "time" not in read:
        return None
    used = _of_the_job(read)
    cpu, cpus = used.get("cpu"), read.get("cpu_limit")
    if cpu is not None and cpu > (read["time"] + 100) * _MAX_CPUS:
        cpu = None
    return Usage(
        seconds=read["time"] / 100,
        cpu_seconds=None if cpu is None else cpu / 100,
        peak_memory=_in_bytes(used.get("memory")),
        disk=_in_bytes(used.get("disk")),
        oom_kills=used.get("kills"),
        memory_limit=_in_bytes(read.get("memory_limit")) or None,
        cpu_limit=cpus / 100 if cpus and "memory_limit" in read else None,
    )


def _readings(text: str) -> dict[str, int]:
    words = filter(None, map(_WORD.fullmatch, text[:MAX_LENGTH].split(" ")))
    return {
        name: int(digits)
        for name, digits in (word.groups() for word in words)
        if int(digits) <= _MOST.get(name.removeprefix("relay_").removeprefix("engine_"), 1)
    }


def _of_the_job(read: dict[str, int]) -> dict[str, int]:
    """Combine the machine's figures with those of the job's containers. Leave out what is unknown.

    - `shared`: the machine's figures take in more than this job.
    - `partial`: they miss containers that nothing has measured.
    - `relay`: it had containers beside the machine. With `relay_only`, all its steps ran there.
    """
    own = {} if read.get("shared") else {key: read[key] for key in _USES if key in read}
    if read.get("partial"):
        own = {"kills": own["kills"]} if "kills" in own else {}
    if "engine_kills" in read and "kills" in own:
        own["kills"] = max(own["kills"], read["engine_kills"])
    if not read.get("relay"):
        return own
    beside = {key: read[f"relay_{key}"] for key in _USES if f"relay_{key}" in read}
    if not own and read.get("relay_only"):
        return beside
    both = {key: own[key] + beside[key] for key in own.keys() & beside.keys()}
    if "memory" in both:  # the limit holds for the machine, and again for its containers
        both["memory"] = max(own["memory"], beside["memory"])
    if kills := own.get("kills", 0) + beside.get("kills", 0):
        both["kills"] = kills
    return both


def _in_bytes(kib: int | None) -> int | None:
    return None if kib is None else kib * 1024
