"""`hostler init`: takes a few answers or flags, proves that they work, and writes a config."""

import json
import os
import secrets
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from hostler.cli.support import prompts, service
from hostler.cli.support.options import (
    DEFAULT_CONFIG,
    is_config_named,
    json_option,
    new_config_option,
)
from hostler.cli.support.output_files import check_free, save
from hostler.cli.support.secret_files import file_for, take_out
from hostler.cli.support.start_flags import options_of, say, start_options
from hostler.cli.support.terminal import run_to_completion
from hostler.config import Config
from hostler.config.adapter_checks import trial_installation
from hostler.config.assembly import make_forge
from hostler.config.plugins import Kinds
from hostler.errors import AdapterError, ConfigError
from hostler.forges.port import Forge
from hostler.onboarding.config_builder import ConfigBuilder
from hostler.onboarding.discovery import assume, find_forge, guess_forge, place_state, prove
from hostler.onboarding.options import StartOptions
from hostler.onboarding.state_directory import STATE, state_directory
from hostler.onboarding.trial.container_network import chosen_address
from hostler.settings import parse_url

HEADING = [
    "hostler's config. `hostler check --live` tries it, and `hostler reload` applies it.",
    "`hostler schema` lists every key.",
]
WEBHOOK_SECRET = ".webhook-secret"  # the suffix of its file


@click.command("init")
@new_config_option
@start_options
@click.option(
    "--webhook", metavar="URL", help="Install a webhook; URL is how the forge reaches us."
)
@click.option("--system", is_flag=True, help=f"Write {service.CONFIG}, for the systemd service.")
@click.option("--offline", is_flag=True, help="Call no forge and try no machine.")
@click.option("--force", is_flag=True, help="Replace a config or its secrets' files.")
@json_option
@click.pass_context
def command(
    ctx: click.Context,
    /,
    config_path: Path,
    webhook: str | None,
    system: bool,
    offline: bool,
    force: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Write a config from a few answers.

    On a terminal it asks for what the flags leave out, unless they give --forge and --token.
    It writes nothing until the token and a machine have worked.
    """
    if system:
        config_path = _for_the_service(ctx)
    check_free(config_path, force)
    asking = not (flags["forge"] and flags["token"])
    if asking and not sys.stdin.isatty():
        raise click.UsageError("give --forge and --token, or run this on a terminal to be asked")
    if webhook and offline:
        raise click.UsageError("--webhook calls the forge, so it cannot go with --offline")
    webhook = webhook and _address(webhook)
    base_dir, source = config_path.absolute().parent, str(config_path)

    def find(options: StartOptions) -> Any:
        options = _seen_from_anywhere(options)
        if offline:
            return guess_forge(options, base_dir)
        return run_to_completion(find_forge(options, base_dir))

    site, scopes = prompts.forge(flags, find) if asking else find(options_of(flags))
    say(f"{site.url} is {site.kind}; serving {', '.join(scopes)}")
    try:
        adapter = Kinds("forge", Forge).load(site.kind)
    except ValueError as error:
        raise ConfigError(f"--set: {error}") from None
    no_webhook = next(filter(None, map(adapter.cannot_install_webhook, scopes)), "")
    if webhook and no_webhook:
        raise ConfigError(f"--webhook: {no_webhook}")
    if asking:
        prompts.machines(flags, site.kind)
        if not (webhook or no_webhook or offline):
            webhook = prompts.webhook(site.kind)
    options = _seen_from_anywhere(options_of(flags))
    if offline:
        builder = assume(replace(options, token="unread"), site, scopes, base_dir, source)
    else:
        builder = run_to_completion(prove(options, site, scopes, base_dir, source, say))
    place_state(builder, base_dir)
    webhook_secret = _webhook_secret(config_path, force) if webhook else ""
    if webhook:
        _put_in_forges(builder, "webhook_secret", webhook_secret)
        for name in builder.tables["forges"]:
            builder.put(("forges", name, "webhook_url"), f"{webhook}/hooks/{name}")
        if not chosen_address(options.setting("server", "listen") or options.listen):
            _listen_for(builder, webhook, base_dir, source)
    config = builder.config(base_dir, source)
    token = options.token
    if system and not offline:  # the service has neither our environment nor our files
        token = dict(next(iter(config.forges.values())))["token"].get_secret_value()
    files = _save(builder, config, config_path, token, webhook_secret, force)
    if system:
        service.hand_over(files)
    webhooks, remarks = run_to_completion(_install(config, webhook)) if webhook else ({}, [])
    _report(config_path, files, webhooks, remarks, config, as_json)
    ctx.exit(1 if any(webhooks.values()) else 0)


def _for_the_service(ctx: click.Context) -> Path:
    if is_config_named(ctx):
        raise click.UsageError(f"--system writes {service.CONFIG}, so it cannot go with -c")
    service.make_directories()
    tried = state_directory(Path.cwd()) / STATE
    if tried.exists() and not (service.STATE_DIRECTORY / STATE).exists():
        say(
            f"the service will be a new installation, but this directory has one in {tried}. To "
            "keep its history and machines, stop it, and before the service's first start run "
            f"`hostler state restore -c {service.CONFIG} {shlex.quote(str(tried))}`",
            warning=True,
        )
    os.environ["STATE_DIRECTORY"] = str(service.STATE_DIRECTORY)
    return service.CONFIG


def _address(text: str) -> str:
    try:
        return parse_url(text).removesuffix("/hooks/main")
    except ValueError as error:
        raise ConfigError(f"--webhook: {error}") from None


def _seen_from_anywhere(options: StartOptions) -> StartOptions:
    """Make a token file's path absolute, since the config would read it from elsewhere."""
    scheme, _, path = options.token.partition(":")
    if scheme.lower() != "file" or path.strip().startswith("~"):
        return options
    return replace(options, token=f"file:{Path(path.strip()).absolute()}")


def _webhook_secret(config_path: Path, force: bool) -> str:
    """Return a new secret, or a replaced config's own: the forge may keep its old webhook."""
    return (force and _read(file_for(config_path, WEBHOOK_SECRET))) or secrets.token_urlsafe(32)


def _put_in_forges(builder: ConfigBuilder, key: str, value: str, comment: str = "") -> None:
    for name in builder.tables["forges"]:
        builder.put(("forges", name, key), value, comment)


def _listen_for(builder: ConfigBuilder, webhook: str, base_dir: Path, source: str) -> None:
    """Listen on every address if the forge will call our port directly."""
    server = builder.config(base_dir, source).server
    scheme = "https://" if server.tls_cert else "http://"
    direct = webhook.startswith(scheme) and webhook.endswith(f":{server.port}")
    called = (urlsplit(webhook).hostname or "").replace("localhost", "127.0.0.1")
    if direct and server.host not in (called, "0.0.0.0", "::"):
        say(f"hostler will listen on every address, so that {webhook} reaches it", warning=True)
        builder.put(("server", "listen"), f"0.0.0.0:{server.port}", "for machines and the forge")


def _save(
    builder: ConfigBuilder, config: Config, path: Path, token: str, webhook_secret: str, force: bool
) -> list[Path]:
    """Write the config, with each pasted secret in a private file. Return the paths written."""
    files = {}
    if token.partition(":")[0].strip().lower() not in ("env", "file"):
        files[file := file_for(path, ".token")] = token
        token = f"file:{file}"
    _put_in_forges(builder, "token", token, "it never reaches a machine")
    if webhook_secret:
        files[file := file_for(path, WEBHOOK_SECRET)] = webhook_secret
        _put_in_forges(builder, "webhook_secret", f"file:{file}")
    files |= take_out(builder, config, path)
    builder.heading = HEADING
    for file, secret in files.items():
        if os.path.lexists(file) and _read(file) != secret.strip():  # another config may read it
            check_free(file, force)
    for file, secret in files.items():
        save(file, f"{secret.strip()}\n", private=True)
    text = builder.text()
    save(path, text, private=any(secret in text for secret in config.secrets()))
    return [path, *files]


def _read(file: Path) -> str:
    try:
        return file.read_text(errors="replace").strip()
    except OSError:
        return ""


async def _install(config: Config, address: str) -> tuple[dict[str, str | None], list[str]]:
    """Install each forge's webhook. Return the error, or None, by the webhook's URL."""
    webhooks: dict[str, str | None] = {}
    remarks = []
    for name in config.forges:
        url, forge = f"{address}/hooks/{name}", make_forge(config, name, trial_installation(config))
        secret = forge.config.webhook_secret.get_secret_value()
        try:
            remarks.append(await forge.install_webhook(url, secret))
            webhooks[url] = None
        except AdapterError as error:
            webhooks[url] = str(error)
        finally:
            await forge.close()
    return webhooks, list(filter(None, dict.fromkeys(remarks)))


def _report(
    path: Path,
    files: list[Path],
    webhooks: dict[str, str | None],
    remarks: list[str],
    config: Config,
    as_json: bool,
) -> None:
    if as_json:
        report = {"files": list(map(str, files)), "webhooks": webhooks, "warnings": config.warnings}
        click.echo(json.dumps(report, indent=2))
        return
    for warning in config.warnings:
        say(warning, warning=True)
    click.echo(f"Wrote {', '.join(map(str, files))}.")
    for url, problem in webhooks.items():
        if problem:
            say(f"No webhook was installed for {url}, so jobs are found by polling: {problem}")
        else:
            click.echo(f"Installed a webhook for {url}.")
    for remark in remarks:
        click.echo(remark)
    if path == service.CONFIG:
        click.echo("Start it with `systemctl enable --now hostler`, once the unit is installed.")
        return
    flag = "" if path == DEFAULT_CONFIG else f" -c {shlex.quote(str(path))}"
    click.echo(f"Start with `hostler run{flag}`; `hostler dashboard{flag}` then shows it.")
