"""fakepve's imitation of Proxmox VE, on loopback. tests/providers/proxmox/cluster.py adds to it."""

import gzip
import json
import ssl
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
import trustme

from tests.support import TOOLS, free_port, listens, need, wait_for_service

FAKEPVE = TOOLS / "fakepve"
NODES = ("pve1", "pve2", "pve3")
LOGIN = {"username": "root@pam", "password": "the-password-of-the-tests"}


@dataclass
class FakePve:
    url: str
    trust: ssl.SSLContext
    schema: dict  # Proxmox's own, by path and method


@pytest.fixture(scope="module")
def fakepve():
    need((FAKEPVE / "ready").exists(), "fakepve (scripts/services/fakepve.sh)")
    (schema,) = FAKEPVE.glob("lib/*/site-packages/fakepve/data/pve-api.json.gz")
    port, authority, trust = free_port(), trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trust)
    with tempfile.TemporaryDirectory(prefix="fakepve-") as home:
        guests, pem, log = (Path(home, name) for name in ("guests.json", "pem", "log"))
        # It has the nodes that its guests name.
        first = [{"vmid": 100 + n, "name": node, "node": node} for n, node in enumerate(NODES)]
        guests.write_text(json.dumps({"guests": first}))
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
        command = [FAKEPVE / "bin/python", "-m", "fakepve", guests, "--time-scale=0"]
        command += ["--host=127.0.0.1", f"--port={port}", "--cert", pem, "--key", pem]
        with log.open("wb") as output:
            env = {"PVE_PASS": LOGIN["password"]}
            process = subprocess.Popen(command, env=env, stdout=output, stderr=output)
        try:
            wait_for_service(process, lambda: listens(port), log)
            paths = json.loads(gzip.decompress(schema.read_bytes()))["paths"]
            yield FakePve(f"https://127.0.0.1:{port}/api2/json", trust, paths)
        finally:
            process.kill()
            process.wait()
