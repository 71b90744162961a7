"""A real pgbouncer on loopback, in front of a PostgreSQL of the tests."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support import free_port, listens, need, scratch, wait_for_service

# Each transaction gets another of the server's sessions where it can, and always a clean one.
SETTINGS = {
    "listen_addr": "127.0.0.1",
    "unix_socket_dir": "",
    "auth_type": "scram-sha-256",
    "auth_file": "users",
    "pool_mode": "transaction",
    "server_round_robin": 1,
    "server_reset_query_always": 1,
    "server_login_retry": 1,
    "server_idle_timeout": 10,
}


class Pgbouncer:
    def __init__(self, postgres):
        self.postgres, self.port = postgres, free_port()

    def url(self, database="postgres"):
        return self._through(self.postgres.url(database))

    def new_database(self, options=""):
        return self._through(self.postgres.new_database(options))

    def _through(self, url):
        return url.replace(f":{self.postgres.port}/", f":{self.port}/")


@contextmanager
def running_pgbouncer(postgres, database="*", **settings):
    program = shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")
    need(program, "pgbouncer")
    pooler = Pgbouncer(postgres)
    settings = SETTINGS | {"listen_port": pooler.port} | settings
    with scratch("pgbouncer-") as name:
        home = Path(name)
        (home / "users").write_text(f'"hostler" "{postgres.password}"\n')
        (home / "config").write_text(
            f"[databases]\n{database} = host=127.0.0.1 port={postgres.port}\n[pgbouncer]\n"
            + "".join(f"{key} = {value}\n" for key, value in settings.items())
        )
        user = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
        if user:
            shutil.chown(home, "nobody")
        with (home / "log").open("ab") as log:
            process = subprocess.Popen([program, "config"], cwd=home, stderr=log, **user)
        try:
            wait_for_service(process, lambda: listens(pooler.port), home / "log")
            yield pooler
        finally:
            process.kill()
            process.wait()


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    with running_pgbouncer(postgres) as pooler:
        yield pooler
