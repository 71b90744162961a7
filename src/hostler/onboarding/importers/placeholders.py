"""Recognises text that another tool would have replaced, such as `${var.app}`."""

import re
from typing import Any

from hostler.config.problems import Place

FILL_IN = "FILL-IN"

# Of Terraform, Helm, Jinja, envsubst, SOPS and examples. gitlab-runner expands $CI_... itself.
_ANY = re.compile(
    r"\{\{|[{]%|%\{|\$\{(?!CI_)|\$(?!CI_)[A-Z][A-Z0-9_]{2,}\b|<[A-Za-z][\w ./:#-]{1,80}>|^ENC\["
)
# A script has variables and braces of its own.
_IN_A_SCRIPT = re.compile(
    r"\$\{(var|local|module|data|each)\.|\{\{-? *(\.Values|\.Release|include)"
)
_SCRIPT_KEY = re.compile(r"(?i)command|args|script|entrypoint")
_PLAIN_REFERENCE = re.compile(r"\$\{[\w.\[\]-]{1,80}\}|\{\{ ?[\w.-]{1,80} ?\}\}")


def placeholder(value: object, key: str = "") -> str | None:
    """Return words for the placeholder in a text, or None. They quote nothing but a plain name."""
    pattern = _IN_A_SCRIPT if _SCRIPT_KEY.search(key) else _ANY
    if not (isinstance(value, str) and pattern.search(value)):
        return None
    return found[0] if (found := _PLAIN_REFERENCE.search(value)) else "an expression"


def blanked(value: Any, found: dict[Place, str], at: Place = (), key: str = "") -> Any:
    """Return a copy with `FILL_IN` for each text that has a placeholder. Note each in `found`."""
    if isinstance(value, dict):
        return {
            blanked(name, found, at): blanked(item, found, (*at, name), name)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [blanked(item, found, (*at, n), key) for n, item in enumerate(value)]
    if words := placeholder(value, key):
        found[at] = words
        return FILL_IN
    return value
