"""Recognises what may be a secret in the old settings, so that it is never copied or shown."""

import re
from collections.abc import Iterator
from typing import Any

from hostler.config.problems import Place

_SECRET_NAME = re.compile(
    r"(?i)(token|secret|passw(or)?d|pass|passphrase|pwd|credentials?|auth|authorization|key_base64"
    r"|(access|secret|private|account|api|ssh|license|master|signing|encryption)[-_]?key"
    r"([-_]?id)?)([-_]?(value|hash|data|string|content|base|base64|b64|pem|json))?$"
)
_SECRET_TEXT = re.compile(
    r"(?i)://[^/\s]*@|PRIVATE KEY-----|\b(gh[pousr]_|github_pat_|gl[a-z]{2,5}-|xox[a-z]-)[\w-]{6}"
    r"|(?-i:\b(AKIA|ASIA)[A-Z0-9]{16})|\b(bearer|basic) \S{8}|\s(-u|--user)[ =]\S+:"
    r"|(token|secret|passw(or)?d|api[-_]?key|sig|signature)\w{0,64}[\"']?(\s*[=:]\s*|\s+)[^\s$]"
    r"|^--?[\w-]*(token|secret|password|key)$"
)
# An environment's values are secrets unless they cannot be: a switch, a small number or a path.
_HARMLESS = re.compile(r"(?i)true|false|\d{1,5}|(unix://)?(/[a-z_.-]+)+|\$\(\w+\)")
# In a pod these hold the name of a Secret, and not the secret.
_REFERENCES = ("secret", "secretkeyref", "secretref", "automountserviceaccounttoken")


def is_harmless_variable(name: str, value: object) -> bool:
    return not _SECRET_NAME.search(name) and bool(_HARMLESS.fullmatch(str(value)))


def secrets_in(value: Any, key: str = "") -> Iterator[str]:
    """Yield the values under keys that name a secret, to be left out wherever else they appear."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from secrets_in(item, str(value.get("name", "")) if name == "value" else name)
    elif isinstance(value, list):
        for item in value:
            yield from secrets_in(item, key)
    elif isinstance(value, str):
        name, equals, rest = value.partition("=")
        if equals and re.fullmatch(r"[\w-]+", name) and _SECRET_NAME.search(name):
            yield rest.strip()
        if _SECRET_NAME.search(key) and key.lower() != "githubconfigsecret":  # a Secret's name
            yield value.strip()


def without_secrets(value: Any, known: set[str], at: Place, dropped: list[Place]) -> Any:
    """Return a copy without secrets, or None if nothing is left. Note each in `dropped`.

    A list of texts is kept whole or not at all.
    """
    key = next((part for part in reversed(at) if isinstance(part, str)), "")
    if isinstance(value, dict):
        if key == "env" and "value" in value:
            if is_harmless_variable(str(value.get("name")), value["value"]):
                return value
            dropped.append((*at[:-1], str(value.get("name"))))
            return None
        pairs = ((k, without_secrets(v, known, (*at, k), dropped)) for k, v in value.items())
        return {k: v for k, v in pairs if v is not None}
    if isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        items = (without_secrets(v, known, (*at, n), dropped) for n, v in enumerate(value))
        return [item for item in items if item is not None]
    texts = [each for each in (value if isinstance(value, list) else [value]) if type(each) is str]
    named = _SECRET_NAME.search(key) and key.lower() not in _REFERENCES and type(value) is not bool
    if named or any(_SECRET_TEXT.search(t) or any(s in t for s in known) for t in texts):
        dropped.append(at)
        return None
    return value
