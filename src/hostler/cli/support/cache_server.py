"""Runs a cache service in the foreground, for `hostler cache serve`."""

import asyncio
import logging
from contextlib import suppress

import aiohttp

from hostler.caching.link import Link
from hostler.caching.protocol import Token
from hostler.caching.service import Service
from hostler.config import Config
from hostler.config.values import split_listen
from hostler.errors import ConfigError
from hostler.runtime.logs.formats import log_to_stderr
from hostler.runtime.logs.logger import Logger
from hostler.server.auth.access import origin
from hostler.settings import parse_url
from hostler.util import signals
from hostler.util.addresses import is_in_clear
from hostler.util.redaction import Redactor


def serve_for(url: str, token: str, name: str | None, path: str | None, plain_http: bool) -> None:
    """Serve for the hostler at this URL."""
    try:
        url = parse_url(url)
    except ValueError as error:
        raise ConfigError(f"--url: {error}") from None
    if is_in_clear(url) and not plain_http:
        raise ConfigError("--url: the token would cross the network in clear; use https://")
    try:
        parsed = Token.parse(token)
    except ValueError as error:
        raise ConfigError(f"HOSTLER_CACHE_TOKEN: {error if token else 'it is not set'}") from None
    if name not in (None, parsed.name):
        raise ConfigError(f'HOSTLER_CACHE_TOKEN: it is the token of the cache "{parsed.name}"')
    _serve(url, parsed, path)


def serve_here(config: Config, token: str, path: str | None) -> None:
    """Serve for the hostler of this config."""
    server = config.server
    here = origin(*split_listen(server.guest_listen or server.listen), tls=True)
    _serve(server.url if server.tls_cert and server.url else here, Token.parse(token), path)


def _serve(url: str, token: Token, path: str | None) -> None:
    redact = Redactor([token.key])
    log_to_stderr(redact, as_json=False)
    logger = Logger(redact)

    async def run() -> None:
        async with aiohttp.ClientSession() as session:
            link = Link(session, url, token)
            service = Service(
                link, lambda line: logger.log("cache", line, logging.INFO), path or ""
            )
            task = asyncio.create_task(service.run())
            for number in signals.STOPS:
                asyncio.get_running_loop().add_signal_handler(number, task.cancel)
            with suppress(asyncio.CancelledError):
                await task

    asyncio.run(run())
