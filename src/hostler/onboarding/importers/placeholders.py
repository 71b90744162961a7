"""Recognises text that another tool would have replaced, such as `${var.app}`."""

import re
from typing import Any

from hostler.config.problems import Place

FILL_IN = "FILL-IN"

# Of Terraform, Helm, Jinja, envsubst, SOPS, vals and examples. gitlab-runner expands $CI_...
_ANY = re.compile(
    r"\{\{|[{]%|%\{|\$\{(?!CI_)|\$(?!CI_)[A-Z][A-Z0-9_]{2,}\b|<[A-Za-z][\w ./:#-]{1,80}>|^ENC\["
    r"|#\{[\w.]{1,80}\}|\b__[A-Z][A-Z0-9_]{1,80}__\b|^ref\+\w+://"
)
# Of Kustomize and Azure Pipelines. In these keys, Kubernetes itself expands it.
_IN_PARENTHESES, _EXPANDED_KEYS = re.compile(r"\$\([\w.]{1,80}\)"), ("value", "subPathExpr")
# A script has variables and braces of its own.
_IN_A_SCRIPT = re.compile(
    r"\$\{(var|local|module|data|each)\.|\{\{-? *(\.Values|\.Release|include)"
)
_SCRIPT_KEY = re.compile(r"(?i)command|args|script|entrypoint")
_PLAIN_REFERENCE = re.compile(r"\$\{[\w.\[\]-]{1,80}\}|\{\{ ?[\w.-]{1,80} ?\}\}")


def placeholder(value: object, key: str = "") -> str | None:
    """Return words for the placeholder in a text, or None. They quote nothing but a plain name."""
    patterns = [_ANY] if key in _EXPANDED_KEYS else [_ANY, _IN_PARENTHESES]
    if _SCRIPT_KEY.search(key):
        patterns = [_IN_A_SCRIPT]
    if not (isinstance(value, str) and any(each.search(value) for each in patterns)):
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
