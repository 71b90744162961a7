"""A VM's id, and the description that says whose it is.

Proxmox hands out the lowest free id, so its ids are reused at once, and a delete names only the id.
hostler derives each id from the VM's name instead, in a range that Proxmox does not hand out. So no
other VM is likely ever to get it, and a VM is found with no record of it. A name that fits its id
marks a VM as ours from its clone on, which takes no tags. The description says the same in words,
and outlasts a renaming. Both are read again before every change.
"""

import hashlib
import re
from dataclasses import dataclass
from typing import Literal

# Eight digits leave room in the names of a VM's network devices, which hold 15 characters.
IDS = range(10_000_000, 100_000_000)

Kind = Literal["machine", "image"]


@dataclass(frozen=True, slots=True)
class Owner:
    installation: str  # its name
    provider: str

    @property
    def mark(self) -> str:
        """Return a short form of the owner, for the names of files."""
        return self._digest().hex()[:10]

    def vmid(self, *names: str) -> int:
        return IDS[int.from_bytes(self._digest(*names)) % len(IDS)]

    def description(self, kind: Kind, name: str) -> str:
        return f"{self._prefix(kind)}{name}\n\nhostler manages this VM. Keep the line above."

    def named_in(self, description: str, kind: Kind) -> str:
        """Return the name of the machine or image of ours that this describes, or ""."""
        found = re.search(rf"^{re.escape(self._prefix(kind))}([a-z0-9-]+)\s*$", description, re.M)
        return found[1] if found else ""

    def _prefix(self, kind: Kind) -> str:
        return f"hostler name={self.installation} provider={self.provider} {kind}="

    def _digest(self, *names: str) -> bytes:
        return hashlib.sha256(
            "\0".join((self.installation, self.provider, *names)).encode()
        ).digest()
