"""Remove what a machine's jobs have left on a shared engine. The guest's relay labels it all."""

from contextlib import suppress
from typing import Any

from hostler.errors import AdapterError
from hostler.providers.docker.engine import Engine, unless_missing

LABEL = "hostler.left-by"


async def remove(engine: Engine, machine_id: str) -> None:
    """Remove the machine's containers, and then the networks and volumes that nothing else uses."""
    from aiodocker import DockerError

    def ours(labels: dict[str, str] | None) -> bool:  # the engine's filter is not relied on
        return (labels or {}).get(LABEL) == machine_id

    client: Any = engine.client  # its networks and volumes have no types
    filters = {"label": [f"{LABEL}={machine_id}"]}
    with engine.errors(f"remove what the jobs of {machine_id} left", write=True):
        for left in await client.containers.list(all=True, filters=filters):
            if ours(left["Labels"]):
                with unless_missing():
                    await left.delete(force=True, v=True)
        for network in await client.networks.list(filters=filters):
            if ours(network.get("Labels")):
                with suppress(DockerError):
                    await (await client.networks.get(network["Id"])).delete()
        for volume in (await client.volumes.list(filters=filters))["Volumes"] or ():
            if ours(volume.get("Labels")):
                with suppress(DockerError):
                    await (await client.volumes.get(volume["Name"])).delete()


async def try_to_remove(host: str, machine_id: str) -> None:
    """Like `remove`, but ignore errors. A local machine must be deleted even if Docker is down."""
    engine = Engine(host)
    with suppress(AdapterError):
        try:
            await remove(engine, machine_id)
        finally:
            await engine.close()
