"""Read the user's pod template, and merge one template over another."""

from collections.abc import Iterator, Mapping
from datetime import date
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationInfo

from hostler.settings import resolve_path

Json = dict[str, Any]

MAX_BYTES = 256 * 1024
MAX_VALUES = 20_000  # with YAML's aliases spelled out
MAX_DEPTH = 32
# The lists whose items are told apart by a key. As in `kubectl patch`, any other is replaced.
_KEYED_LISTS = {
    "containers": "name",
    "initContainers": "name",
    "volumes": "name",
    "env": "name",
    "imagePullSecrets": "name",
    "volumeMounts": "mountPath",
}
_TABLES = ("labels", "annotations", "resources", "requests", "limits")


def read_template(value: object, info: ValidationInfo) -> Json:
    """Return `metadata` and `spec` from a table or a file with a Pod, a PodTemplate or a spec."""
    if isinstance(value, Mapping):
        return _pod_in(_plain(value, count()))
    if not isinstance(value, str | Path):
        raise ValueError("must be the path of a YAML file, or a table")
    path = resolve_path(value, info)
    try:
        return _pod_in(_plain(read_yaml(path, MAX_BYTES), count()))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def read_yaml(path: Path, max_bytes: int) -> Json:
    """Read a file of one YAML mapping. A `ValueError` quotes nothing, as it may hold a secret."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
        if len(data) > max_bytes:
            raise ValueError(f"larger than the limit of {max_bytes // 1024} KiB")
        documents = [each for each in yaml.safe_load_all(data) if each is not None]
    except OSError as error:
        raise ValueError(f"cannot read it: {error.strerror}") from None
    except yaml.reader.ReaderError:
        raise ValueError("not UTF-8 or UTF-16 text") from None
    except RecursionError:
        raise ValueError(f"nested more than {MAX_DEPTH} deep") from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        raise ValueError(f"{place}not valid YAML") from None
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise ValueError("must hold one YAML document, of keys and values")
    return documents[0]


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> Json:
    """Merge two templates as `kubectl patch` does. The result shares parts with both."""
    result = dict(base)
    for key, value in over.items():
        old = result.get(key)
        if isinstance(old, dict) and isinstance(value, dict):
            value = merged(old, value)
        elif isinstance(old, list) and isinstance(value, list) and key in _KEYED_LISTS:
            value = _merged_items(old, value, key)
        result[key] = value
    return result


def _merged_items(base: list[Json], over: list[Json], key: str) -> list[Json]:
    items = {item[_KEYED_LISTS[key]]: item for item in base}
    for item in over:
        name = item[_KEYED_LISTS[key]]
        # A variable or a volume has one source, so it is replaced whole.
        is_container = key in ("containers", "initContainers")
        items[name] = merged(items.get(name, {}), item) if is_container else item
    return list(items.values())


def _plain(value: Any, seen: Iterator[int], depth: int = 0) -> Any:
    """Return a copy that JSON can carry, without nulls."""
    if next(seen) > MAX_VALUES:
        raise ValueError(f"holds more than {MAX_VALUES} values")
    if depth > MAX_DEPTH:
        raise ValueError(f"nested more than {MAX_DEPTH} deep")
    if isinstance(value, Mapping):
        pairs = ((str(key), _plain(item, seen, depth + 1)) for key, item in value.items())
        return {key: item for key, item in pairs if item is not None}
    if isinstance(value, list | tuple):
        return [_plain(item, seen, depth + 1) for item in value]
    if isinstance(value, date):
        return value.isoformat()
    if (
        value is None
        or isinstance(value, str | int)
        or (isinstance(value, float) and value - value == 0)
    ):
        return value
    raise ValueError("holds a value that JSON has no form for; put it in quotes")


def _pod_in(document: Json) -> Json:
    if (kind := document.get("kind", "Pod")) == "PodTemplate":
        document = document.get("template", {})
    elif kind != "Pod":
        raise ValueError(f"must be a Pod or a PodTemplate, not a {kind}")
    if isinstance(document, dict) and not document.keys() & {"metadata", "spec"}:
        document = {"spec": {k: v for k, v in document.items() if k not in ("apiVersion", "kind")}}
    if not isinstance(document, dict):
        raise ValueError("template must be a table")
    if unknown := document.keys() - {"apiVersion", "kind", "metadata", "spec", "status"}:
        raise ValueError(f"{min(unknown)} must go under `spec` or `metadata`")
    metadata, spec = document.get("metadata", {}), document.get("spec", {})
    _check_shape(metadata, "metadata")
    _check_shape(spec, "spec")
    if "namespace" in metadata:
        raise ValueError("cannot set metadata.namespace: use the provider's `namespace`")
    kept = {key: metadata[key] for key in ("labels", "annotations") if key in metadata}
    return {"metadata": kept, "spec": spec}


def _check_shape(table: object, place: str) -> None:
    """Check as much of a template as merging relies on. The API server checks the rest."""
    if not isinstance(table, dict):
        raise ValueError(f"{place} must be a table")
    for key, value in table.items():
        if key in _TABLES and not place.endswith(("labels", "annotations")):
            _check_shape(value, f"{place}.{key}")
        elif key in _KEYED_LISTS and not place.endswith(("labels", "annotations")):
            if not isinstance(value, list):
                raise ValueError(f"{place}.{key} must be a list")
            for index, item in enumerate(value):
                _check_shape(item, f"{place}.{key}[{index}]")
                if not isinstance(item.get(_KEYED_LISTS[key]), str):
                    raise ValueError(f"{place}.{key}[{index}] needs a {_KEYED_LISTS[key]}")
