"""The Proxmox VE provider: each machine is a clone of a template. Start with `provider.py`.

A create takes several calls, and hostler may die between any two. So the first of them, the clone,
already marks the VM as ours, and all that follows can be found from the machine's id alone.

- `ownership.py`: a VM's id, and the description that says whose it is.
- `cluster.py`: find, clone and destroy VMs.
- `templates.py`, `placement.py`: which nodes can clone an image, and which of them has room.
- `hardware.py`: the settings that a new clone gets.
- `seeds.py`: the CD-ROM images that carry the user data.
- `images.py`: save a machine as a template.
- `privileges.py`: what the token needs, for the live check.
- `api.py`, `wire.py`: the REST API and its tasks.
"""

from hostler.providers.proxmox.provider import Proxmox

__all__ = ["Proxmox"]
