"""The input and output of a provider executable, in interface v0.1.0. No I/O."""

import base64
import gzip
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hostler.core.reports import Power, Sighting
from hostler.errors import AdapterError, Misconfigured, NoCapacity, Throttled
from hostler.guest import scripts
from hostler.providers.garm.config import InstanceOptions

# cloud-init runs this as the user `runner` and waits for it, so it leaves the guest behind and
# returns. It is a Go template too: the script is packed so that no "{{" of its own shows.
LOADER = """\
#!/bin/sh
set -e
[ "$0" != /install_runner.sh ] || export HOSTLER_MAY_HALT=1 HOSTLER_GRACE=90
home="${HOME:-/tmp}/.hostler"
export HOSTLER_DIR="$home/guest" HOSTLER_BOOT="$home/boot.sh"
mkdir -p "$HOSTLER_DIR"
chmod 700 "$home"
base64 -d <<'END' | gzip -d >"$home/boot.sh"
@SCRIPT@
END
cat >"$home/root.sh" <<'ROOT'
@ROOT@ROOT
start='[ -z "${HOSTLER_MAY_HALT:-}" ] || sudo -n sh "$0" || exec sudo -n poweroff
exec sh "$HOSTLER_BOOT"'
detach=$(command -v setsid || echo nohup)
"$detach" sh -c "$start" "$home/root.sh" </dev/null >>"$home/boot.log" 2>&1 &
"""
# Nothing starts the guest after a reboot, so nothing else would ever halt the machine.
_HALT_AT_REBOOT = """\
halter=/var/lib/cloud/scripts/per-boot/zzzz-hostler
mkdir -p "${halter%/*}"
printf '#!/bin/sh\\n[ "$(readlink -f /var/lib/cloud/instance)" != "%s" ] || poweroff\\n' \\
"$(readlink -f /var/lib/cloud/instance)" >"$halter" && chmod 700 "$halter" && sync "$halter"
"""
# An executable may run the script anywhere, even on this host. Only a machine that cloud-init
# set up from GARM's user data is ours to power off.
HALT = '[ -z "${HOSTLER_MAY_HALT:-}" ] || sudo -n poweroff'
UNUSED_URL = "https://hostler.invalid/hostler"  # some executables insist on a well-formed one

POWER = {
    "running": Power.RUNNING,
    "stopped": Power.STOPPED,
    "error": Power.BROKEN,
    "pending_delete": Power.DELETING,
    "pending_force_delete": Power.DELETING,
    "deleting": Power.DELETING,
}
# No exit code tells these apart, only the cloud's own words. The first match counts.
CAUSES = (
    (Throttled, r"requestlimitexceeded|throttl|too ?many ?requests|rate[ _]?limit|rate exceeded"),
    (
        NoCapacity,
        r"quota|insufficient\w*(capacity|addresses)|out of (host )?capacity|no valid host"
        r"|resource_pool_exhausted|allocationfailed|skunotavailable|limit[ _]?exceeded"
        r"|resource_unavailable|placement_error|error during placement|overconstrained\w*request"
        r"|sold out|out of stock|stockout|no (spare |available )?capacity|max\w*countexceeded"
        r"|(insufficient|not enough) (\w+ )?(capacity|resources|hosts|servers)|spotmaxpricetoolow"
        r"|reached (the )?maximum number|no suitable cluster member|no provisionable"
        r"|no space left|not have enough resources|unfulfillablecapacity"
        r"|instance in error state",  # the OpenStack executable drops Nova's "no valid host"
    ),
    (
        Misconfigured,
        r"unauthori[sz]ed|not ?authori[sz]ed|forbidden|denied|authenticat|authfailure|credential"
        r"|not ?found|(n't|not) (be found|exist)|invalid|malformed|extra ?specs|schema"
        r"|failed to find (flavor|image|network|tools)"
        r"|(access|load|pars|decod|validat)\w* (the )?config|x509",
    ),
)
# How GetInstance says that there is no such instance. A host or a file that is missing is not that.
NO_SUCH_INSTANCE = re.compile(
    r"no such (instance|server|pod)|no matching pod|failed to find server with name"
    r"|(instance|server|pod|device)s?(:|[ /]\S+)? (was |could )?not (be )?found"
    r"|InvalidInstanceID\.NotFound|Resource(Group)?NotFound|NotAuthorizedOrNotFound",
    re.IGNORECASE,
)
OUTAGE = re.compile(
    r"unavailable|timeout|timed out|deadline exceeded|dial tcp|no such host|unreachable|\bEOF\b"
    r"|connection re(set|fused)|bad gateway|(internal|backend) ?(server )?error|oauth2"
    r"|(error|response|code):? (40[13]|5\d\d)\b|unauthori[sz]ed|forbidden|denied|permission"
    r"|authenticat|credential|x509",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Instance:
    sighting: Sighting
    address: str = ""


def pack(boot_script: str) -> str:
    return base64.b64encode(gzip.compress(boot_script.encode(), mtime=0)).decode()


def bootstrap(
    name: str, pool_id: str, image: str, flavor: str, options: InstanceOptions, boot_script: str
) -> dict[str, Any]:
    """Return the input of CreateInstance."""
    packed = pack(boot_script)
    as_root = scripts.part("shutdown") + _HALT_AT_REBOOT
    as_root += "exit 0\n" if options.metadata_for_jobs else scripts.part("close")
    loader = LOADER.replace("@ROOT@", as_root).replace("@SCRIPT@", packed)
    template = base64.b64encode(loader.encode()).decode()
    withheld = () if options.metadata_for_jobs else options.roles
    architecture = "x64" if options.arch == "amd64" else options.arch
    tool = {"os": "linux", "architecture": architecture}
    return {
        "name": name,
        "pool_id": pool_id,
        "os_type": "linux",
        "arch": options.arch,
        "image": image,
        "flavor": flavor,
        "tools": [tool | {"download_url": UNUSED_URL, "filename": "unused"}],  # never fetched
        "repo_url": UNUSED_URL,
        "callback-url": UNUSED_URL,
        "metadata-url": UNUSED_URL,
        # The k8s executable has no user data, but gives this to the pod as $BEARER_TOKEN.
        "instance-token": packed,
        "labels": [],
        "ssh-keys": list(options.ssh_keys),
        "extra_specs": {
            "disable_updates": True,  # else every package is upgraded before the guest starts
            **{key: value for key, value in options.extra_specs.items() if key not in withheld},
            "runner_install_template": template,
        },
    }


def cause_of(text: str) -> type[AdapterError] | None:
    """Return the kind of error that a cloud's message stands for, if it is a known one."""
    return next((kind for kind, words in CAUSES if re.search(words, text, re.IGNORECASE)), None)


def readable(text: str) -> str:
    """Return error text as one short line, without the boot data that some clouds echo in it."""
    text = " ".join(re.sub(r"[A-Za-z0-9+/=]{60,}", "[...]", text).split())
    return text if len(text) <= 600 else f"{text[:200]} ... {text[-400:]}"


def instances(output: bytes) -> list[Instance]:
    """Read one instance, a list of them, or the `null` that Go makes of an empty list."""
    try:
        data = json.loads(output)
        rows = [] if data is None else data if isinstance(data, list) else [data]
        return [_instance(row) for row in rows if row.get("status") != "deleted"]
    except (TypeError, AttributeError, KeyError, RecursionError) as error:
        raise ValueError("not instances") from error


def _instance(row: Mapping[str, Any]) -> Instance:
    # Executables also answer "unknown", states of their own, or none. Those must end nothing.
    power = POWER.get(row.get("status") or "", Power.STARTING)
    fault = readable(base64.b64decode(row.get("provider_fault") or "").decode(errors="replace"))
    if power is Power.BROKEN and cause_of(fault) is NoCapacity:
        power = Power.NO_CAPACITY
    addresses = sorted(row.get("addresses") or (), key=lambda entry: entry.get("type") != "public")
    ref = str(row.get("provider_id") or row["name"])
    sighting = Sighting(str(row.get("name", "")), power, ref, fault, final=power is Power.STOPPED)
    return Instance(sighting, addresses[0].get("address", "") if addresses else "")
