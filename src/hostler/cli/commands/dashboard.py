"""`hostler dashboard`: prints and opens a link that signs a browser in."""

import json
import os
import sys
import threading
import webbrowser
from pathlib import Path

import click

from hostler.cli.support.api_client import ask, running_config
from hostler.cli.support.options import config_option, json_option
from hostler.server.auth.access import own_url


@click.command("dashboard")
@config_option
@json_option
def command(config_path: Path, as_json: bool) -> None:
    """Open the dashboard, signed in.

    It prints a link that works once, within ten minutes, and lets that browser read. On a desktop
    it also opens the page.
    """
    config = running_config(config_path)

    def link() -> str:
        fragment = ask(config, "POST", "/api/v1/dashboard/link")["fragment"]
        return f"{own_url(config)}/{fragment}"

    click.echo(json.dumps({"url": link()}) if as_json else link())
    if not as_json and on_a_desktop():
        open_in_browser(link()).join(timeout=2)


def on_a_desktop() -> bool:
    """Whether a graphical browser can be shown. Elsewhere `webbrowser` may start a text one."""
    screen = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    local_mac = sys.platform == "darwin" and "SSH_CONNECTION" not in os.environ
    return sys.stdout.isatty() and bool(screen or local_mac)


def open_in_browser(url: str) -> threading.Thread:
    """Open the URL from a thread, since some launchers return only when the browser closes."""
    thread = threading.Thread(target=webbrowser.open, args=[url], daemon=True)
    thread.start()
    return thread
