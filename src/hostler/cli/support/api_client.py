"""Calls the running hostler's API, with the standard library alone so that commands start fast."""

import json
import os
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from hostler.cli.support.options import DEFAULT_CONFIG
from hostler.config import Config
from hostler.config.loading import load_server
from hostler.errors import HostlerError
from hostler.onboarding.state_directory import DATA, state_directory
from hostler.server.auth.access import own_token, own_trust, own_url
from hostler.util.text import printable

TIMEOUT = 10.0


class NotRunning(HostlerError):
    """Nothing listens on the API's port."""


def server_note() -> Path:
    """Return where `hostler run --forge`, which has no config, saves its [server] table."""
    return state_directory(Path.cwd()) / DATA / "server.toml"


def running_config(path: Path) -> Config:
    """Load only the [server] table, which is all that `ask` needs."""
    without_file = path == DEFAULT_CONFIG and not os.access(path, os.F_OK)
    has_note = without_file and os.access(server_note(), os.F_OK)
    return load_server(server_note() if has_note else path)


def ask(
    config: Config, method: str, path: str, given: object = None, /, **query: str
) -> dict[str, Any]:
    """Call the API and return its JSON. Any failure is a `HostlerError` that says what to do."""
    if not config.server.api_address[1]:
        key = "api_listen" if config.server.api_listen else "listen"
        raise HostlerError(f"server.{key} has port 0, so there is no telling where hostler is")
    url, trust = own_url(config), own_trust(config)
    target = f"{path}?{urlencode(query, errors='replace')}" if query else path
    address = url.partition("://")[2]
    connection = (
        HTTPSConnection(address, timeout=TIMEOUT, context=trust)
        if trust
        else HTTPConnection(address, timeout=TIMEOUT)
    )
    code, body = 0, None
    try:
        connection.connect()
        token = own_token(config)
        data = None if given is None else json.dumps(given)
        connection.request(method, target, data, headers={"Authorization": f"Bearer {token}"})
        reply = connection.getresponse()
        code, body = reply.status, json.load(reply)
    except ConnectionRefusedError:
        message = f"hostler is not running: nothing listens on {url}; start it with `hostler run`"
        raise NotRunning(message) from None
    except OSError as error:
        raise HostlerError(f"no answer from {url}: {error.strerror or error}") from None
    except (HTTPException, ValueError):
        pass
    finally:
        connection.close()
    if code == 401:
        raise HostlerError(f"{url} refused the token; was it started with {config.source}?")
    if isinstance(body, dict) and 200 <= code < 300:
        return body
    if isinstance(body, dict) and {"error", "message"} <= body.keys():
        raise HostlerError(printable(str(body["message"])))
    raise HostlerError(f"hostler is not running: something else answers on {url}")


def ask_status(config: Config) -> dict[str, Any]:
    report = ask(config, "GET", "/api/v1/status")
    if "installation" not in report:
        raise HostlerError("hostler is not running: something else answers on its port")
    return report
