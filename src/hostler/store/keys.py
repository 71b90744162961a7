"""The installation's key, which encrypts runners' credentials and from which tokens derive.

It is kept outside the database, so a copy of the database alone holds no secret.
"""

import hmac
import json
import os
import re
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hostler.errors import StateError
from hostler.settings import decode_text
from hostler.store.files import StateFiles, write_private

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_KEY_BYTES = 32
_NONCE_BYTES = 12


class Key:
    def __init__(self, material: bytes) -> None:
        self._material = material

    @classmethod
    def parse(cls, text: str) -> "Key":
        if not re.fullmatch(f"[0-9a-fA-F]{{{2 * _KEY_BYTES}}}", text.strip()):
            raise ValueError("must be 64 hexadecimal digits; `openssl rand -hex 32` makes a key")
        return cls(bytes.fromhex(text.strip()))

    @classmethod
    def read(cls, files: StateFiles) -> "Key | None":
        """Read the key file beside an SQLite state. Return None if there is none."""
        return cls.from_file(files.key)

    @classmethod
    def from_file(cls, path: Path) -> "Key | None":
        try:
            with path.open("rb") as file:
                return cls.parse(decode_text(file.read(200)))
        except FileNotFoundError:
            return None
        except OSError as error:
            raise StateError(f"cannot read {path}: {error.strerror}") from None
        except ValueError:
            remedy = "restore it from a backup, or remove it"
            raise StateError(f"{path} is damaged; {remedy}") from None

    @classmethod
    def create(cls, files: StateFiles) -> "Key":
        key = cls.new()
        key.write(files)
        return key

    @classmethod
    def new(cls) -> "Key":
        return cls(os.urandom(_KEY_BYTES))

    @property
    def text(self) -> str:
        return self._material.hex()

    def write(self, files: StateFiles) -> None:
        write_private(files.key, f"{self.text}\n".encode())

    def _derive(self, purpose: bytes) -> bytes:
        return hmac.digest(self._material, purpose, "sha256")

    @property
    def secret(self) -> bytes:
        """A derived secret for making tokens. It cannot decrypt credentials."""
        return self._derive(b"secret")

    @property
    def check(self) -> str:
        """A derived value that identifies the key without revealing it."""
        return self._derive(b"check").hex()

    @cached_property
    def _cipher(self) -> "AESGCM":
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        return AESGCM(self._derive(b"credentials"))

    def seal(self, credentials: Any, runner: str) -> bytes:
        """Encrypt credentials, bound to the runner's name."""
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(
            nonce, json.dumps(credentials).encode(), runner.encode()
        )

    def unseal(self, sealed: bytes, runner: str) -> Any:
        """Decrypt credentials. Return None unless this key sealed them for this runner."""
        from cryptography.exceptions import InvalidTag

        nonce, box = sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:]
        try:
            return json.loads(self._cipher.decrypt(nonce, box, runner.encode()).decode())
        except (InvalidTag, ValueError):
            return None


def mark_of(check: str | None) -> int:
    """Shorten a key's `check` to fit in an SQLite file's header. 0 stands for no key."""
    return int(check[:7], 16) + 1 if check else 0


def key_of_file(files: StateFiles, given: Key | None) -> Key | None:
    """Return an SQLite state's key, or None if it has none yet. `given` is `server.state_key`."""
    beside = Key.read(files)
    if given and beside and given.check != beside.check:
        raise StateError(
            f"server.state_key is not this state's key, which is in {files.key}; move that file "
            'to a safe place and set state_key = "file:PATH", or remove state_key'
        )
    return given or beside
