"""The installation's key. It lies beside the database, so a copy of that alone holds no secret."""

import hmac
import json
import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

from hostler.errors import StateError
from hostler.store.files import StateFiles, write_private

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_KEY_BYTES = 32
_NONCE_BYTES = 12


class Key:
    def __init__(self, material: bytes) -> None:
        self._material = material

    @classmethod
    def read(cls, files: StateFiles) -> "Key | None":
        try:
            with files.key.open("rb") as file:
                material = bytes.fromhex(file.read(200).decode())
        except FileNotFoundError:
            return None
        except OSError as error:
            raise StateError(f"cannot read {files.key}: {error.strerror}") from None
        except ValueError:
            material = b""
        if len(material) != _KEY_BYTES:
            raise StateError(f"{files.key} is damaged; restore it from a backup, or remove it")
        return cls(material)

    @classmethod
    def create(cls, files: StateFiles) -> "Key":
        material = os.urandom(_KEY_BYTES)
        write_private(files.key, f"{material.hex()}\n".encode())
        return cls(material)

    def _derive(self, purpose: bytes) -> bytes:
        return hmac.digest(self._material, purpose, "sha256")

    @property
    def secret(self) -> bytes:
        """For making tokens. It cannot open what is sealed."""
        return self._derive(b"secret")

    @cached_property
    def _cipher(self) -> "AESGCM":
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        return AESGCM(self._derive(b"credentials"))

    def seal(self, credentials: Any, runner: str) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(
            nonce, json.dumps(credentials).encode(), runner.encode()
        )

    def unseal(self, sealed: bytes, runner: str) -> Any:
        """None unless it was sealed with this key, for this runner."""
        from cryptography.exceptions import InvalidTag

        nonce, box = sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:]
        try:
            return json.loads(self._cipher.decrypt(nonce, box, runner.encode()))
        except (InvalidTag, ValueError):
            return None


def read_secret(location: str) -> bytes:
    """A state's `Store.secret`, without its lock and without opening its database."""
    files = StateFiles.at(location)
    if key := Key.read(files):
        return key.secret
    raise StateError(f"there is no {files.key}; has `hostler run` been started with this config?")
