"""hostler and GARM in turn on one real Gitea: `make bench ARGS="garm --garm PATH"`.

Both get webhooks, a cap of 200 and no warm machines, and make machines through the same provider
program, which notes the time of each create and makes nothing. hostler also polls each second. GARM
has its best setting: no `minimum_job_age_backoff`, whose default adds 30 s.

The clock starts when a workflow is dispatched. Each round is on a new process, after a seeded rest,
since GARM works on ticks of 5 s. The figures are medians of 5 rounds, for the last create.
"""

import asyncio
import json
import random
import statistics
import subprocess
import tempfile
import time
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import aiohttp
import tomlkit

from benchmarks import Result
from benchmarks.gitea import Timed
from tests.e2e.project import HOOK_SECRET
from tests.services.gitea import running_gitea
from tests.support import free_port, until

ROUNDS = 5
TARGETS = {1: (30, "a thirtieth"), 100: (3, "a third")}
PROVIDER = """#!/bin/sh
PATH=/usr/bin:/bin
case $GARM_COMMAND in
CreateInstance)
  date +%s.%N >>"${GARM_PROVIDER_CONFIG_FILE%/*}/creates"
  name=$(grep -o '"name": *"[^"]*"' | head -n 1 | cut -d '"' -f 4)
  printf '{"provider_id":"%s","name":"%s","os_type":"linux","status":"running"}' "$name" "$name" ;;
ListInstances) echo '[]' ;;
GetVersion) echo v0 ;;
esac
"""


def run(options):
    if not options.garm:
        return [Result("beside GARM", "not measured: give its binary with --garm")]
    results, dice = [], random.Random(1)
    scalers = ours, partial(garm, binary=options.garm.absolute())
    with running_gitea() as gitea:
        for count, (factor, target) in TARGETS.items():
            rounds = [
                [asyncio.run(one_round(gitea, scaler, count, rest)) for scaler in scalers]
                for rest in [dice.uniform(6, 11) for _ in range(ROUNDS)]
            ]
            us, them = map(statistics.median, zip(*rounds, strict=True))
            measured = f"{us:.2f} s against {them:.1f} s"
            results.append(Result(f"the last of {count}", measured, target, us * factor <= them))
    return results


async def one_round(gitea, scaler, count, rest):
    with tempfile.TemporaryDirectory() as directory:
        project = Timed(gitea, Path(directory))
        project.scope = f"org:{project.owner}"  # of the webhook
        (project.directory / "creates").touch()
        (project.directory / "settings").touch()  # a change of it would mean another account
        (project.directory / "provider").write_text(PROVIDER)
        (project.directory / "provider").chmod(0o755)
        project.add_workflows(1, jobs=count)
        async with scaler(project):
            await asyncio.sleep(rest)
            began = time.time()
            await project.start_workflow(0)
            await until(lambda: len(project.creates()) >= count, "the creates", timeout=60)
            return sorted(project.creates())[count - 1] - began


@asynccontextmanager
async def ours(project):
    provider = {
        "kind": "garm",
        "executable": project.directory / "provider",
        "config_file": project.directory / "settings",
        "image": "any",
        "flavor": "any",
    }
    pool = {"max_machines": 200}
    async with project.hostler(forge={"poll": "1s"}, provider=provider, pool=pool) as hostler:
        await hostler.start()
        await project.hook(f"{hostler.url}/hooks/main")
        yield


@asynccontextmanager
async def garm(project, binary):
    home, port = project.directory, free_port()
    external = {"provider_executable": f"{home}/provider", "config_file": f"{home}/settings"}
    config = {
        "jwt_auth": {"secret": ")9gk_4A6KrXz9D2u-for-a-benchmark", "time_to_live": "24h"},
        "apiserver": {"bind": "127.0.0.1", "port": port},
        "database": {
            "backend": "sqlite3",
            "passphrase": "xKq7wLm2Zr9vBt4nYc6hJd8fGs3aPe5u",
            "sqlite3": {"db_file": f"{home}/garm.db"},
        },
        "provider": [{"name": "box", "provider_type": "external", "external": external}],
    }
    (home / "garm.toml").write_text(tomlkit.dumps(config))
    offline = {"HTTPS_PROXY": "http://127.0.0.1:1"}  # it would look for releases of its agent
    with (home / "garm.log").open("wb") as log:
        command = binary, "--config", home / "garm.toml"
        process = subprocess.Popen(command, env=offline, stdout=log, stderr=log)
    try:
        await set_up(project, f"http://127.0.0.1:{port}")
        yield
    except Exception:
        print((home / "garm.log").read_text()[-4000:])
        raise
    finally:
        process.kill()
        process.wait()


async def set_up(project, url):
    async with aiohttp.ClientSession(f"{url}/api/v1/") as http:

        async def call(method, path, **body):
            async with http.request(method, path, json=body) as reply:
                text = await reply.text()
            assert reply.ok, f"{path}: {text}"
            return json.loads(text)

        user = {"username": "admin", "password": "xKq7-wLm2-Zr9v-Bt4n"}

        async def first_run():
            with suppress(aiohttp.ClientConnectorError):
                return await call("POST", "first-run", email="admin@example.org", **user)

        await until(first_run, "GARM to start")
        token = (await call("POST", "auth/login", **user))["token"]
        http.headers["Authorization"] = f"Bearer {token}"
        urls = {f"{name}_url": f"{url}/{name}" for name in ("metadata", "callback", "agent")}
        await call(
            "PUT", "controller", **urls, webhook_url=f"{url}/webhooks", minimum_job_age_backoff=0
        )
        gitea = project.gitea
        await call(
            "POST", "gitea/endpoints", name="main", base_url=gitea.url, api_base_url=gitea.url,
            use_internal_tools_metadata=True,
        )  # fmt: skip
        await call(
            "POST", "gitea/credentials", name="admin", endpoint="main", auth_type="pat",
            pat={"oauth2_token": gitea.token},
        )  # fmt: skip
        org = await call(
            "POST", "organizations", name=project.owner, credentials_name="admin",
            webhook_secret=HOOK_SECRET, forge_type="gitea",
        )  # fmt: skip
        await call(
            "POST", f"organizations/{org['id']}/pools", provider_name="box", max_runners=200,
            min_idle_runners=0, image="any", flavor="any", os_type="linux", os_arch="amd64",
            tags=[project.label], enabled=True,
        )  # fmt: skip

        async def ready():
            state = await call("GET", f"organizations/{org['id']}")
            return state.get("pool_manager_status", {}).get("running")

        await until(ready, "GARM's pool manager", every=0.5)
        await project.hook(f"{url}/webhooks")
