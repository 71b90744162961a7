"""`hostler dashboard`: prints and opens a link that signs a browser in."""

import json
import os
import sys
import threading
import webbrowser

import click

from hostler.cli.support.api_client import Api, api_options
from hostler.cli.support.options import json_option


@click.command("dashboard")
@api_options
@click.option("--operate", is_flag=True, help="Let that browser pause, resume, drain and remove.")
@json_option
def command(api: Api, operate: bool, as_json: bool) -> None:
    """Open the dashboard, signed in.

    It prints a link that works once, within ten minutes, and lets that browser read. On a desktop
    it also opens the page.
    """

    def link() -> str:
        fragment = api.ask("POST", "/api/v1/dashboard/link", operate=json.dumps(operate))[
            "fragment"
        ]
        return f"{api.url}/{fragment}"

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
