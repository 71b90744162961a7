"""From a few answers to a config, by asking the forge and trying a machine."""

import re
from dataclasses import dataclass
from pathlib import Path

from hostler.config import Config
from hostler.config.live import check_live
from hostler.config.models import ServerConfig
from hostler.config.problems import Problems
from hostler.config.validation import validate
from hostler.errors import ConfigError, Misconfigured
from hostler.forges.detection import Detector, Site, known_site, scope_by_path
from hostler.providers.docker.config import DEFAULT_IMAGE
from hostler.server.access import listen_url
from hostler.settings import FilePath, Secret, Settings, Url
from hostler.starting.containers import POOL, PROVIDER, Wiring, assume_bridge, chosen_address
from hostler.starting.draft import Draft, Key
from hostler.starting.trial import Say

FORGE = "main"


@dataclass(frozen=True, slots=True)
class Answers:
    forge: str  # the address of any of its pages
    token: str  # as it goes in the config
    labels: tuple[str, ...]
    provider: str
    max_machines: int
    scope: str | None = None
    image: str | None = None
    listen: str | None = None
    settings: tuple[tuple[Key, object], ...] = ()

    def setting(self, *key: str) -> object:
        return dict(self.settings).get(key)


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


def first_draft(answers: Answers, site: Site, scopes: list[str]) -> Draft:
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
    draft.put((*pool, "labels"), list(answers.labels), "a job fits if it asks for no others")
    draft.put((*pool, "forges"), names)
    image = answers.image or (DEFAULT_IMAGE if answers.provider == "docker" else None)
    draft.put((*pool, "image"), image, "what each job's clean machine is made from")
    draft.put((*pool, "max_machines"), answers.max_machines, "a hard cap")
    draft.put((*pool, "warm", "min_idle"), 0, "machines to keep ready for the next job")
    for key, value in answers.settings:
        of_forge = key[:2] == ("forges", FORGE)
        for each in [("forges", name, *key[2:]) for name in names] if of_forge else [key]:
            draft.put(each, value)
    if local and not draft.get("server", "url"):
        draft.put(("server", "url"), listen_url(_server(draft)), "how machines reach hostler")
    return draft


def _server(draft: Draft) -> ServerConfig:
    problems = Problems("--listen")
    server = validate(ServerConfig, draft.get("server") or {}, (), Path(), problems)
    problems.raise_errors()
    if not (server and server.port):
        raise ConfigError("--listen: machines need a fixed port, so it cannot be 0")
    return server


async def prove(draft: Draft, base_dir: Path, source: str, say: Say) -> Draft:
    """The draft with its way home settled. Raises if the token or a machine does not work."""
    _server(draft)
    config = draft.config(base_dir, source)
    findings = await check_live(config, providers=config.providers[PROVIDER].kind != "docker")
    if problems := [f"{found.place}: {found.problem}" for found in findings if found.problem]:
        raise Misconfigured("\n".join(problems))
    for advice in dict.fromkeys(advice for found in findings for advice in found.advice):
        say(f"warning: {advice}")
    if config.providers[PROVIDER].kind != "docker":
        return draft
    listen = chosen_address(draft.get("server", "listen"))
    return await Wiring(base_dir, source, listen, say).settle(draft)


def assume(draft: Draft, config: Config) -> None:
    """In place of `prove`, where nothing may be tried."""
    if config.providers[PROVIDER].kind == "docker" and not config.server.url:
        assume_bridge(draft, config, chosen_address(draft.get("server", "listen")))
