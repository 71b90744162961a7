"""Real Keystone, Nova, Placement, Glance, Neutron and Cinder on loopback.

The hypervisor, the network and the disks are fakes, so nothing boots. hostler gets what its manual
asks for: an application credential with the `member` role on one project.
"""

import json
import os
import shutil
import subprocess
import time
import urllib.error
import urllib.request
from string import Template

import pytest

from tests.support import ROOT, TOOLS, free_port, need

LIBRARIES = TOOLS / "openstack"
FILES = ROOT / "tests" / "providers" / "openstack" / "cloud"
PYTHON = "/usr/bin/python3"  # the one that Debian's packages were built for
PATHS = {
    "nova": "/v2.1",
    "keystone": "/v3",
    "neutron": "/v2.0",
    "cinder": "/v3",
    "glance": "/v2",
    "placement": "",
}
ADMIN = {
    "username": "admin",
    "password": "secret",
    "project_name": "admin",
    "user_domain_id": "default",
    "project_domain_id": "default",
}
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Conf(Template):
    delimiter = "@"


class Cloud:
    def __init__(self, directory):
        self.directory = directory
        self.ports = {}
        while len(set(self.ports.values())) < len(PATHS):
            self.ports = {name: free_port() for name in PATHS}
        self.processes = {}
        self.admin = self.member = ""  # tokens

    def url(self, service):
        return f"http://127.0.0.1:{self.ports[service]}{PATHS[service]}"

    def start(self):
        login = {"auth_type": "password", "auth_url": self.url("keystone"), **ADMIN}
        values = {"dir": self.directory, "keystone": self.url("keystone")}
        values["login"] = "\n".join(f"{key} = {value}" for key, value in login.items())
        for name in ("paste.ini", "filters.json"):
            shutil.copy(FILES / name, self.directory)
        for name, port in self.ports.items():
            conf = Conf((FILES / "common.conf").read_text() + (FILES / f"{name}.conf").read_text())
            text = conf.substitute(values, name=name, port=port)
            (self.directory / f"{name}.conf").write_text(text)
            with (self.directory / f"{name}.log").open("wb") as log:
                self.processes[name] = subprocess.Popen(
                    [PYTHON, "-S", "-P", FILES / "serve.py", LIBRARIES, name, str(port)],
                    cwd=self.directory,
                    env={"PATH": os.defpath, "HOME": str(self.directory)},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
        self._wait_for("keystone")
        self._fill_keystone()
        self._wait_for("placement")
        (self.directory / "catalog").touch()  # Nova waits for this
        for name in PATHS:
            self._wait_for(name)
        self._fill_project()

    def stop(self):
        for process in self.processes.values():
            process.kill()
        for process in self.processes.values():
            process.wait()

    def call(self, service, method, path, body=None, *, admin=False):
        """The reply's JSON, as the project's member sees it."""
        with self._open(service, method, path, body, self.admin if admin else self.member) as reply:
            return json.loads(reply.read() or "null")

    def add_image(self, name, **fields):
        form = {"name": name, "disk_format": "raw", "container_format": "bare", **fields}
        image = self.call("glance", "POST", "/images", form)["id"]
        self.call("glance", "PUT", f"/images/{image}/file", bytes(1024))
        return image

    def _open(self, service, method, path, body, token=""):
        raw = isinstance(body, bytes)
        headers = {"Content-Type": "application/octet-stream" if raw else "application/json"}
        headers |= {"X-Auth-Token": token} if token else {}
        headers |= {"OpenStack-API-Version": "compute 2.67"} if service == "nova" else {}
        if service == "cinder":
            headers["OpenStack-API-Version"] = "volume 3.27"
            path = f"/{self.project}{path}"
        data = body if raw or body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url(service) + path, data, headers, method=method)
        return _OPENER.open(request, timeout=120)

    def _wait_for(self, service):
        deadline = time.monotonic() + 280
        while True:
            for name, process in self.processes.items():
                if process.poll() is not None:
                    log = (self.directory / f"{name}.log").read_text()
                    raise RuntimeError(f"{name} has exited:\n{log[-3000:]}")
            try:
                return _OPENER.open(self.url(service), timeout=1).close()
            except urllib.error.HTTPError as answer:
                return answer.close()
            except OSError:
                assert time.monotonic() < deadline, f"{service} never answered"
                time.sleep(0.2)

    def _token(self, name):
        user = {"name": name, "password": "secret", "domain": {"id": "default"}}
        identity = {"methods": ["password"], "password": {"user": user}}
        scope = {"project": {"name": name, "domain": {"id": "default"}}}
        body = {"auth": {"identity": identity, "scope": scope}}
        with self._open("keystone", "POST", "/auth/tokens", body) as reply:
            return reply.headers["X-Subject-Token"]

    def _fill_keystone(self):
        def add(kind, **keys):
            return self.call("keystone", "POST", f"/{kind}s", {kind: keys}, admin=True)[kind]["id"]

        self.admin = self._token("admin")
        catalog = {
            "compute": self.url("nova"),
            "placement": self.url("placement"),
            "image": self.url("glance").removesuffix("/v2"),
            "network": self.url("neutron").removesuffix("/v2.0"),
            "volumev3": f"{self.url('cinder')}/$(project_id)s",
        }
        for kind, url in catalog.items():
            service = add("service", type=kind, name=kind)
            add("endpoint", service_id=service, interface="public", url=url, region_id="One")
        self.project, user = add("project", name="ci"), add("user", name="ci", password="secret")
        (role,) = self.call("keystone", "GET", "/roles?name=member", admin=True)["roles"]
        grant = f"/projects/{self.project}/users/{user}/roles/{role['id']}"
        self.call("keystone", "PUT", grant, admin=True)
        self.member = self._token("ci")
        form = {"name": "hostler", "roles": [{"name": "member"}]}
        path, key = f"/users/{user}/application_credentials", "application_credential"
        made = self.call("keystone", "POST", path, {key: form})[key]
        self.credential = {
            "auth_url": self.url("keystone"),
            "application_credential_id": made["id"],
            "application_credential_secret": made["secret"],
        }

    def _fill_project(self):
        self.image = self.add_image("debian")
        made = self.call("neutron", "POST", "/networks", {"network": {"name": "builds"}})
        subnet = {"network_id": made["network"]["id"], "ip_version": 4, "cidr": "198.51.100.0/24"}
        self.call("neutron", "POST", "/subnets", {"subnet": subnet | {"enable_dhcp": False}})
        # The hypervisor has 1,000 CPUs, and the project may have 2,000.
        for name, cpus in {"small": 1, "large": 2, "over-host": 1001, "over-quota": 2001}.items():
            flavor = {"name": name, "ram": 128, "vcpus": cpus, "disk": 1}
            self.call("nova", "POST", "/flavors", {"flavor": flavor}, admin=True)


@pytest.fixture(scope="module")
def openstack(tmp_path_factory):
    need(LIBRARIES.is_dir(), "OpenStack (scripts/services/openstack.sh)")
    cloud = Cloud(tmp_path_factory.mktemp("openstack"))
    try:
        cloud.start()
        yield cloud
    finally:
        cloud.stop()
