"""Recognises which autoscaler each file is from, and runs it through that one's translator."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from hostler.config.exposure_checks import is_whole_instance
from hostler.errors import ConfigError
from hostler.onboarding.importers import arc, garm, gitlab_runner, terraform
from hostler.onboarding.importers.files import read_documents
from hostler.onboarding.importers.limits import MAX_SECRETS
from hostler.onboarding.importers.result import FILL_IN, Result
from hostler.onboarding.importers.secrecy import secrets_in
from hostler.onboarding.importers.source import Source
from hostler.util.addresses import is_in_clear
from hostler.util.text import printable

Translate = Callable[[Sequence[Source], Result], None]

_FORMATS: tuple[tuple[Callable[[Source], bool], Translate], ...] = (
    (gitlab_runner.is_config, gitlab_runner.translate),
    (garm.is_pool, garm.translate),
    (garm.is_config, garm.translate),
    (arc.is_values, arc.translate),
    (terraform.is_variables, terraform.translate),
)
_UNKNOWN = (
    "not a gitlab-runner config.toml with [[runners]], GARM's pools as JSON, the variables of "
    "terraform-aws-github-runner as JSON, or the values of ARC's chart gha-runner-scale-set"
)


def translate(paths: Sequence[str], scope: str | None, labels: Sequence[str]) -> Result:
    """Import the files. Raises `ConfigError`. The caller must still `finish` the result."""
    documents = [(path, read_documents(path)) for path in paths]
    secrets = {secret for _, each in documents for secret in secrets_in(each)}
    if len(secrets) > MAX_SECRETS:
        raise ConfigError(printable(f"{', '.join(paths)}: more than {MAX_SECRETS:,} secrets"))
    result = Result(secrets, scope, labels)
    by_format: dict[Translate, list[Source]] = {}
    for path, each in documents:
        if not (sources := list(_sources(path, each))):
            raise ConfigError(printable(f"{path}: there are no settings in it"))
        for source in sources:
            if not (found := next((how for fits, how in _FORMATS if fits(source)), None)):
                raise source.error(_UNKNOWN)
            by_format.setdefault(found, []).append(source)
    for how, sources in by_format.items():
        how(sources, result)
    _callback_url_for_local(result)
    _ask_for_consent(result)
    return result


def _sources(path: str, documents: list[Any]) -> Iterator[Source]:
    items = [item for each in documents for item in (each if isinstance(each, list) else [each])]
    for number, item in enumerate(items):
        if not isinstance(item, dict):
            raise ConfigError(printable(f"{path}: {_UNKNOWN}"))
        yield Source(path, terraform.variables(item), (number,) if len(items) > 1 else ())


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
