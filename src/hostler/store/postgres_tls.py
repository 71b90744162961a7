"""Makes libpq verify a PostgreSQL server beyond loopback. By default it would trust anyone."""

import os
import re
import ssl
from collections.abc import Mapping
from pathlib import Path

from hostler.util.addresses import is_loopback

UNVERIFIED = re.compile(
    "does not support SSL|certificate verify failed|does not match host name|root certificate file"
)
REMEDY = (
    "add ?sslrootcert=PATH to the URL for a private CA, or ?sslmode=prefer to connect unverified"
)


def verification(given: Mapping[str, object]) -> dict[str, str]:
    """Return the parameters to add to a URL's own. There are none if it sets `sslmode`."""
    hosts = given.get("hostaddr") or given.get("host") or os.environ.get("PGHOST", "")
    # libpq ignores these on a Unix socket.
    if "sslmode" in given or all(map(is_loopback, str(hosts).split(","))):
        return {}
    has_roots = (
        "sslrootcert" in given
        or "PGSSLROOTCERT" in os.environ
        or os.access(Path(os.environ.get("HOME", "/"), ".postgresql/root.crt"), os.F_OK)
    )
    # By path, since the driver's own OpenSSL may not know where this system keeps them.
    roots = {} if has_roots else {"sslrootcert": ssl.get_default_verify_paths().cafile or "system"}
    return {"sslmode": "verify-full", **roots}
