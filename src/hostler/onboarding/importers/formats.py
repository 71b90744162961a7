"""Recognises which autoscaler each file is from, and runs it through that one's translator."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from hostler.config.exposure_checks import is_whole_instance
from hostler.errors import ConfigError
from hostler.onboarding.importers import (
    arc,
    arc_legacy,
    garm,
    garm_operator,
    gitlab_runner,
    releases,
    terraform,
    terraform_code,
)
from hostler.onboarding.importers.files import read_documents
from hostler.onboarding.importers.manifests import Manifests
from hostler.onboarding.importers.placeholders import FILL_IN
from hostler.onboarding.importers.result import Result
from hostler.onboarding.importers.source import Source
from hostler.util.addresses import is_in_clear
from hostler.util.text import printable

Translate = Callable[[Sequence[Source], Manifests, Result], None]

_FORMATS: tuple[tuple[Callable[[Source], bool], Translate], ...] = (
    (garm.is_pool, garm.translate),
    (garm.is_config, garm.translate),
    (arc.is_scale_set, arc.translate),
    (arc_legacy.is_runners, arc_legacy.translate),
    (terraform.is_variables, terraform.translate),
    (gitlab_runner.is_config, gitlab_runner.translate),
)
_WHAT_TO_GIVE = (
    "ARC: the values of gha-runner-scale-set, as from `helm get values RELEASE`, or the output of "
    "`kubectl get runnerdeployments,runnersets,horizontalrunnerautoscalers -A -o yaml`",
    "GARM: the output of `garm-cli pool list --format json`, or garm-operator's Pool resources",
    "gitlab-runner: its config.toml, with [[runners]]",
    "terraform-aws-github-runner: the .tf file that calls the module, with its .tfvars",
)
_NO_RUNNERS = "it has no settings of runners"


def translate(paths: Sequence[str], scope: str | None, labels: Sequence[str]) -> Result:
    """Import the files. Raises `ConfigError`. The caller must still `finish` the result."""
    result = Result(scope, labels)
    sources = [source for path in paths for source in _sources(path, result)]
    sources = terraform_code.expand(sources, result)
    manifests = Manifests(sources)
    by_format: dict[Translate, list[Source]] = {}
    others = []
    for source in releases.expand(sources, manifests, result):
        if garm_operator.is_pool(source):
            source = garm_operator.as_garm_pool(source, manifests)
        result.keep_out(source.data, source.file)
        if found := next((how for fits, how in _FORMATS if fits(source)), None):
            by_format.setdefault(found, []).append(source)
        else:
            others.append(source)
    for how, each in by_format.items():
        how(each, manifests, result)
    for source in (each for each in others if each not in manifests.used):
        result.leave_whole(source, _NO_RUNNERS)
    if not by_format:
        notes = [*result.to_do, *result.left][:20]
        raise _nothing_to_import(*(f"{note.place}: {note.text}" for note in notes))
    _callback_url_for_local(result)
    _ask_for_consent(result)
    return result


def _nothing_to_import(*causes: str) -> ConfigError:
    return ConfigError(*causes, "give one of these:", *(f"  {each}" for each in _WHAT_TO_GIVE))


def _sources(path: str, result: Result) -> Iterator[Source]:
    documents = read_documents(path)
    result.keep_out(documents, path)
    if not (items := [item for each in documents for item in _items(each)]):
        raise ConfigError(printable(f"{path}: there are no settings in it"))
    for number, item in enumerate(items):
        if not isinstance(item, dict):
            raise _nothing_to_import(printable(f"{path}: {_NO_RUNNERS}"))
        yield Source(path, item, result.unresolved, (number,) if len(items) > 1 else ())


def _items(document: Any) -> list[Any]:
    """Return the entries of a list, also of one that kubectl prints, or else the document alone."""
    if isinstance(document, dict) and str(document.get("kind")).endswith("List"):
        document = document.get("items", [])
    return document if isinstance(document, list) else [document]


def _callback_url_for_local(result: Result) -> None:
    """Give local machines a URL to reach hostler, which on this host always works."""
    if result.builder.get("providers", "local", "kind") == "local":
        result.builder.put(("providers", "local", "url"), "http://127.0.0.1:8470")


def _ask_for_consent(result: Result) -> None:
    """Leave each risky setting for the operator to confirm, since the old tool never asked."""
    forges = result.builder.get("forges") or {}
    for name, forge in forges.items():
        if any(is_in_clear(forge.get(key)) for key in ("url", "runner_url")):
            what = "true sends its token in clear; better, use https:// and remove this key"
            result.guess(("forges", name, "plain_http"), FILL_IN, what)
    if result.builder.get("providers", "local", "kind") == "local" and any(
        is_whole_instance(str(forges[name].get("scope")))
        for pool in (result.builder.get("pools") or {}).values()
        if "local" in pool.get("providers", ())
        for name in pool.get("forges", ())
    ):
        what = "true lets every job of the instance read the administrator's token"
        result.guess(("providers", "local", "whole_instance"), FILL_IN, what)
