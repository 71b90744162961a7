"""Find out, before the first job, whether a container can get the cloud role of its host."""

import asyncio
import time
from collections.abc import Mapping
from typing import Any

from hostler.errors import Misconfigured
from hostler.providers.docker.engine import Engine, unless_missing
from hostler.providers.docker.networks import MADE

ADDRESS = "169.254.169.254"
FOUND = 77
# It asks as AWS, Google Cloud and Azure expect, all at once, and keeps no answer.
PROBE = f"""\
unset http_proxy HTTP_PROXY all_proxy ALL_PROXY
at=http://{ADDRESS}
get() {{
  if command -v curl; then curl -qfs --connect-timeout 1 -m 5 -H "$2" "$at/$1"
  else timeout 3 wget -qO- --header "$2" "$at/$1"; fi >/dev/null 2>&1 && echo role
}}
aws() {{ get latest/meta-data/iam/security-credentials/ "$1"; }}
found=$(
  aws 'Accept: */*' &
  header=X-aws-ec2-metadata-token
  token=$(curl -qfs -m 1 -X PUT -H "$header-ttl-seconds: 9" $at/latest/api/token) &&
    aws "$header: $token" &
  get computeMetadata/v1/instance/service-accounts/default/token 'Metadata-Flavor: Google' &
  query='api-version=2018-02-01&resource=https://management.azure.com/'
  get "metadata/identity/oauth2/token?$query" 'Metadata: true' &
  wait
)
[ -z "$found" ] || exit {FOUND}
"""
REFUSAL = (
    "a container can get this host's cloud role, and so could any job; close the way with "
    f"`iptables -I FORWARD -d {ADDRESS} -p tcp --dport 80 -j REJECT` (on Docker, in the chain "
    "DOCKER-USER), or give jobs the role with `cloud_role = true`"
)


class CloudRole:
    """Runs a probe container once for each network, and remembers the networks that are safe."""

    def __init__(self, engine: Engine, owner_labels: Mapping[str, str]) -> None:
        self._engine = engine
        self._owner_labels = owner_labels
        self._closed: set[str | None] = set()
        self._asking = asyncio.Lock()

    async def refuse_if_open(self, machine: Mapping[str, Any], network: str | None) -> None:
        """Raise `Misconfigured` if a container like this one can get the host's cloud credentials.

        `machine` is the body of its create, and `network` the network that its pool names.
        """
        mode = machine["HostConfig"].get("NetworkMode", "none")
        if mode in ("host", "none") or mode.startswith("container:"):
            return  # the operator has given it the host's own ways, or it has none
        async with self._asking:
            if network not in self._closed:
                if await self._exit_code(machine) == FOUND:
                    raise Misconfigured(REFUSAL)
                self._closed.add(network)

    async def _exit_code(self, machine: Mapping[str, Any]) -> int:
        labels = {**self._owner_labels, MADE: str(time.time())}
        body = {**machine, "Cmd": ["/bin/sh", "-c", PROBE], "Labels": labels}
        with self._engine.errors(f"start a container of image {machine['Image']}"):
            made = await self._engine.client.containers.create(body)
            try:
                await made.start()
                return int((await made.wait())["StatusCode"])
            finally:
                with unless_missing():
                    await made.delete(force=True, v=True)
