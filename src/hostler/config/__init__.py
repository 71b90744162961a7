"""Loads the config: from a TOML file to validated models, then to the core's spec and the adapters.

`loading.py` drives the first half, and reports every problem in one run (`problems.py`):

1. `reading.py` parses the TOML.
2. `validation.py` validates each table against its model: `models.py`, `server.py`,
   `machine_profile.py`, or an adapter's own, found by `plugins.py`. `values.py` has their value
   types.
3. `checks.py`, `fences.py` and the `*_checks.py` files check across keys and tables.

`cache_wiring.py` and `host_addresses.py` fill in the addresses that follow from other keys.

`assembly.py` is the second half. It builds the adapters and the core's `Spec`, with the hashes from
`digests.py` by which the core detects drift.

`schema.py` makes the JSON Schema. `certificates.py`, `own_certificate.py` and `forge_trust.py` deal
with TLS. Nothing here uses the network.
"""

from hostler.config.assembly import Setup, assemble
from hostler.config.loading import load, parse
from hostler.config.models import Config, PoolConfig
from hostler.config.server import ServerConfig

__all__ = ["Config", "PoolConfig", "ServerConfig", "Setup", "assemble", "load", "parse"]
