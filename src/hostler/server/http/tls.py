"""Reloads the operator's certificate when it is renewed, and tells TLS from plain HTTP."""

import hashlib
import logging
import socket
import ssl
from pathlib import Path

from hostler.config.certificates import first_certificate, server_context
from hostler.server.http.tls_transport import wait_until

PEER_NAME = "peer.hostler.invalid"
HANDSHAKE = b"\x16"  # how TLS begins, and no HTTP request does


async def speaks_tls(caller: socket.socket) -> bool:
    """Whether the caller's first byte begins a TLS handshake. The byte is left unread."""
    while True:
        try:
            return caller.recv(1, socket.MSG_PEEK) == HANDSHAKE
        except BlockingIOError:
            await wait_until(caller)
        except OSError:
            return False


class Certificate:
    """The operator's `tls_cert` and `tls_key`. Raises `ValueError` if they cannot be used."""

    def __init__(self, chain: Path, key: Path) -> None:
        self._chain, self._key = chain, key
        self._versions = self._file_versions()
        self.context = self._newest = server_context(chain, key)
        self.context.sni_callback = self._choose
        self.sha256 = hashlib.sha256(first_certificate(chain)).hexdigest()

    def renew(self) -> None:
        """Reload the files if they have changed. While they are unusable, keep the old ones."""
        if (versions := self._file_versions()) == self._versions:
            return
        self._versions = versions
        try:
            self._newest = server_context(self._chain, self._key)
        except ValueError as error:
            logging.getLogger("hostler.http").warning("the old certificate stays: %s", error)

    def _choose(
        self, connection: ssl.SSLObject | ssl.SSLSocket, name: str | None, _: object
    ) -> None:
        # Replicas have pinned the first certificate, so a renewal must not change it for them.
        if name != PEER_NAME:
            connection.context = self._newest

    def _file_versions(self) -> list[tuple[int, int, int]]:
        try:
            found = self._chain.stat(), self._key.stat()
        except OSError:
            return []
        return [(each.st_ino, each.st_mtime_ns, each.st_size) for each in found]
