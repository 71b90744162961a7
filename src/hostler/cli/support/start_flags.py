"""The flags that take the place of a config, which `run` and `init` share."""

from collections.abc import Callable
from typing import Any, TypeVar, get_args

import click

from hostler.cli.support.options import plain_http_option
from hostler.guest.machine_profile import DockerMode
from hostler.onboarding.config_builder import parse_setting
from hostler.onboarding.options import StartOptions
from hostler.settings import split_commas
from hostler.util.text import printable

F = TypeVar("F", bound=Callable[..., Any])

DEFAULTS = {"labels": (), "provider": "docker", "max_machines": 4}

_OPTIONS = (
    ("--forge", "URL", "The address of the forge, or of an organisation or repository on it."),
    ("--token", "SECRET", "The forge's token: env:NAME, file:PATH or the token itself."),
    ("--scope", "SCOPE", "Whose jobs to serve. Default: what the address names."),
    ("--provider", "KIND", "docker, the default, is also Podman. qemu: virtual machines."),
    ("--image", "IMAGE", "What jobs run in. Default: the forge's usual image."),
    ("--listen", "HOST:PORT", "Default: port 8470, on the address where machines call."),
)


def start_options(command: F) -> F:
    options = [click.option(flag, metavar=value, help=text) for flag, value, text in _OPTIONS]
    options += [
        click.option(
            "--labels", multiple=True, metavar="A,B", help="Default: the forge's usual ones."
        ),
        click.option(
            "--docker",
            type=click.Choice(get_args(DockerMode), case_sensitive=False),
            help="host gives jobs this host's engine, and so root on it. Default, where the "
            "forge allows: runner, which gives them containers and services but no engine.",
        ),
        click.option(
            "--max-machines",
            type=click.IntRange(1),
            metavar="N",
            help=f"Default: {DEFAULTS['max_machines']}.",
        ),
        plain_http_option,
        click.option(
            "--set",
            "settings",
            multiple=True,
            metavar="KEY=VALUE",
            help="Any config key, under server, forges.main, providers.box or pools.small.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def options_of(flags: dict[str, Any]) -> StartOptions:
    given: dict[str, Any] = DEFAULTS | {name: value for name, value in flags.items() if value}
    provider = str(given["provider"]).strip().lower()
    ready: dict[str, Any] = {
        "labels": tuple(split_commas(given["labels"])),
        "provider": "docker" if provider == "podman" else provider,
        "settings": tuple(map(parse_setting, flags["settings"])),
    }
    return StartOptions(**given | ready)


def say(message: str, *, warning: bool = False) -> None:
    click.echo(printable(f"warning: {message}" if warning else message), err=True)
