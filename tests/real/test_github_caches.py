"""hostler's cache under GitHub's real runner, with the fake for its server."""

import json
import re

import pytest

from tests.real import programs
from tests.real.caches import add_cache, entries, service_down, start
from tests.real.github_site import registry, site_on
from tests.real.host import JOB_IMAGE
from tests.real.workflow import actions, use
from tests.support import until

OWN_OPTIONS = "--max-old-space-size=777"
# Prints what an action and its child see. With `wait`, it then waits for the service to go down.
SHOW = """
const env = process.env, { execFileSync } = require("child_process");
console.error(`cache at ${env.ACTIONS_CACHE_URL} v2=${env.ACTIONS_CACHE_SERVICE_V2}`);
console.log(`results at ${env.ACTIONS_RESULTS_URL}`);
console.log(`child says <${execFileSync(process.execPath, ["-p", "process.env.NODE_OPTIONS"])}`);
const ask = () => fetch(new URL("/healthz", env.ACTIONS_CACHE_URL));
const wait = () => ask().then(() => setTimeout(wait, 200), () => console.log("it is down"));
if (env.INPUT_WAIT) wait();
"""
FILL = {"run": "mkdir deps && echo kept >deps/file"}
CHECK = {"run": "grep kept deps/file"}
SAVE, RESTORE = (use("cache", verb=verb, key="deps", path="deps") for verb in ("save", "restore"))
SAVE_AT_GITHUB = use("cache-v1", verb="save", key="deps", path="deps")  # the fake has no version 2
UPLOAD = use("artifact", verb="upload", key="out", path="deps/file")
CREDENTIAL = re.compile(r"hostler-\S+\.[0-9a-f]{40}|/runners/[^*]|add-mask")


@pytest.fixture
def runner():
    return programs.github_runner()


@pytest.fixture
async def site(runner, host, tmp_path):
    runs = {"using": "node20", "main": "index.js"}
    about = {"name": "show", "description": "show", "inputs": {"wait": {}}, "runs": runs}
    show = {"action.yml": json.dumps(about), "index.js": SHOW}
    repos = actions() | {"actions/show": show, "acme/app": {"a": ""}}
    # For any other server, the client would choose version 1 of the protocol by itself.
    cache = repos["actions/cache"]
    cache["index.js"] = b'process.env.GITHUB_SERVER_URL="https://github.com";' + cache["index.js"]
    repos["actions/cache-v1"] = actions()["actions/cache"]
    async with site_on(host, runner, tmp_path) as site, registry(host):
        for repo, files in repos.items():
            site.github.storage.push(repo, files)
        yield site


def with_cache(site, pool=(), **forge):
    hostler = site.hostler({"small": dict(pool)}, **forge)
    add_cache(hostler)
    return hostler


def begin(site, *steps, **keys):
    (job,) = site.world.run_workflow({"job": {"runs-on": "small", "steps": steps, **keys}}).jobs
    return job


async def passed(site, *steps, **keys):
    job = begin(site, *steps, **keys)
    assert await site.ended(job) == ["success"]
    assert not CREDENTIAL.search(job.log)
    return job


@pytest.mark.parametrize("forge", [{}, {"mode": "webhook"}], ids=["scale-set", "polling"])
async def test_a_second_run_hits_on_a_new_machine_and_no_log_has_the_credential(site, forge):
    untouched = {"run": 'test -z "${NODE_OPTIONS+set}${BASH_ENV+set}" && env'}
    node = '"$HOSTLER_RUNNER"/externals/node20/bin/node'
    quiet = {"run": f'test "$(ACTIONS_RUNTIME_TOKEN=a {node} -p 1 2>&1)" = 1', "shell": "sh"}
    async with with_cache(site, **forge) as hostler:
        await start(hostler)
        first = await passed(site, FILL, SAVE, use("show"), untouched, quiet)
        await hostler.drained()
        await passed(site, RESTORE, CHECK)
        assert await entries(hostler) == {("acme/app", "refs/heads/main", "deps")}
        assert hostler.warnings() == [] and "/runners/" not in hostler.log_text
    assert f"at {hostler.config['caches']['near']['url']}/runners/***/ v2=undefined" in first.log
    assert f"results at {site.github.shapes.actions}/" in first.log
    assert "child says <undefined" in first.log


async def test_a_job_and_its_artifact_outlive_the_service_and_the_next_uses_githubs_cache(site):
    # Like actions/cache, and unlike the tests' own action, it takes a failed save for a warning.
    late = use("cache", verb="save", key="late", path="deps") | {"continue-on-error": True}
    async with with_cache(site) as hostler:
        await start(hostler)
        job = begin(site, FILL, SAVE, use("show", wait="yes"), late, UPLOAD)
        await until(lambda: "Cache saved successfully" in job.log, "the save", timeout=200)
        async with service_down(hostler):
            assert await site.ended(job) == ["success"]
            later = await passed(site, use("show"), FILL, SAVE_AT_GITHUB, UPLOAD)
    assert "it is down" in job.log and "ECONNREFUSED" in job.log and "finalized" in job.log
    assert not CREDENTIAL.search(job.log)
    assert f"cache at {site.github.shapes.actions}/" in later.log


async def test_containers_and_a_steps_own_node_options_keep_githubs_cache(site):
    pools = {"run": f'test "$NODE_OPTIONS" = {OWN_OPTIONS}'}
    handed_on = {"run": f"docker run --rm -e NODE_OPTIONS {JOB_IMAGE} node -e 0", "shell": "sh"}
    own = use("show") | {"env": {"NODE_OPTIONS": "--no-warnings"}}
    async with with_cache(
        site, {"docker": "host", "env": {"NODE_OPTIONS": OWN_OPTIONS}}
    ) as hostler:
        await start(hostler)
        steps = pools, use("show"), FILL, SAVE_AT_GITHUB, UPLOAD
        contained = await passed(site, *steps, container={"image": JOB_IMAGE})
        direct = await passed(site, pools, handed_on, use("show"), own)
        assert await entries(hostler) == set()
    githubs = f"cache at {site.github.shapes.actions}/"
    assert githubs in contained.log and "***/ v2" not in contained.log
    assert direct.log.count(githubs) == direct.log.count("/runners/***/ v2") == 1
    assert f"child says <{OWN_OPTIONS}\n" in direct.log
