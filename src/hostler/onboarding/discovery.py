"""From a few answers to a config, by asking the forge and trying a machine."""

import re
from pathlib import Path

from hostler.config.exposure_checks import is_whole_instance
from hostler.config.problems import Problems
from hostler.config.server import ServerConfig
from hostler.config.validation import validate
from hostler.errors import ConfigError, Misconfigured
from hostler.onboarding.config_builder import Draft
from hostler.onboarding.container_network import (
    NeedsHostNetwork,
    Unprepared,
    Wiring,
    assume_bridge,
    chosen_address,
)
from hostler.onboarding.first_pool import FirstPool
from hostler.onboarding.forge_detection import Detector, Site, known_site, scope_by_path
from hostler.onboarding.options import FORGE, POOL, PROVIDER, Answers, refuse_clear
from hostler.onboarding.state_directory import DATA, STATE, state_directory
from hostler.onboarding.trial.adapter_check import check_live
from hostler.onboarding.trial.trial_machine import Say
from hostler.server.auth.access import listen_url
from hostler.settings import FilePath, Secret, Settings, Url
from hostler.store.locations import is_postgres
from hostler.util.addresses import is_in_clear

_IMAGES = (("pools", POOL, "image"), ("providers", PROVIDER, "image"))


class _Access(Settings):
    forge: Url
    token: Secret
    ca_file: FilePath | None = None


def _access(answers: Answers, base_dir: Path, token: str) -> _Access:
    address = re.sub(r"[?#].*", "", answers.forge.strip())
    given = {"forge": address if "://" in address else f"https://{address}", "token": token}
    problems, ca_file = Problems(""), answers.setting("forges", FORGE, "ca_file")
    access = validate(_Access, given | {"ca_file": ca_file}, (), base_dir, problems)
    if access is None or problems.errors:
        raise ConfigError(*(f"--{problem}" for problem in problems.errors))
    refuse_clear(access.forge, answers.allows_plain_forge)
    return access


async def find_forge(answers: Answers, base_dir: Path) -> tuple[Site, list[str]]:
    """The forge, and the scopes to serve on it."""
    access = _access(answers, base_dir, answers.token)
    detector = Detector(access.forge, access.token.get_secret_value(), str(access.ca_file or ""))
    try:
        kind = str(answers.setting("forges", FORGE, "kind") or "")
        site = known_site(access.forge, kind) or await detector.site()
        return site, [answers.scope] if answers.scope else await detector.scopes(site)
    finally:
        await detector.close()


def guess_forge(answers: Answers, base_dir: Path) -> tuple[Site, list[str]]:
    """Like `find_forge`, with no network."""
    access = _access(answers, base_dir, "unread")
    site = known_site(access.forge, str(answers.setting("forges", FORGE, "kind") or ""))
    if site is None:
        raise ConfigError(
            f"--offline: name the forge's kind, as in --set forges.{FORGE}.kind=gitea"
        )
    if not (scope := answers.scope or scope_by_path(site)):
        raise ConfigError("--offline: give --scope, or the address of an organisation")
    return site, [scope]


def first_draft(answers: Answers, site: Site, scopes: list[str], first: FirstPool) -> Draft:
    draft, pool = Draft(), ("pools", POOL)
    draft.put(("server", "listen"), answers.listen)
    names = [FORGE, *(f"{FORGE}-{number}" for number in range(2, len(scopes) + 1))]
    for name, scope in zip(names, scopes, strict=True):
        draft.update(("forges", name), kind=site.kind, url=site.url)
        draft.put(("forges", name, "scope"), scope, "whose jobs to serve")
        draft.put(("forges", name, "token"), answers.token, "it never reaches a machine")
    local = answers.provider == "local"
    warning = "no isolation: jobs run as hostler's own user" if local else ""
    draft.put(("providers", PROVIDER, "kind"), answers.provider, warning)
    first.write(draft, names)
    draft.put((*pool, "max_machines"), answers.max_machines, "a hard cap")
    draft.put((*pool, "warm", "min_idle"), 0, "machines to keep ready for the next job")
    for key, value in answers.settings:
        if key in _IMAGES and first.job_image:
            continue  # the pool has it, unless it could not be a machine
        at = 1 if key[0] == "forges" else 3
        of_forge = key[at - 1 : at + 1] in (("forges", FORGE), ("forge", FORGE))
        for name in names if of_forge else [""]:
            draft.put((*key[:at], name, *key[at + 1 :]) if of_forge else key, value)
    if answers.plain_http:
        _allow_plain_http(draft, names)
    if local and any(map(is_whole_instance, scopes)):  # the user has named this provider
        draft.put(("providers", PROVIDER, "whole_instance"), True, "any job can read the token")
    if local and not draft.get("server", "url"):
        draft.put(("server", "url"), listen_url(_server(draft)), "how machines reach hostler")
    return draft


def _allow_plain_http(draft: Draft, forges: list[str]) -> None:
    """Only for the addresses that need it, so machines still call hostler over TLS."""
    for name in forges:
        if any(is_in_clear(draft.get("forges", name, key)) for key in ("url", "runner_url")):
            draft.put(("forges", name, "plain_http"), True, "the token travels in clear")
    if any(is_in_clear(draft.get(*at, "url")) for at in (("server",), ("providers", PROVIDER))):
        draft.put(("server", "plain_http"), True, "machines' orders travel in clear")


def place_state(draft: Draft, base_dir: Path) -> None:
    """Out of `base_dir`, unless it is there already or the user has chosen its place."""
    if (directory := state_directory(base_dir)) == base_dir:
        return
    if not draft.get("server", "state"):
        draft.put(("server", "state"), str(directory / STATE), "its key lies beside it")
    elif is_postgres(_server(draft, base_dir).state) and not draft.get("server", "data_dir"):
        draft.put(("server", "data_dir"), str(directory / DATA))


def _server(draft: Draft, base_dir: Path = Path()) -> ServerConfig:
    problems = Problems("--listen")
    server = validate(ServerConfig, draft.get("server") or {}, (), base_dir, problems)
    problems.raise_errors()
    if not (server and server.port):
        raise ConfigError("--listen: machines need a fixed port, so it cannot be 0")
    return server


async def prove(
    answers: Answers, site: Site, scopes: list[str], base_dir: Path, source: str, say: Say
) -> Draft:
    """A draft with its way home settled. Raises if the token or a machine does not work."""
    first = FirstPool.of(answers, site.kind)
    draft = first_draft(answers, site, scopes, first)
    _server(draft)
    config = draft.config(base_dir, source)
    on_docker = config.providers[PROVIDER].kind == "docker"
    findings = await check_live(config, providers=not on_docker)
    if problems := [f"{found.place}: {found.problem}" for found in findings if found.problem]:
        raise Misconfigured("\n".join(problems))
    for advice in dict.fromkeys(advice for found in findings for advice in found.advice):
        say(f"warning: {advice}")
    while on_docker:
        listen = chosen_address(draft.get("server", "listen"))
        try:
            draft = await Wiring(base_dir, source, listen, say, bool(first.job_image)).settle(draft)
            break
        except (Unprepared, NeedsHostNetwork) as error:
            first = _next_best(first, error, say)
            draft = first_draft(answers, site, scopes, first)
    for line in first.describe(answers.provider):
        say(line)
    return draft


def _next_best(first: FirstPool, error: Misconfigured, say: Say) -> FirstPool:
    if isinstance(error, Unprepared):
        if other := first.on_usual_machines():
            say(f"{first.image} is for jobs alone, since {error}")
            return other
        if first.chosen:
            raise error
    if other := first.on_the_machines():
        say(f"warning: jobs will run on their machines, with no container of their own: {error}")
        return other
    raise error


def assume(answers: Answers, site: Site, scopes: list[str], base_dir: Path, source: str) -> Draft:
    """In place of `prove`, where nothing may be tried."""
    draft = first_draft(answers, site, scopes, FirstPool.of(answers, site.kind))
    config = draft.config(base_dir, source)
    if config.providers[PROVIDER].kind == "docker" and not config.server.url:
        assume_bridge(draft, config, chosen_address(draft.get("server", "listen")))
    return draft
