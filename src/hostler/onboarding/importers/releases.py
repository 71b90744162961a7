"""Finds a chart's values where people keep them: in Flux, Argo CD, Helmfile or a wrapper chart."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from hostler.onboarding.importers import arc_legacy, charts, limits
from hostler.onboarding.importers.files import Table, parse_documents, plain
from hostler.onboarding.importers.manifests import (
    Manifests,
    entries,
    kind_of,
    name_of,
    namespace_of,
)
from hostler.onboarding.importers.placeholders import placeholder
from hostler.onboarding.importers.result import Note, Result
from hostler.onboarding.importers.source import Source
from hostler.onboarding.importers.terraform_code import HELM_RELEASE

MAX_INDEX = 100  # of a list, in a path such as containers[0].image
_TYPED = re.compile(
    r"true|false|null|0|[1-9][0-9]{0,17}"
)  # what `helm --set` does not take as text
_PATCHES = ("patches", "patchesStrategicMerge", "patchesJson6902", "replacements", "components")
_GIVE_IT = "give that too, or the output of `helm get values`"
_BUILD_IT = "the import does not apply this; give the output of `kustomize build`"
_NOT_READ = "what the import cannot apply"

Values = dict[str, Any]


@dataclass
class Release:
    source: Source  # where its values are
    chart: str
    name: str | None
    namespace: str | None
    values: Values = field(default_factory=dict)
    missing: list[tuple[str, str]] = field(default_factory=list)  # each a place, and what it names
    secrets: list[object] = field(default_factory=list)  # values that are marked as such

    def lack(self, holder: Source, *keys: str) -> None:
        """Note those of `keys` that are given. They change the values in a way that is not read."""
        self.missing += [(holder.place(key), _NOT_READ) for key in keys if holder.raw(key)]

    def add(self, holder: Source, key: str, value: Any = None) -> None:
        """Merge in values that are a table or YAML text. By default they are `holder`'s `key`."""
        if value is None:
            value = holder.raw(key) or holder.data.get(holder.spelling(key))  # it may be all nulls
        if isinstance(value, str) and "\n" not in value and value[:2] == "${":
            self.missing.append((holder.place(key), placeholder(value) or ""))
            return
        layers = parse_documents(value, holder.place(key)) if isinstance(value, str) else [value]
        for each in layers:
            if each or isinstance(each, Table):
                self.values = _merged(self.values, holder.inner(each, key).data)

    def set(self, holder: Source, path: str, value: object) -> None:
        """Set one value, as `helm --set` does."""
        parts = re.findall(r"\[(\d{1,9})\]|((?:\\.|[^.\[\\])+)", path)
        keys = [int(index) if index else key.replace("\\", "") for index, key in parts]
        if not keys or len(keys) > 16 or any(type(k) is int and k > MAX_INDEX for k in keys):
            raise holder.error("is not the path of a value")
        self.values = _with({"": self.values}, ["", *keys], value)[""]
        holder.inner(self.values)  # which raises unless they are still a table
        if value is None:
            self.values = plain(self.values, holder.place())

    def set_each(self, holder: Source, *keys: str) -> None:
        for each in (each for key in keys for each in holder.tables(key)):
            if (path := each.text("name")) and (value := each.raw("value")) is not None:
                is_text = each.raw("forceString") or each.raw("type") == "string"
                if isinstance(value, str) and re.fullmatch(r"\{[^{}]*\}", value):
                    value = value[1:-1].split(",")
                elif not is_text and _TYPED.fullmatch(str(value)):
                    value = json.loads(str(value))
                self.set(each, path, value)
            self.lack(each, "file", "values")


def _merged(base: Any, over: Any) -> Any:
    """Merge as Helm does: tables key by key, and anything else whole."""
    if isinstance(base, dict) and isinstance(over, dict):
        nulls = over.nulls if isinstance(over, Table) else ()
        kept = {key: value for key, value in base.items() if key not in nulls}
        return kept | {key: _merged(base.get(key), value) for key, value in over.items()}
    return over


def _with(holder: Any, keys: list[Any], value: object) -> Any:
    if not keys:
        return value
    key, *rest = keys
    if isinstance(key, int):
        items = list(holder) if isinstance(holder, list) else []
        items += [{}] * (key + 1 - len(items))
        return [_with(item, rest, value) if n == key else item for n, item in enumerate(items)]
    table = holder if isinstance(holder, dict) else {}
    return table | {key: _with(table.get(key), rest, value)}


class _Finder:
    def __init__(self, sources: list[Source], manifests: Manifests) -> None:
        self.manifests = manifests
        self.loose = [source for source in sources if not kind_of(source)]
        self.taken: set[Source] = set()  # files of values that belong to a release
        self.not_installed: list[Source] = []
        self._letters = 0

    def _spend(self, holder: Source, values: object) -> None:
        """Count values each time that they are used, since many releases may share them."""
        self._letters += len(str(values))
        if self._letters > limits.MAX_BYTES:
            raise holder.error(f"the values of all releases together are {limits.TOO_LARGE}")

    def add_file(self, release: Release, holder: Source, key: str, path: str) -> None:
        """Merge in the given file whose path ends most like `path`, if there is just one."""
        if "://" in path:  # a URL may hold a login or a token
            path = PurePath(path.partition("?")[0].rpartition("@")[2]).name

        def likeness(source: Source) -> int:
            pairs = zip(PurePath(source.file).parts[::-1], PurePath(path).parts[::-1], strict=False)
            return [*(a == b for a, b in pairs), False].index(False)

        best = max(map(likeness, self.loose), default=0)
        alike = [each for each in self.loose if best and likeness(each) == best]
        if len(alike) == 1:
            self.taken.add(alike[0])
            self._spend(holder, alike[0].data)
            release.add(holder, key, alike[0].data)
        else:
            release.missing.append((holder.place(key), f"the file {path}"))

    def flux(self, source: Source) -> Iterator[Release]:
        spec = source.table("spec")
        chart = spec.below("chart", "spec").raw("chart") or spec.table("chartRef").raw("name")
        target, name = spec.text("targetNamespace"), name_of(source)
        name = spec.text("releaseName") or (f"{target}-{name}" if target and name else name)
        namespace = target or namespace_of(source)
        release = Release(spec.inner({}, "values"), str(chart), name, namespace)
        for path in spec.below("chart", "spec").words("valuesFiles"):
            self.add_file(release, spec.below("chart", "spec"), "valuesFiles", path)
        single = []
        for entry in spec.tables("valuesFrom"):
            kind, holder = entry.text("kind") or "ConfigMap", entry.text("name")
            found = self.manifests.find(kind, holder, source)
            key = entry.text("valuesKey") or "values.yaml"
            self._spend(entry, found and found.data)
            text = entries(found).get(key) if found else None
            if target := entry.text("targetPath"):
                release.secrets += [text] * (kind == "Secret" and target.startswith("template"))
                single.append((entry, target, text or "${valuesFrom}"))
            elif text is None:
                release.missing.append((entry.place(), f"the {kind} {holder}"))
            else:
                release.add(entry, "", text)
        release.add(spec, "values")
        for entry, path, text in single:  # Flux sets these last
            release.set(entry, path, text)
        release.lack(spec, "postRenderers")
        yield release

    def argo(self, source: Source) -> Iterator[Release]:
        spec = source.table("spec")
        for each in spec.tables("sources") or [spec.table("source")]:
            if "ref" in each and "chart" not in each and "path" not in each:
                continue
            helm = each.table("helm")
            chart = each.raw("chart") or each.raw("path") or each.raw("repoURL")
            name = helm.text("releaseName") or name_of(source)
            release = Release(helm, str(chart), name, spec.table("destination").text("namespace"))
            for path in helm.words("valueFiles"):
                self.add_file(release, helm, "valueFiles", path)
            release.add(helm, "valuesObject" if "valuesObject" in helm else "values")
            release.set_each(helm, "parameters")
            release.lack(helm, "fileParameters")
            yield release

    def argo_set(self, source: Source) -> Iterator[Release]:
        """Yield a release for each element of a list generator. Others stay unresolved."""
        spec = source.table("spec")
        template = json.dumps(spec.table("template").data)
        elements = [
            e for g in spec.tables("generators") for e in g.table("list").tables("elements")
        ]
        if len(template) * len(elements) > 2**22:
            raise spec.error("makes too many applications", "generators")
        others = [each for each in spec.tables("generators") if "list" not in each]
        unread = [(each.place(), _NOT_READ) for each in others[:1]]
        for element in elements or [spec.inner({})]:

            def value(found: re.Match[str], given: Values = element.data) -> str:
                return json.dumps(str(given.get(found[1], found[0])))[1:-1]

            text = re.sub(r"\{\{ *\.?([\w-]+) *\}\}", value, template)
            for release in self.argo(spec.inner(json.loads(text), "template")):
                release.lack(spec, "templatePatch")
                release.missing += unread
                yield release

    def k3s(self, source: Source) -> Iterator[Release]:
        spec = source.table("spec")
        namespace = spec.text("targetNamespace")
        release = Release(spec, str(spec.raw("chart")), name_of(source), namespace)
        release.add(spec, "valuesContent")
        for path, value in spec.table("set").data.items():
            release.set(spec, path, value)
        release.lack(spec, "valuesSecrets")
        yield release

    def kustomize(self, source: Source) -> Iterator[Release]:
        for each in source.tables("helmCharts"):
            namespace = each.text("namespace") or source.text("namespace")
            release = Release(each, str(each.raw("name")), each.text("releaseName"), namespace)
            for key in ("valuesFile", "additionalValuesFiles"):
                for path in each.words(key):
                    self.add_file(release, each, key, path)
            release.add(each, "valuesInline")
            if each.raw("valuesMerge") != "override":
                release.lack(each, "valuesMerge")
            yield release

    def terraform(self, source: Source) -> Iterator[Release]:
        chart, name = str(source.raw("chart")), source.text("name")
        release = Release(source, chart, name, source.text("namespace"))
        layers = source.raw("values") or []
        for layer in layers if isinstance(layers, list) else [layers]:
            if kind_of(source) or not isinstance(layer, str):
                release.add(source, "values", layer)
            else:
                self.add_file(release, source, "values", layer)
        release.set_each(source, "set", "setString", "set_list", "set_sensitive")
        release.secrets += [
            each.raw("value")
            for each in source.tables("set_sensitive")
            if str(each.raw("name")).startswith("template")
        ]
        release.lack(source, "dynamic", "set_wo", "postrender", "secrets", "condition", "inherit")
        release.lack(source, "valuesTemplate", "setTemplate", "installedTemplate")
        release.lack(source, "strategicMergePatches", "jsonPatches")
        yield release

    def helmfile(self, source: Source) -> Iterator[Release]:
        for each in source.tables("releases"):
            if each.flag("installed") is False:
                self.not_installed.append(each)
            else:
                yield from self.terraform(each)

    def reader(self, source: Source) -> Callable[[Source], Iterator[Release]] | None:
        if "helmCharts" in source:
            return self.kustomize
        if isinstance(source.data.get("releases"), list):
            return self.helmfile
        return {
            "HelmRelease": self.flux,
            "Application": self.argo,
            "ApplicationSet": self.argo_set,
            "HelmChart": self.k3s,
            HELM_RELEASE: self.terraform,
        }.get(kind_of(source))


def expand(sources: list[Source], manifests: Manifests, result: Result) -> list[Source]:
    """Replace each release and wrapper chart by the values of the runners that it installs."""
    sources = _patched(sources, result)
    finder = _Finder(sources, manifests)
    releases: list[Release] = []
    for source in sources:
        if read := finder.reader(source):
            finder.taken.add(source)
            releases += read(source)
    rest = [source for source in sources if source not in finder.taken]
    _pair_up(releases, rest, result)
    for source in finder.not_installed:
        result.leave_whole(source, "it is not installed")
    found = []
    for release in releases:
        result.keep_out({"secret": release.secrets}, release.source.file)
        values = release.source.inner(release.values)
        if inner := list(charts.within(values, release.chart)):
            charts.leave_the_wrapper(values, inner, result)
        elif not release.missing:
            result.leave_whole(release.source, "it has no values for runners")
        for place, what in release.missing:
            advice = "give the output of `helm get values`" if what == _NOT_READ else _GIVE_IT
            text = f"values come from {what}; {advice}"
            if inner or charts.is_for_runners(release.chart):
                result.lacks(place, text)
            else:
                result.left.append(Note(place, f"{text}, if they are for runners"))
        found += charts.installed(inner, len(values.at), release.name, release.namespace)
    for source in rest:
        if kind_of(source) == "ConfigMap" and source not in manifests.used:
            found += list(_in_config_map(source)) or [source]
        elif not kind_of(source) and (inner := list(charts.within(source))):
            charts.leave_the_wrapper(source, inner, result)
            found += inner
        else:
            found.append(source)
    return found


def _patched(sources: list[Source], result: Result) -> list[Source]:
    """Merge each HelmRelease that names no chart into the one that it patches, as Kustomize would.

    Any other patch is reported.
    """
    whole: dict[str | None, list[Source]] = {}
    patches, merged = [], set()
    for source in sources:
        if kind_of(source) == "HelmRelease":
            if "chart" in source.below("spec", "chart", "spec") or "chartRef" in source.table(
                "spec"
            ):
                whole.setdefault(name_of(source), []).append(source)
            else:
                patches.append(source)
        elif kind_of(source) == "Kustomization":
            for holder in (source, source.table("spec")):
                for key in filter(holder.raw, _PATCHES):
                    result.lacks(holder.place(key), _BUILD_IT)
    made: dict[Source, Values] = {}
    for patch in patches:
        if len(targets := whole.get(name_of(patch), [])) == 1:
            made[targets[0]] = _merged(made.get(targets[0], targets[0].data), patch.data)
            merged.add(patch)
        elif targets:
            result.lacks(patch.place(), _BUILD_IT)
            merged.add(patch)
    return [s.inner(made[s]) if s in made else s for s in sources if s not in merged]


def _pair_up(releases: list[Release], rest: list[Source], result: Result) -> None:
    """Give the only file of values to the only release that lacks one, as Kustomize would."""
    lacking = [
        each
        for each in releases
        if each.missing and each.missing[0][1] != _NOT_READ and "controller" not in each.chart
    ]
    files = [each for each in rest if not kind_of(each) and any(charts.within(each))]
    files = [each for each in files if not arc_legacy.is_controller(each)]
    if len(lacking) == len(files) == 1:
        (release,), (file,) = lacking, files
        _, what = release.missing.pop(0)
        result.change(file, "", f"it is taken for {what}")
        release.source, release.values = file, _merged(file.data, release.values)
        rest.remove(file)


def _in_config_map(source: Source) -> Iterator[Source]:
    for key, text in entries(source).items():
        if "githubConfigUrl:" in text:
            for each in parse_documents(text, source.place()):
                yield from charts.within(source.inner(each, "data", key))
