"""Reads the operator's TLS certificate and key. Errors are `ValueError`, worded for the user."""

import re
import ssl
from pathlib import Path

from hostler.settings import read_text

MAX_BYTES = 1024 * 1024
_PEM = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")


def first_certificate(chain: Path) -> bytes:
    """Return the first certificate in a PEM file, as DER."""
    if not (found := _PEM.search(read_text(chain, MAX_BYTES, "certificates"))):
        raise ValueError(f"{chain} holds no PEM certificate")
    return ssl.PEM_cert_to_DER_cert(found[0])


def server_context(chain: Path, key: Path) -> ssl.SSLContext:
    def no_passphrase() -> bytes:  # or OpenSSL would ask the terminal
        raise ValueError(f"{key} has a passphrase; give hostler a copy without one")

    first_certificate(chain)
    if "PRIVATE KEY-----" not in read_text(key, MAX_BYTES, "a key"):
        raise ValueError(f"{key} holds no PEM private key")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        context.load_cert_chain(chain, key, no_passphrase)
    except OSError as error:
        if getattr(error, "reason", "") in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise ValueError(f"{key} is not the key of the first certificate in {chain}") from None
        raise ValueError(f"{chain} and {key} cannot be used: {error}") from None
    return context


def trusting_only(chain: Path | str) -> ssl.SSLContext:
    """Return a client context that trusts one certificate, given as a file or as PEM text.

    It checks no host name, since a command may reach its own hostler by any address.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        context.load_verify_locations(
            cadata=chain if isinstance(chain, str) else first_certificate(chain)
        )
    except ssl.SSLError as error:
        raise ValueError(f"{chain} cannot be used: {error}") from None
    return context
