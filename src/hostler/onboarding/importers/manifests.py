"""`Manifests`: the Kubernetes objects among the files, which refer to each other by name."""

import base64
from collections.abc import Iterable

from hostler.onboarding.importers.source import Source


def kind_of(source: Source) -> str:
    return kind if isinstance(kind := source.data.get("kind"), str) else ""


def name_of(source: Source) -> str | None:
    return source.table("metadata").text("name")


def namespace_of(source: Source) -> str | None:
    return source.table("metadata").text("namespace")


def _raw(source: Source, key: str) -> object:
    metadata = source.data.get("metadata")
    return metadata.get(key) if isinstance(metadata, dict) else None


class Manifests:
    def __init__(self, sources: Iterable[Source]) -> None:
        self.all = [source for source in sources if kind_of(source)]
        self.used: set[Source] = set()
        self._named: dict[tuple[str, str], list[Source]] = {}
        for each in self.all:
            self._named.setdefault((kind_of(each), str(_raw(each, "name"))), []).append(each)

    def find(self, kind: str, name: object, near: Source) -> Source | None:
        """Return the object that `near` refers to. An object with no namespace may be in any."""
        wanted = _raw(near, "namespace")
        for each in self._named.get((kind, str(name)), ()):
            if wanted is None or _raw(each, "namespace") in (None, wanted):
                self.used.add(each)
                return each
        return None


def entries(holder: Source) -> dict[str, str]:
    """Return what a ConfigMap or a Secret holds, without the entries that cannot be read."""
    found = {}
    for part in ("data", "stringData"):
        table = holder.data.get(part)
        for key, value in table.items() if isinstance(table, dict) else ():
            encoded = kind_of(holder) == "Secret" and part == "data"
            try:
                text = base64.b64decode(str(value), validate=True).decode() if encoded else value
            except ValueError:
                continue
            if not str(text).startswith("ENC["):  # by SOPS
                found[key] = str(text)
    return found
