"""The TLS certificate that hostler makes for itself. Machines trust it by its pinned key.

It is derived, byte for byte, from the state's secret. So it is stored nowhere, and every replica,
restart and restored backup serves the same one.
"""

import base64
import hashlib
import hmac
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

NAME = "hostler"  # for a client that insists on checking one


class OwnCertificate:
    def __init__(self, state_secret: bytes) -> None:
        self._secret = state_secret

    @cached_property
    def _key(self) -> ec.EllipticCurvePrivateKey:
        """The private key. It is on P-256, which every build of curl supports."""
        curve = ec.SECP256R1()
        number = int.from_bytes(hmac.digest(self._secret, b"tls key", "sha512"))
        return ec.derive_private_key(number % (curve.group_order - 1) + 1, curve)

    @cached_property
    def pin(self) -> str:
        """The public key's hash, as curl's --pinnedpubkey takes it."""
        public = self._key.public_key().public_bytes(
            Encoding.DER, PublicFormat.SubjectPublicKeyInfo
        )
        return f"sha256//{base64.b64encode(hashlib.sha256(public).digest()).decode()}"

    @cached_property
    def pem(self) -> str:
        """The certificate. It never expires: a machine's clock may be wrong, and a pin is fixed."""
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, NAME)])
        certificate = (
            x509.CertificateBuilder(name, name, self._key.public_key())
            .serial_number(int.from_bytes(hashlib.sha256(self.pin.encode()).digest()[:16]))
            .not_valid_before(datetime(1970, 1, 1, tzinfo=UTC))
            .not_valid_after(datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC))
            .add_extension(x509.SubjectAlternativeName([x509.DNSName(NAME)]), critical=False)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .sign(self._key, hashes.SHA256(), ecdsa_deterministic=True)
        )
        return certificate.public_bytes(Encoding.PEM).decode()

    @property
    def sha256(self) -> str:
        return hashlib.sha256(ssl.PEM_cert_to_DER_cert(self.pem)).hexdigest()

    @cached_property
    def context(self) -> ssl.SSLContext:
        """The TLS context that serves this certificate."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        context.num_tickets = 0  # each connection is a new curl's, with no session to resume
        context.set_ecdh_curve("prime256v1")  # X25519 can take OpenSSL 3.0 six times as long
        private = self._key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        with _piped(self.pem.encode()) as chain, _piped(private) as key:
            context.load_cert_chain(chain, key)
        return context


@contextmanager
def _piped(data: bytes) -> Iterator[str]:
    """Yield a path from which `data` can be read once.

    `ssl` takes only paths, and the key must not be written to a disk.
    """
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb"):
        with os.fdopen(writing, "wb") as pipe:
            pipe.write(data)
        yield f"/dev/fd/{reading}"
