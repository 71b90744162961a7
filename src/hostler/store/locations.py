"""Parses `server.state`: an SQLite path or a PostgreSQL URL. No message shows a URL's password."""

import re
from urllib.parse import unquote

_SCHEME = re.compile(r"postgres(ql)?(\+psycopg)?://", re.IGNORECASE)
_PARTS = re.compile(r"(?:(?P<login>[^@/]*)@)?(?P<place>[^@?\s]*)(?:\?(?P<query>[^@]*))?")


def is_postgres(location: str) -> bool:
    return _SCHEME.match(location) is not None


def refusal(location: str) -> str | None:
    """Return why this location cannot be used, or None."""
    if is_postgres(location):
        if _parts(location):
            return None
        return (
            "is not of the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE; "
            'in a password, write "@" as %40 and "/" as %2F'
        )
    if "://" in location or location.strip() in ("", ":memory:"):
        return 'must be the path of an SQLite file, such as "hostler.db", or a postgresql:// URL'
    return None


def for_driver(url: str) -> str:
    return _SCHEME.sub("postgresql://", url, count=1)


def shown(url: str) -> str:
    """Return the URL without its login or parameters, for messages."""
    parts = _parts(url)
    return f"postgresql://{parts['place'] if parts else ''}"


def named(location: str) -> str:
    """Return a state's path, or its URL as `shown`."""
    return shown(location) if is_postgres(location) else location


def passwords(location: str) -> set[str]:
    """Return the URL's passwords, both percent-encoded and decoded, for redaction."""
    if not (is_postgres(location) and (parts := _parts(location))):
        return set()
    written = re.findall(r"password=([^&]+)", parts["query"] or "")
    written.append((parts["login"] or "").partition(":")[2])
    return {*written, *map(unquote, written)} - {""}


def _parts(url: str) -> re.Match[str] | None:
    return _PARTS.fullmatch(url.partition("://")[2])
