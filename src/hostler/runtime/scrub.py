"""Makes text from outside fit for a log or a terminal."""

import re
from collections.abc import Iterable

# Controls, line separators, lone surrogates, and the marks that reverse the order of text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Striking out something shorter would mangle ordinary words, and show the secret by its gaps.
SHORTEST_SECRET = 6


def printable(text: str) -> str:
    """One line, with whatever a terminal would act on spelled out."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


class Scrubber:
    """Strikes out every secret that it was ever told, so that a replaced one stays hidden."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._secrets: list[str] = []
        self.learn(secrets)

    def learn(self, secrets: Iterable[str]) -> None:
        known = {*self._secrets, *(s for s in secrets if len(s) >= SHORTEST_SECRET)}
        self._secrets = sorted(known, key=len, reverse=True)  # one may contain another

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[secret]")
        return text
