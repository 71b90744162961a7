"""Calls the running hostler's API, with the standard library alone so that commands start fast."""

import json
import os
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial, wraps
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

import click
from click.core import ParameterSource

from hostler.cli.support.options import (
    DEFAULT_CONFIG,
    config_option,
    is_config_named,
    server_note,
    url_option,
)
from hostler.config import Config
from hostler.config.certificates import trusting_only
from hostler.config.loading import load_server, salvage_server
from hostler.errors import ConfigError, HostlerError, Refused, StateError, Unauthorized
from hostler.runtime.earlier_state import last_api_listen
from hostler.server.auth.access import key_holders_token, own_token, own_trust, own_url
from hostler.settings import parse_url
from hostler.store import read_secret
from hostler.util.addresses import is_in_clear
from hostler.util.text import printable

TIMEOUT = 10.0
HOW_TO_TRUST = "; set HOSTLER_CERT to a file that holds the output of `hostler certificate`"
_YES = ("true", "1", "yes")


class NotRunning(HostlerError):
    """Nothing listens on the API's port."""


def running_config(path: Path) -> Config:
    """Load only the [server] table, which is all that finding hostler or its state needs."""
    without_file = path == DEFAULT_CONFIG and not os.access(path, os.F_OK)
    has_note = without_file and os.access(server_note(), os.F_OK)
    return load_server(server_note() if has_note else path)


class Api:
    """The hostler that a config describes, or that is at a URL."""

    def __init__(self, where: Config | str, timeout: float = TIMEOUT) -> None:
        self.config = None if isinstance(where, str) else where
        self.url = _checked(where) if isinstance(where, str) else own_url(where)
        self.timeout = timeout

    def token(self) -> str:
        if self.config:
            return own_token(self.config)
        if not (token := os.environ.get("HOSTLER_TOKEN", "").strip()):
            raise Unauthorized(f"set HOSTLER_TOKEN to an API token of {self.url}")
        if not (token.isascii() and token.isprintable()):
            raise Unauthorized("HOSTLER_TOKEN has characters that no API token has")
        return token

    def trust(self) -> ssl.SSLContext | None:
        """Return what to verify hostler's certificate with. None stands for the system's CAs."""
        if self.config:
            return own_trust(self.config)
        try:
            return trusting_only(Path(file)) if (file := os.environ.get("HOSTLER_CERT")) else None
        except ValueError as error:
            raise Refused(f"HOSTLER_CERT: {error}") from None

    def ask(self, method: str, path: str, given: object = None, /, **query: str) -> dict[str, Any]:
        """Return a route's JSON. Any failure is a `HostlerError` that says what to do."""
        if self.config and not self.config.server.api_address[1]:
            key = "api_listen" if self.config.server.api_listen else "listen"
            raise HostlerError(f"server.{key} has port 0, so there is no telling where hostler is")
        target = f"{path}?{urlencode(query, errors='replace')}" if query else path
        call = partial(self._call, method, target, None if given is None else json.dumps(given))
        try:
            code, body = call(self.token)
        except NotRunning:
            if not (earlier := self._as_it_was_started()):
                raise
            return earlier.ask(method, path, given, **query)
        if code == 401 and self.config:
            server = self.config.server
            with suppress(StateError):
                code, body = call(lambda: key_holders_token(read_secret(server.state, server.key)))
        if code == 401 and not self.config:
            raise HostlerError(f"{self.url} refused the token in HOSTLER_TOKEN")
        if code == 401 and self.config:
            source = self.config.source
            raise HostlerError(f"{self.url} refused the token; was it started with {source}?")
        if isinstance(body, dict) and 200 <= code < 300:
            return body
        if isinstance(body, dict) and {"error", "message"} <= body.keys():
            raise HostlerError(printable(str(body["message"])))
        raise HostlerError(f"hostler is not running: something else answers on {self.url}")

    def status(self) -> dict[str, Any]:
        report = self.ask("GET", "/api/v1/status")
        if "installation" not in report:
            raise HostlerError("hostler is not running: something else answers on its port")
        return report

    def is_listening(self) -> bool:
        parts = urlsplit(self.url)
        try:
            socket.create_connection((parts.hostname, parts.port or 0), timeout=5).close()
        except OSError:
            return False
        return True

    def _as_it_was_started(self) -> "Api | None":
        """Return the hostler that still listens where it did before the config was edited."""
        if not self.config or not (address := last_api_listen(self.config.server)):
            return None
        server = self.config.server.model_copy(update={"api_listen": address})
        earlier = Api(replace(self.config, server=server), self.timeout)
        return earlier if earlier.url != self.url and earlier.is_listening() else None

    def _call(
        self, method: str, target: str, data: str | None, token: Callable[[], str]
    ) -> tuple[int, object]:
        parts = urlsplit(self.url)
        connection = (
            HTTPSConnection(parts.netloc, timeout=self.timeout, context=self.trust())
            if parts.scheme == "https"
            else HTTPConnection(parts.netloc, timeout=self.timeout)
        )
        try:
            connection.connect()
            headers = {"Authorization": f"Bearer {token()}"}
            connection.request(method, parts.path + target, data, headers)
            reply = connection.getresponse()
            return reply.status, json.load(reply)
        except ConnectionRefusedError:
            remedy = "; start it with `hostler run`" if self.config else ""
            message = f"hostler is not running: nothing listens on {self.url}{remedy}"
            raise NotRunning(message) from None
        except ssl.SSLCertVerificationError as error:
            remedy = "" if self.config else HOW_TO_TRUST
            raise HostlerError(f"cannot trust {self.url}: {error.verify_message}{remedy}") from None
        except OSError as error:
            raise HostlerError(f"no answer from {self.url}: {error.strerror or error}") from None
        except (HTTPException, ValueError):
            return 0, None
        finally:
            connection.close()


def trust_hint(error: HostlerError, by_url: bool) -> str:
    """Return the remedy, if aiohttp has refused the certificate of a hostler named by its URL."""
    return HOW_TO_TRUST if by_url and "CERTIFICATE_VERIFY_FAILED" in str(error) else ""


def _checked(url: str) -> str:
    try:
        url = parse_url(url)
    except ValueError as error:
        raise ConfigError(f"--url: {error}") from None
    if is_in_clear(url) and os.environ.get("HOSTLER_PLAIN_HTTP", "").lower() not in _YES:
        raise Refused(
            "the token would cross the network in clear; use https://, with HOSTLER_CERT "
            "naming a file from `hostler certificate`, or set HOSTLER_PLAIN_HTTP=true"
        )
    return url


def chosen_api(ctx: click.Context) -> Api:
    """Return the hostler that the options name. `-c` comes before HOSTLER_URL."""
    url, is_named = ctx.params.get("url"), is_config_named(ctx)
    if url and is_named and ctx.get_parameter_source("url") is ParameterSource.COMMANDLINE:
        raise click.UsageError("--url takes the place of a config, so it cannot go with -c")
    if url and not is_named:
        return Api(url)
    try:
        return Api(running_config(ctx.params["config_path"]))
    except ConfigError:
        with suppress(ConfigError):
            if (api := Api(salvage_server(ctx.params["config_path"]))).is_listening():
                return api
        raise


def api_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command `-c` and `--url`, and pass it the `api` that they name."""

    @wraps(command)
    def with_api(*words: object, config_path: Path, url: str | None, **options: object) -> None:
        command(*words, api=chosen_api(click.get_current_context()), **options)

    return config_option(url_option(with_api))
