"""A real, throw-away Gitea on loopback."""

import base64
import getpass
import http.client
import json
import os
import secrets
import shutil
import sqlite3
import subprocess
import urllib.request
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlencode

import pytest

from tests.support import TOOLS, free_port, need, scratch, wait_for_service

APP_INI = """\
RUN_USER = {user}
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
WORK_PATH = {directory}
[server]
HTTP_ADDR = {address}
HTTP_PORT = {port}
ROOT_URL = {url}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
{database}
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[queue]
TYPE = channel
; A channel can take a run for queued for good, and its later jobs then stay blocked.
[queue.actions_ready_job]
TYPE = level
[webhook]
ALLOWED_HOST_LIST = loopback
[actions]
DEFAULT_ACTIONS_URL = self
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""
SQLITE = "DB_TYPE = sqlite3\nSQLITE_JOURNAL_MODE = WAL\nSQLITE_TIMEOUT = 60000"


def program():
    return shutil.which("gitea") or shutil.which("gitea", path=TOOLS / "bin")


def workflow(count=1, labels=("linux",), run="true"):
    """A workflow of one job, or of a matrix whose legs find their number in $N."""
    job = {"runs-on": list(labels), "steps": [{"run": run}]}
    if count > 1:
        job["strategy"] = {"matrix": {"n": list(range(count))}}
        job["env"] = {"N": "${{ matrix.n }}"}
    return json.dumps({"name": "CI", "on": "push", "jobs": {"build": job}}, indent=2)


class RealGitea:
    """Every call blocks, so beside a hostler on the same loop, use `asyncio.to_thread`.

    A `scope` is written as in the config: instance, user, org:NAME or repo:OWNER/NAME.
    """

    def __init__(self, port, host="127.0.0.1"):
        self.port = port
        self.url = f"http://{host}:{port}"
        self.password = secrets.token_hex(12)  # of every user
        self.token = ""  # the admin's, with every permission
        self.directory = None  # its work path

    def request(self, method, path, body=None, authorization=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        headers = {
            "Content-Type": "application/json",
            "Authorization": authorization or f"token {self.token}",
        }
        try:
            connection.request(method, path, body and json.dumps(body), headers)
            reply = connection.getresponse()
            return reply.status, reply.read()
        finally:
            connection.close()

    def api(self, method, path, body=None, authorization=None):
        status, data = self.request(method, f"/api/v1{path}", body, authorization)
        assert status < 300, f"{method} {path}: {status} {data!r}"
        return json.loads(data) if data else None

    def new_org(self):
        name = f"org{secrets.token_hex(4)}"
        self.api("POST", "/orgs", {"username": name})
        return name

    def new_user(self):
        name = f"user{secrets.token_hex(4)}"
        user = {"username": name, "email": f"{name}@example.invalid", "password": self.password}
        self.api("POST", "/admin/users", {**user, "must_change_password": False})
        return name

    def new_token(self, *scopes, user="root"):
        basic = base64.b64encode(f"{user}:{self.password}".encode()).decode()
        token = {"name": secrets.token_hex(4), "scopes": scopes}
        return self.api("POST", f"/users/{user}/tokens", token, f"Basic {basic}")["sha1"]

    def new_repo(self, owner=None, name="app"):
        """Return OWNER/NAME. With no owner, it is in a new organisation."""
        owner = owner or self.new_org()
        self.api("POST", f"/admin/users/{owner}/repos", {"name": name, "private": True})
        return f"{owner}/{name}"

    def push(self, repo, text, file="ci.yml", new_branch=""):
        """Commit a workflow. Its jobs show a moment later, and cancel its earlier run.

        Every other workflow of the repository runs again too.
        """
        path = f"/repos/{repo}/contents/.gitea/workflows/{file}"
        content = base64.b64encode(f"{text}\n# {secrets.token_hex(4)}\n".encode()).decode()
        status, data = self.request("GET", f"/api/v1{path}")
        if status == 200 and (old := json.loads(data)):
            self.api("PUT", path, {"content": content, "sha": old["sha"], "new_branch": new_branch})
        else:
            self.api("POST", path, {"content": content})

    def push_jobs(self, repo, count=1, labels=("linux",), run="true", file="ci.yml"):
        self.push(repo, workflow(count, labels, run), file)

    def cancel(self, repo, file="ci.yml"):
        """Cancel a workflow's run by a newer push, whose one job asks for the label "nobody"."""
        self.push_jobs(repo, labels=["nobody"], file=file)

    def press(self, repo, run, *buttons):
        """Press "cancel" or "rerun" on a run's page. Before 1.26 no API does either."""
        cookies = urllib.request.HTTPCookieProcessor()
        browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), cookies)

        def post(path, **fields):
            fields |= {each.name: each.value for each in cookies.cookiejar if each.name == "_csrf"}
            browser.open(f"{self.url}{path}", urlencode(fields).encode(), timeout=120).close()

        browser.open(f"{self.url}/user/login", timeout=120).close()
        post("/user/login", user_name="root", password=self.password)
        for button in buttons:
            post(f"/{repo}/actions/runs/{run}/{button}")

    def back_up(self):
        """Copy its SQLite database. Returns a function that puts the copy back while it runs."""
        copy = sqlite3.connect(":memory:")

        def live():
            return closing(sqlite3.connect(self.directory / "data/gitea.db", timeout=60))

        def restore():
            with live() as database, closing(copy):
                copy.backup(database)

        with live() as database:
            database.backup(copy)
        return restore

    def transfer_out(self, repo):
        """Move it to a new organisation, which only the admin can see. Returns its new name."""
        moved = self.api("POST", f"/repos/{repo}/transfer", {"new_owner": self.new_org()})
        return moved["full_name"]

    def owners_token(self, org, *scopes):
        """The token of a new owner of the organisation, who is no admin."""
        user = self.new_user()
        (owners,) = self.api("GET", f"/orgs/{org}/teams")
        self.api("PUT", f"/teams/{owners['id']}/members/{user}")
        return self.new_token(*scopes, user=user)

    def add_webhook(self, scope, url, secret, content_type="json"):
        config = {"url": url, "content_type": content_type, "secret": secret}
        if scope == "instance":
            config["is_system_webhook"] = "true"
        hook = {"type": "gitea", "active": True, "events": ["workflow_job"], "config": config}
        return self.api("POST", f"{route(scope)}/hooks", hook)["id"]

    def jobs(self, scope, *statuses):
        query = "".join(f"&status={status}" for status in statuses)
        return self._all(f"{route(scope)}/actions/jobs?limit=50{query}", "jobs")

    def runners(self, scope):
        return self._all(f"{route(scope)}/actions/runners?limit=50", "runners")

    def log(self, repo, job_id):
        return self.request("GET", f"/api/v1/repos/{repo}/actions/jobs/{job_id}/logs")[1].decode()

    def _all(self, path, key):
        reply = self.api("GET", path)
        items, page = reply[key], 1
        while reply[key] and len(items) < reply["total_count"]:
            page += 1
            reply = self.api("GET", f"{path}&page={page}")
            items += reply[key]
        return items


def route(scope):
    kind, _, name = scope.partition(":")
    routes = {"instance": "/admin", "user": "/user", "org": f"/orgs/{name}"}
    return routes.get(kind, f"/repos/{name}")


@contextmanager
def running_gitea(extra_ini="", port=None, contained=None, *, binary=None, host=None, db=SQLITE):
    """`contained(directory)` gives the words that run a command in a container with that `port`.

    A `host` is its address on a network of the tests' own, where it listens on every address.
    """
    with scratch("gitea-") as directory:
        server = RealGitea(port or free_port(), host or "127.0.0.1")
        server.directory = Path(directory)
        address = "0.0.0.0" if contained or host else "127.0.0.1"
        before = contained(directory) if contained else ()
        ini, log = Path(directory, "app.ini"), Path(directory, "web.log")
        values = {"user": getpass.getuser(), "directory": directory, "address": address}
        values["database"] = db
        ini.write_text(APP_INI.format(**values, port=server.port, url=server.url) + extra_ini)
        command = [Path(binary or program()).resolve(), "--work-path", directory, "--config", ini]
        env = {"PATH": os.environ["PATH"], "HOME": directory, "USER": getpass.getuser()}
        admin = (
            "admin user create --admin --username root --email root@example.invalid"
            f" --must-change-password=false --password {server.password}"
        )
        for step in ("migrate", admin):
            done = subprocess.run([*command, *step.split()], env=env, capture_output=True)
            assert done.returncode == 0, done.stdout + done.stderr
        with log.open("wb") as output:
            process = subprocess.Popen(
                [*before, *command, "web"], env=env, stdout=output, stderr=output
            )
        try:
            wait_for_service(process, lambda: _is_healthy(server), log)
            server.token = server.new_token("all")
            yield server
        finally:
            print(log.read_text()[-4000:])
            process.kill()
            process.wait()


def _is_healthy(server):
    with suppress(OSError):
        return server.request("GET", "/api/healthz")[0] == 200
    return False


@pytest.fixture(scope="session")
def gitea():
    """Shared by all tests, so each makes an organisation of its own."""
    need(program(), "gitea")
    with running_gitea() as server:
        yield server
