"""The questions of `hostler init`. Each answer fills in the flag of the same name."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import click
from pydantic import SecretStr

from hostler.cli.support.start_flags import DEFAULTS, options_of, say
from hostler.config.plugins import Kinds
from hostler.errors import HostlerError
from hostler.onboarding.first_pool import usual_of
from hostler.onboarding.options import POOL, PROVIDER, StartOptions
from hostler.providers.port import Provider
from hostler.settings import parse_url

T = TypeVar("T")


def _ask(question: str, **options: Any) -> Any:
    return click.prompt(question, err=True, **options)


def forge(flags: dict[str, Any], find: Callable[[StartOptions], T]) -> T:
    """Ask for the forge's address and token until `find` accepts them."""
    address, token = flags["forge"], flags["token"]
    while True:
        flags["forge"] = address or _ask(
            "Address of your forge, organisation or repository", default=flags["forge"]
        )
        kept = "; Enter keeps the last" if flags["token"] else ""
        flags["token"] = token or _ask(
            f"Its token, env:NAME or file:PATH (hidden{kept})",
            hide_input=True,
            default=flags["token"],
            show_default=False,
        )
        options = options_of(flags)
        try:
            return find(options)
        except HostlerError as error:
            say(str(error))
            address = token = None


def machines(flags: dict[str, Any], forge_kind: str) -> None:
    if not flags["labels"]:
        usual = ",".join(usual_of(forge_kind).labels)
        flags["labels"] = _ask("Labels that jobs ask for, with commas", default=usual)
    kinds = Kinds("provider", Provider)
    while not flags["provider"]:
        choice = click.Choice(kinds.names, case_sensitive=False)
        kind = _ask("Where machines come from", type=choice, default=DEFAULTS["provider"])
        unisolated = "Local jobs run as this user, and can read its files and the token. Go on?"
        if kind != "local" or click.confirm(unisolated, err=True):
            flags["provider"] = kind
    if options_of(flags).provider not in ("docker", "local"):
        _cloud(flags, kinds)
    if not flags["max_machines"]:
        flags["max_machines"] = _ask(
            "Most machines at once", type=click.IntRange(1), default=DEFAULTS["max_machines"]
        )


def _cloud(flags: dict[str, Any], kinds: Kinds) -> None:
    """Ask for the keys that this kind of provider requires."""
    options = options_of(flags)
    try:
        fields = kinds.load(options.provider).Config.model_fields
    except ValueError as error:
        raise click.UsageError(f"--provider: {error}") from None
    for name, field in fields.items():
        if field.is_required() and name != "kind":
            hidden = field.annotation is SecretStr
            question = (
                f"The provider's {name}{', env:NAME or file:PATH (hidden)' if hidden else ''}"
            )
            _setting(flags, f"providers.{PROVIDER}.{name}", question, hide_input=hidden)
    optional = {
        f"pools.{POOL}.image": "Image (Enter for the provider's default)",
        f"pools.{POOL}.size": "Size (Enter for the provider's default)",
        "server.url": "URL at which machines reach hostler, with https:// (Enter if they cannot)",
    }
    for key, question in optional.items():
        if not (options.image and key.endswith("image")):
            _setting(flags, key, question, default="", show_default=False)


def _setting(flags: dict[str, Any], key: str, question: str, **options: Any) -> None:
    if options_of(flags).setting(*key.split(".")) is None and (value := _ask(question, **options)):
        flags["settings"] += (f"{key}={json.dumps(value, ensure_ascii=False)}",)


def webhook(kind: str) -> str | None:
    gain = "replaces runner scale sets" if kind == "github" else "saves the wait for a poll"
    if not click.confirm(f"Install a webhook? It is optional, and {gain}.", err=True):
        return None
    url: str = _ask("URL at which the forge reaches hostler", type=parse_url)
    return url
