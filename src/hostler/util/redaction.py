"""Redact secrets from what is logged, stored and shown."""

from collections.abc import Iterable

# Redacting something shorter would mangle ordinary words, and show the secret by its gaps.
MIN_SECRET_LENGTH = 6


class Redactor:
    """Replaces secrets in a text. It forgets none, so a rotated secret stays hidden too."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._secrets: list[str] = []
        self.learn(secrets)

    def learn(self, secrets: Iterable[str]) -> None:
        known = {*self._secrets, *(s for s in secrets if len(s) >= MIN_SECRET_LENGTH)}
        self._secrets = sorted(known, key=len, reverse=True)  # one may contain another

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[secret]")
        return text
