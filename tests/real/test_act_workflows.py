"""Ordinary workflows on Gitea and Forgejo, with their real runners."""

import asyncio

import pytest

from tests.onboarding.support import sets
from tests.real import caches
from tests.real.act import job
from tests.real.host import BUSYBOX_IMAGE, GATEWAY, JOB_IMAGE
from tests.real.job_pages import page_linked_in
from tests.real.one_line import one_line
from tests.real.workflow import ordinary_jobs, use

LABEL = "ubuntu-latest"


def start(repo, directory, *flags, at=GATEWAY):
    """The one line, with a mirror in place of the internet."""
    url = f"{repo.server.url.replace(GATEWAY, at)}/{repo.owner}"
    mirror = sets(forge={"runner_mirror": repo.mirror.url}, pool={"warm.idle_time": "0s"})
    scope = f"--scope=org:{repo.owner}"
    return one_line(repo.host, directory, url, repo.server.token, scope, *mirror, *flags)


@pytest.mark.parametrize("engine", ["docker", "podman"])
@pytest.mark.parametrize("forge", ["gitea-1.25-sqlite", "forgejo"])
async def test_with_no_flag_all_but_the_build_passes_and_no_job_gets_the_host(
    new_repo, engine, tmp_path
):
    repo = new_repo()
    grasping = {"image": BUSYBOX_IMAGE, "options": "--privileged --pid=host -v /:/host"}
    jobs = ordinary_jobs(LABEL, "web") | {
        "confined": job(
            "test ! -e /var/run/docker.sock && test ! -e /hostler &&"
            " grep -qs 1073741824 /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/*limit_in_bytes",
            LABEL,
        ),
        "grasping": job("test -e /host/etc || ps | grep -q '[d]ockerd'", LABEL, container=grasping),
    }
    async with start(repo, tmp_path, *sets(provider={"memory": "1g"})) as hostler:
        await repo.push(jobs)
        results = await repo.ended(len(jobs))
        assert results == dict.fromkeys(jobs, "success") | {
            "image": "failure",
            "grasping": "failure",
        }
        assert "Is the docker daemon running?" in await repo.log("image")
        if engine == "docker":  # on Podman, hostler's address here is one for machines alone
            assert "It waited" in await page_linked_in(await repo.log("image"), "image</h1>")
        assert await caches.entries(hostler) == {(repo.name, "refs/heads/main", "deps")}
        await hostler.drained()
        assert hostler.warnings() == [] and await repo.registrations() == []
        assert "`runs-on: " in hostler.log_text and "`--docker host`" in hostler.log_text
    assert repo.mirror.downloads[repo.release] == 1


@pytest.mark.parametrize("forge", ["gitea-1.25-postgresql", "gitea-1.27-postgresql", "forgejo"])
async def test_with_docker_host_the_whole_ordinary_workflow_passes(new_repo, forge, tmp_path):
    repo, jobs = new_repo(), ordinary_jobs(LABEL, "web")
    jobs["same-port"] = jobs["service"]
    # A forge on hostler's own host has another name in containers.
    at = GATEWAY if forge == "forgejo" else "127.0.0.1"
    async with start(repo, tmp_path, "--docker=host", at=at) as hostler:
        await repo.push(jobs)
        assert await repo.ended(len(jobs)) == dict.fromkeys(jobs, "success")
        await hostler.drained()
        assert hostler.warnings() == []


@pytest.mark.parametrize("forge", ["gitea-1.27-postgresql", "forgejo"])
async def test_cache_size_still_gives_a_cache_and_a_workflows_env_wins(new_repo, tmp_path):
    repo = new_repo()
    save = [
        {"run": "mkdir deps && echo kept >deps/file"},
        use("cache", verb="save", key="k", path="deps"),
    ]
    restore = [use("cache", verb="restore", key="k", path="deps"), {"run": "grep kept deps/file"}]
    upload = use("artifact", verb="upload", key="a", path="deps/file")
    jobs = {
        "save": {"runs-on": "linux", "steps": [*save, upload]},
        "restore": {"runs-on": "linux", "needs": ["save"], "steps": restore},
        "env": job('test "$TZ $OWN" = "the job\'s the pool\'s"', env={"TZ": "the job's"}),
    }
    pool = {"docker": "runner", "env": {"TZ": "the pool's", "OWN": "the pool's"}}
    async with repo.hostler(tmp_path, provider={"cache_size": "1g"}, **pool) as hostler:
        await hostler.start()
        await repo.push(jobs)
        assert await repo.ended(len(jobs)) == dict.fromkeys(jobs, "success")


@pytest.mark.parametrize("forge", ["gitea-1.25-sqlite", "forgejo"])
async def test_on_the_machine_itself_services_are_refused_and_the_rest_works(new_repo, tmp_path):
    repo, ordinary = new_repo(), ordinary_jobs("linux", "localhost")
    jobs = {name: ordinary[name] for name in ("build", "service")} | {
        "env": job('test "$TZ $runner" = "the job\'s the pool\'s"', env={"TZ": "the job's"}),
        "tools": job('test "$RUNNER_TOOL_CACHE" = /opt/tools'),
        "named": job(
            'touch "a${{ runner.name }}" "b$RUNNER_NAME" && test "${PATH#*/hook:}" = "$PATH"'
        ),
    }
    env = {"TZ": "the pool's", "runner": "the pool's", "RUNNER_TOOL_CACHE": "/opt/tools"}
    async with repo.hostler(tmp_path, env=env) as hostler:
        await hostler.start()
        await repo.push(jobs)
        results = await repo.ended(len(jobs))
        assert results == dict.fromkeys(jobs, "success") | {"service": "failure"}
        assert "hostler: this job has services" in await repo.log("service")
        assert "It waited" in await page_linked_in(await repo.log("named"), "named</h1>")
        await hostler.drained()
        assert hostler.warnings() == []


@pytest.mark.parametrize("forge", ["gitea-1.25-sqlite"])
async def test_among_mixed_labels_only_a_job_on_the_machine_is_refused_its_services(
    new_repo, tmp_path
):
    repo, service = new_repo(), ordinary_jobs("linux", "web")["service"]
    serve = f"docker run -d -p 8080:8080 {service['services']['web']['image']}"
    fetch = "curl --retry 9 --retry-all-errors"
    jobs = {
        "bare": service,
        "boxed": service | {"runs-on": "boxed"},
        "chosen": service | {"container": JOB_IMAGE},
        "by-hand": job(f"{serve} && {fetch} localhost:8080 && {fetch} {GATEWAY}:8080"),
    }
    labels = ["linux", f"boxed:docker://{JOB_IMAGE}"]
    async with repo.hostler(tmp_path, labels=labels, docker="host") as hostler:
        await hostler.start()
        await repo.push(jobs)
        assert await repo.ended(len(jobs)) == dict.fromkeys(jobs, "success") | {"bare": "failure"}
        assert "hostler: this job has services" in await repo.log("bare")


@pytest.mark.parametrize("forge", ["forgejo"])
async def test_jobs_of_one_machine_share_a_port_and_wait_for_a_subnet(new_repo, host, tmp_path):
    repo, service = new_repo(), ordinary_jobs("linux", "web")["service"]
    service["steps"].append({"run": "test ! -e /marked-as-usual && sleep 5"})
    host.build("localhost/usual:1", f"FROM {JOB_IMAGE}\nRUN touch /marked-as-usual")
    host.docker("tag", "localhost/usual:1", repo.adapter.usual.image)
    taken = []
    with pytest.raises(RuntimeError, match="address pool"):
        for number in range(100):
            taken.append(host.engine.call("POST", "/networks/create", {"Name": f"n{number}"})["Id"])
    provider = {"image": JOB_IMAGE, "network": "bridge"}
    keys = {"docker": "runner", "slots": 2, "max_machines": 1, "provider": provider}
    async with repo.hostler(tmp_path, **keys) as hostler:
        await hostler.start()
        await repo.push({"one": service, "two": service})
        await repo.printed("two", "Start image=")
        await asyncio.sleep(3)
        host.docker("network", "rm", *taken)
        assert await repo.ended(2) == {"one": "success", "two": "success"}


@pytest.mark.parametrize("forge", ["gitea-1.25-sqlite", "forgejo"])
async def test_local_machines_under_a_path_with_a_space_run_jobs(new_repo, act_runner, tmp_path):
    repo = new_repo()
    jobs = {"first": job("echo $PWD | grep -v ' '")}
    box = {"kind": "local", "directory": tmp_path / "my machines"}
    async with repo.hostler(tmp_path, forge={"runner": act_runner}, provider=box) as hostler:
        await hostler.start()
        await repo.push(jobs)
        assert await repo.ended(1) == {"first": "success"}


@pytest.mark.parametrize("forge", ["gitea-1.25-sqlite"])
async def test_an_image_without_node_is_for_jobs_alone(new_repo, tmp_path):
    repo = new_repo()
    async with start(repo, tmp_path, f"--image={BUSYBOX_IMAGE}") as hostler:
        await repo.push({"plain": job("test ! -e /etc/debian_version", LABEL)})
        assert await repo.ended(1) == {"plain": "success"}
        assert f"each job runs in a container of {BUSYBOX_IMAGE}" in hostler.log_text


@pytest.mark.parametrize("forge", ["gitea-1.25-sqlite", "forgejo"])
async def test_the_live_check_prepares_a_machine_and_fetches_and_starts_the_runner(
    new_repo, tmp_path
):
    repo = new_repo()
    hostler = repo.hostler(tmp_path, docker="runner")
    main, small = hostler.config["forges"]["main"], hostler.config["pools"].pop("small")
    faults = {
        "good": {},
        "unknown": {"runner_version": "0.0.1"},
        "astray": {"runner_url": repo.mirror.url},
    }
    hostler.config["forges"] = {name: main | keys for name, keys in faults.items()}
    hostler.config["pools"] = {name: small | {"forges": [name]} for name in faults}
    hostler.config["pools"]["unready"] = small | {
        "forges": ["good"],
        "setup": "echo no luck; false",
    }
    hostler.write()
    checked = await hostler.command("check", "--live")
    lines = dict(
        line.split(".provider.box: ")
        for line in (checked.stdout + checked.stderr).splitlines()
        if ".provider.box: " in line and "booting" not in line
    )
    assert checked.returncode == 1
    assert lines["pools.good"] == "ok"
    assert "check runner_version" in lines["pools.unknown"]
    assert "the runner for forges.astray does not start" in lines["pools.astray"]
    assert "its preparation failed: no luck" in lines["pools.unready"]
    assert repo.host.leftovers() == [] and await repo.registrations() == []
