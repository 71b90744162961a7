"""The config files that the real runners would get, written by a real shell.

The keys are those of each runner's own example config and source; no real runner reads them here.
"""

import hashlib
import os
import shlex
import subprocess
import tomllib
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
import yaml

from hostler.adapters import Installation
from hostler.config import assemble, parse
from hostler.core.reports import RunnerRef
from tests.e2e.machines.proxy import Proxy
from tests.e2e.machines.support import ODD
from tests.support import free_port

pytestmark = pytest.mark.slow

IN_CONTAINERS = "/etc/hostler/ca.pem"
SECRET_KEYS = {"gitea": "external_secret", "forgejo": "secret"}
RUNNER = RunnerRef("r1", "small", "7", {"uuid": "u-1", "token": "one0job"})
on_both = pytest.mark.parametrize("kind", SECRET_KEYS)


@pytest.fixture
def home(tmp_path):
    (home := tmp_path / "it's #1 & |\\ home").mkdir()
    return home


@pytest.fixture
def behind_a_proxy(tmp_path):
    ca = Proxy(tmp_path, {"git.invalid": 0}).ca
    return {"proxy": "proxy.invalid:3128", "no_proxy": ".lan", "ca_bundle": str(ca)}


@pytest.fixture
def started(home, tmp_path):
    (runner := tmp_path / "runner").write_text('#!/bin/sh\necho "$NO_PROXY" >no_proxy\n')
    runner.chmod(0o755)

    def start(kind, options, of_provider=None, forge=None, cache=None, **pool):
        scope = "project:a/b" if kind == "gitlab" else "org:a"
        main = {"kind": kind, "url": "https://git.invalid", "scope": scope, "token": "admin-token"}
        small = {"labels": "linux", "forges": "main", "forge": {"main": options}, **pool}
        data = {
            "forges": {"main": main | (forge or {"runner": str(runner)})},
            "providers": {"box": {"kind": "local"}},
            "pools": {"small": small | ({"cache": "near"} if cache else {})},
            "caches": {"near": cache} if cache else {},
        }
        setup = assemble(parse(data, tmp_path), Installation("hostler", "abc123", tmp_path))
        launch = setup.launch("main", RUNNER, "box")
        env = {
            **setup.config.pools["small"].network.proxy_env,
            "PATH": os.defpath,
            "HOSTLER_CA_BUNDLE": f"{home}/ca.pem",
            "HOSTLER_LOG": os.devnull,
            **(of_provider(*setup.needs("small")) if of_provider else {}),
        }
        subprocess.run(["sh"], input=launch.script.encode(), cwd=home, env=env, check=True)
        if kind == "gitlab":
            return tomllib.loads((home / "config.toml").read_text())["runners"][0], launch
        return yaml.safe_load((home / "config.yaml").read_text()), launch

    return start


def no_proxy_of(home):
    """As the runner has it, from where it passes it to containers."""
    return (home / "no_proxy").read_text().strip().split(",")


@on_both
def test_job_containers_get_the_env_the_proxy_and_the_ca(started, home, behind_a_proxy, kind):
    own = {"container": {"options": "--cpus 2", "valid_volumes": ["data"]}}
    env = {"ODD": ODD, "PATH": "/of/the/machine"}
    config, _ = started(kind, {"runner_config": own}, env=env, **behind_a_proxy)
    flags = shlex.split(config["container"]["options"])
    assert "envs" not in config["runner"]  # which would override a workflow's own
    assert {"--env=ODD", "--env=https_proxy", "--env=HTTP_PROXY", "--env=no_proxy"} < set(flags)
    assert "--env=PATH" not in flags
    assert {".lan", "localhost", "169.254.169.254", ".svc"} < set(no_proxy_of(home))
    assert f"--volume={home}/ca.pem:{IN_CONTAINERS}:ro" in flags and flags[-2:] == ["--cpus", "2"]
    assert f"--env=NODE_EXTRA_CA_CERTS={IN_CONTAINERS}" in flags
    assert config["container"]["valid_volumes"] == ["data", f"{home}/ca.pem"]


@on_both
def test_a_named_cache_server_is_reached_past_the_proxy(started, home, behind_a_proxy, kind):
    options = {"cache_server": "http://cache.invalid:8088", "cache_secret": "a-shared-secret"}
    config, launch = started(kind, options, **behind_a_proxy)
    assert config["cache"]["external_server"] == "http://cache.invalid:8088/"
    assert config["cache"][SECRET_KEYS[kind]] == "a-shared-secret"
    assert "cache.invalid" in no_proxy_of(home)
    assert "a-shared-secret" in launch.secrets


@pytest.fixture
def cache_service():
    class Healthy(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Healthy) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield {"url": f"http://127.0.0.1:{server.server_port}"}
        server.shutdown()


@pytest.mark.parametrize(("kind", "rest"), [("gitea", "/"), ("forgejo", "/?credential={}")])
def test_the_pools_cache_is_used_with_the_runners_own_credential(
    started, cache_service, kind, rest
):
    config, launch = started(kind, {}, cache=cache_service)
    credential = config["cache"][SECRET_KEYS[kind]]
    assert credential.startswith("r1.") and credential in launch.secrets
    assert config["cache"]["external_server"] == cache_service["url"] + rest.format(credential)


@on_both
def test_a_cache_that_does_not_answer_leaves_the_runner_its_own(started, kind):
    config, _ = started(kind, {}, cache={"url": f"http://127.0.0.1:{free_port()}"})
    assert config["cache"].keys() == {"dir"}


def test_gitlab_takes_the_pools_cache_for_a_bucket_unless_it_has_its_own(started, cache_service):
    entry, launch = started("gitlab", {}, cache=cache_service)
    s3 = entry["cache"]["s3"]
    assert (entry["cache"]["Shared"], s3["Insecure"]) == (True, True)
    assert f"http://{s3['ServerAddress']}" == cache_service["url"]
    assert s3["AccessKey"].startswith("r1.") and s3["AccessKey"] in launch.secrets


def test_gitlab_goes_without_a_cache_that_does_not_answer(started):
    assert "cache" not in started("gitlab", {}, cache={"url": f"http://127.0.0.1:{free_port()}"})[0]


@pytest.mark.parametrize(("own", "added"), [({}, {"Shared": True}), ({"shared": False}, {})])
def test_gitlabs_own_bucket_wins_and_is_shared_by_default(started, cache_service, own, added):
    entry, _ = started("gitlab", {"cache": {"Type": "gcs", **own}}, cache=cache_service)
    assert entry["cache"] == {"Type": "gcs", **own, **added}


def test_gitlabs_containers_get_the_env_the_ca_and_the_cache(started, home, behind_a_proxy):
    cache = {"Type": "s3", "Shared": True, "s3": {"BucketName": "ci", "SecretKey": "s3-secret"}}
    options = {"executor": "docker", "image": "alpine", "docker": {"volumes": ["/cache"]}}
    entry, launch = started(
        "gitlab", options | {"cache": cache}, env={"ODD": ODD}, docker="host", **behind_a_proxy
    )
    # The runner expands each with Go's os.Expand, and its $$ is a dollar.
    env = dict(line.replace("$$", "$").split("=", 1) for line in entry["environment"])
    assert env["ODD"] == ODD and "$" not in "".join(entry["environment"]).replace("$$", "")
    assert (env["https_proxy"], env["GIT_SSL_CAINFO"]) == (
        "http://proxy.invalid:3128",
        IN_CONTAINERS,
    )
    assert entry["docker"]["volumes"] == ["/cache", f"{home}/ca.pem:{IN_CONTAINERS}:ro"]
    assert entry["cache"] == cache and "s3-secret" in launch.secrets


@pytest.mark.parametrize("kind", ["forgejo", "gitlab"])
def test_a_runner_that_was_fetched_ahead_is_not_fetched_again(started, home, tmp_path, kind):
    runner = tmp_path / "release"
    runner.write_text("#!/bin/sh\ntouch ran\n")
    digest = hashlib.sha256(runner.read_bytes()).hexdigest()
    cpus = ("x64", "arm64") if kind == "gitlab" else ("linux-amd64", "linux-arm64")

    def ahead(needs):
        env = {"PATH": os.defpath, "HOSTLER_RUNNERS": f"{tmp_path}/it's runners"}
        fetch = f'hostler_fetch() {{ [ "$2" = {digest} ] && cp {runner} "$3"; }}\n'
        subprocess.run(["sh", "-c", fetch + needs.script], env=env, check=True)
        return env  # the runner's own script has no hostler_fetch here

    started(kind, {}, ahead, {"runner_sha256": dict.fromkeys(cpus, digest)})
    assert (home / "ran").exists()
