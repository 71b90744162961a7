#!/usr/bin/env python3
"""The fake for Gitea's and Forgejo's runners, with two more of their habits.

Like any Go program it honours https_proxy and SSL_CERT_FILE. Its `cache-server` takes the real
ones' config and keeps their layout on disk, behind a far simpler protocol: PUT and GET of /ID with
the shared secret. A job finds that in $ACTIONS_CACHE_URL and $CACHE_SECRET.

It runs in containers, beside a copy of act_runner.py.
"""

import base64
import http.client
import http.server
import os
import sys
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import act_runner
import yaml


def through_the_proxy(host, timeout):
    proxy = urlsplit(os.environ["https_proxy"])
    login = base64.b64encode(unquote(f"{proxy.username}:{proxy.password}").encode()).decode()
    connection = http.client.HTTPSConnection(proxy.hostname, proxy.port, timeout=timeout)
    connection.set_tunnel(host, 443, {"Proxy-Authorization": f"Basic {login}"})
    return connection


class Cache(http.server.BaseHTTPRequestHandler):
    def answer(self):
        number = int(self.path[1:])
        file = Path(CACHE["dir"], "cache", f"{number % 0xFF:02x}", str(number))
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        allowed = self.headers["Authorization"] == f"Bearer {SECRET}"
        if allowed and self.command == "PUT":
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)
        self.send_response(401 if not allowed else 200 if file.exists() else 204)
        self.end_headers()
        if allowed and self.command == "GET" and file.exists():
            self.wfile.write(file.read_bytes())

    do_GET = do_PUT = answer


CACHE = yaml.safe_load(Path("config.yaml").read_text())["cache"]
SECRET = CACHE.get("external_secret", "")
if sys.argv[1] == "cache-server":
    if not SECRET:
        sys.exit("cache.external_secret must be set for cache-server")
    http.server.ThreadingHTTPServer(("127.0.0.1", CACHE["port"]), Cache).serve_forever()
os.environ.update(ACTIONS_CACHE_URL=CACHE.get("external_server", ""), CACHE_SECRET=SECRET)
client = SimpleNamespace(**vars(http.client) | {"HTTPSConnection": through_the_proxy})
act_runner.http = SimpleNamespace(client=client)
sys.exit(act_runner.main(sys.argv))
