"""A real PostgreSQL on loopback. `postgres` is shared; `own_postgres` may be stopped and frozen."""

import os
import secrets
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg
import pytest

from tests.support import free_port, need, scratch, wait_for_service

PASSWORD = "the-database's p@ssword"
ENCODED = "the-database's%20p%40ssword"


def program(name):
    found = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}")) or [shutil.which(name)]
    need(found[-1], "PostgreSQL")
    return found[-1]


class Postgres:
    password = PASSWORD

    def __init__(self, directory, address):
        self.directory, self.address, self.port = directory, address, free_port()
        self.process = None
        # It refuses to run as root.
        self._as = {"cwd": directory} | ({"user": "nobody"} if os.geteuid() == 0 else {})
        (directory / "password").write_text(PASSWORD)
        if "user" in self._as:
            shutil.chown(directory, "nobody")
        options = "-D data -U hostler -A scram-sha-256 --pwfile password -E UTF8 --no-sync"
        subprocess.run(
            [program("initdb"), *options.split()], check=True, stdout=subprocess.DEVNULL, **self._as
        )
        with (directory / "data/pg_hba.conf").open("a") as rules:
            rules.write("host all all all scram-sha-256\n")

    def url(self, database="postgres"):
        return f"postgresql://hostler:{ENCODED}@{self.address}:{self.port}/{database}"

    def new_database(self, options=""):
        name = f"d{secrets.token_hex(4)}"
        run(self.url(), f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def start(self):
        command = [program("postgres"), "-D", "data", "-h", self.address, "-p", str(self.port)]
        with (self.directory / "log").open("ab") as log:
            self.process = subprocess.Popen([*command, "-k", "", "-F"], stderr=log, **self._as)
        wait_for_service(self.process, self._answers, self.directory / "log")

    def _answers(self):
        with suppress(psycopg.OperationalError):
            return run(self.url(), "SELECT 1")

    def stop(self):
        """As in a crash: no checkpoint, and no word to its clients."""
        process, self.process = self.process, None
        process.send_signal(signal.SIGQUIT)
        process.wait()

    @contextmanager
    def frozen(self):
        main = psutil.Process(self.process.pid)
        main.suspend()
        processes = [main, *main.children()]
        try:
            for process in processes:
                process.suspend()
            yield
        finally:
            for process in processes:
                process.resume()


def run(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@contextmanager
def running_postgres(address="127.0.0.1"):
    """Another `address` is one on a network of the tests' own."""
    with scratch("postgres-") as directory:
        server = Postgres(Path(directory), address)
        try:
            server.start()
            yield server
        finally:
            if server.process:
                server.stop()


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture
def own_postgres():
    with running_postgres() as server:
        yield server
