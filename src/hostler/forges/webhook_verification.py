"""Verify and parse webhook deliveries. Each forge's `webhook` method calls these functions."""

import hmac
from typing import TypeVar
from urllib.parse import unquote_to_bytes

from pydantic import BaseModel, SecretStr, ValidationError

from hostler.errors import BadPayload, BadSignature
from hostler.util.http_client import first_problem

MAX_BODY = 4 * 1024 * 1024  # the JSON parser also refuses nesting beyond 200 levels

M = TypeVar("M", bound=BaseModel)


def verify_hmac(
    secret: SecretStr | None, body: bytes, signature: str | None, prefix: str = ""
) -> None:
    """Raise `BadSignature` unless `signature` is `prefix` plus the hex HMAC-SHA256 of the body."""
    digest = hmac.digest(_key(secret), body, "sha256").hex()
    _compare((prefix + digest).encode(), signature and signature.lower())


def verify_token(secret: SecretStr | None, token: str | None) -> None:
    """Raise `BadSignature` unless `token` is the secret itself, as GitLab sends it."""
    _compare(_key(secret), token)


def json_body(body: bytes, content_type: str = "") -> bytes:
    """Return a delivery's JSON text, which a form-encoded one has in its field `payload`."""
    if len(body) > MAX_BODY:
        raise BadPayload(f"the body is over {MAX_BODY} bytes")
    if not content_type.lower().startswith("application/x-www-form-urlencoded"):
        return body
    for part in body.split(b"&", 16):
        if part.startswith(b"payload="):
            return unquote_to_bytes(part.removeprefix(b"payload=").replace(b"+", b" "))
    raise BadPayload("the form has no field named payload")


def parse_model(model: type[M], body: bytes, content_type: str = "") -> M:
    """Parse a delivery that has been verified, or raise `BadPayload`."""
    try:
        return model.model_validate_json(json_body(body, content_type))
    except ValidationError as error:
        raise BadPayload(first_problem(error)) from None


def _key(secret: SecretStr | None) -> bytes:
    if secret is None or not secret.get_secret_value():
        raise BadSignature("this forge has no webhook_secret, so no delivery can be verified")
    return secret.get_secret_value().encode()


def _compare(expected: bytes, given: str | None) -> None:
    if not given:
        raise BadSignature("the delivery is not signed; set the secret on the forge's webhook")
    if not hmac.compare_digest(expected, given.encode(errors="replace")):
        raise BadSignature("the delivery does not match webhook_secret")
