"""The tags and metadata by which hostler finds its own servers and volumes."""

import hashlib
from dataclasses import dataclass

from hostler.providers.openstack.api import Json

OWNER = "hostler-owner"
MACHINE = "hostler-machine"
IMAGE = "hostler-image"
AWAKE = "hostler-awake"  # a tag that tells a server that has halted from one that was suspended


@dataclass(frozen=True, slots=True)
class Ownership:
    """Marks what one provider owns.

    Lists are filtered by a tag, which holds only 60 characters and so is a digest. The metadata has
    the full names, and decides.
    """

    installation: str
    provider: str

    @property
    def owner(self) -> str:
        return f"{self.installation}/{self.provider}"

    def tags(self, machine_id: str = "") -> list[str]:
        digest = hashlib.sha256(self.owner.encode()).hexdigest()[:24]
        return [f"{OWNER}:{digest}", *([f"hostler-id:{machine_id}"] if machine_id else [])]

    def metadata(self, machine_id: str = "") -> dict[str, str]:
        return {OWNER: self.owner} | ({MACHINE: machine_id} if machine_id else {})

    def on(self, items: list[Json], machine_id: str = "") -> list[Json]:
        """Return the items that are ours.

        A service that does not know a filter returns everything.
        """
        wanted = self.metadata(machine_id).items()
        return [i for i in items if machine_of(i) and wanted <= i["metadata"].items()]


def machine_of(item: Json) -> str:
    return str((item.get("metadata") or {}).get(MACHINE, ""))
