"""Gives a lease's holder SSH access to its machine.

The guest installs a key for that lease and reads back the host key. So no key is in the boot data,
and the first connection can verify the host. The key is removed when the slot is cleared.
"""

import hmac
import re
from collections.abc import Callable
from dataclasses import replace

from cryptography.hazmat.primitives import serialization as formats
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from hostler.errors import Unavailable
from hostler.guest.hub import Execution
from hostler.guest.protocol import plain
from hostler.guest.scripts import assign, digest, part
from hostler.providers.port import ConnectInfo

MAX_REPLY = 16 * 1024
_USER = re.compile(r"^user ([\w.-]{1,64})$", re.MULTILINE | re.ASCII)
_HOST_KEY = re.compile(r"(?:ssh-ed25519|ecdsa-sha2-nistp\d{3}|ssh-rsa) [A-Za-z0-9+/]+=*")


def key_of(machine_id: str, directory: str, secret: bytes) -> Ed25519PrivateKey:
    """Derive the lease's SSH key, so that it survives a restart without being stored."""
    seed = hmac.digest(secret, f"ssh key {machine_id} {directory}".encode(), "sha256")
    return Ed25519PrivateKey.from_private_bytes(seed)


async def admit(
    info: ConnectInfo, key: Ed25519PrivateKey, start: Callable[[str], Execution], reused: bool
) -> ConnectInfo:
    """Install the key through the guest. Return `info` with the user, the key and the host key.

    On a reused machine the key cannot forward ports. A tunnel has no session to end, so it would
    stay open into a later lease.
    """
    public = key.public_key().public_bytes(formats.Encoding.OpenSSH, formats.PublicFormat.OpenSSH)
    reply, port = b"", info.port or 22
    names = assign(key=public.decode(), marker=f"HOSTLER_SSH_{digest(public.decode())}")
    scripts = assign(enter=names + part("ssh_enter"), revoke=names + part("ssh_revoke"))
    options = assign(port=str(port), limits="no-port-forwarding," if reused else "")
    async with start(names + scripts + options + part("ssh_admit")) as execution:
        execution.close_input()
        async for _, data in execution.output():
            reply = (reply + data)[:MAX_REPLY]
    text = plain(reply.decode(errors="replace"))
    user, host_keys = _USER.search(text), _HOST_KEY.findall(text)
    if not (user and host_keys):
        raise Unavailable(f"the machine has no sshd to let a caller into: {text[-300:]}")
    private = key.private_bytes(
        formats.Encoding.PEM, formats.PrivateFormat.OpenSSH, formats.NoEncryption()
    )
    host_key = min(host_keys, key=len)  # Ed25519 if it has one
    return replace(
        info, port=port, username=user[1], private_key=private.decode(), host_key=host_key
    )
