"""The Hetzner Cloud provider: each machine is a server. Start with `provider.py`.

A project gets only 3,600 requests an hour, so lookups are cached and creates are rate-limited.

- `catalog.py`: resolve server types, locations and images.
- `defaults.py`: the firewall and SSH key that hostler makes.
- `pending_creates.py`: follow a new server until it has started or failed.
- `api.py`, `wire.py`: the REST API.
"""

from hostler.providers.hetzner.provider import Hetzner

__all__ = ["Hetzner"]
