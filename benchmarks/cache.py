"""The cache service of a real `hostler run`, beside gitea-runner's own cache server, on loopback.

It needs gitea-runner, and 35 GB of disk. A job that waits on the real Gitea lends its credential.

- Speed: 1 GB of random bytes is saved and then restored, by turns on both servers, three times.
  The best time of each counts. Once it is by the real client, which also packs and unpacks. Once it
  is by curl, in the client's pieces, so that only the server's part is timed.
- Load: 25 saves and 25 restores of 1 GB go at once, by curl. Before and meanwhile, a pool is paused
  and resumed. Each answer follows the commit that releases the event's actions.
"""

import asyncio
import json
import os
import secrets
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from benchmarks import Result, percentile
from hostler.caching.protocol import Token, credential
from tests.caching.support import V1, client_command
from tests.e2e.harness import TOKEN
from tests.e2e.project import PATIENT, Project
from tests.e2e.test_caches import service_of
from tests.real import programs
from tests.services.gitea import running_gitea
from tests.support import free_port, listens

PIECE, PIECES, ROUNDS, AT_ONCE = 2**25, 32, 3, 50
JOB_TOKEN = "the-jobs-token"


def run(options):
    try:
        runner = programs.program("gitea-runner")
    except pytest.skip.Exception as missing:
        return [Result("the cache", f"not measured: {missing}")]
    with tempfile.TemporaryDirectory() as home, running_gitea() as gitea:
        (deps := Path(home, "work/deps")).mkdir(parents=True)
        for number in range(PIECES):
            (deps / str(number)).write_bytes(os.urandom(PIECE))
        with _runners_own(runner, Path(home)) as theirs:
            return asyncio.run(_measure(Project(gitea, Path(home, "project")), deps, theirs))


@contextmanager
def _runners_own(runner, home):
    port, secret = free_port(), secrets.token_hex(32)
    cache = {"dir": f"{home}/theirs", "host": "127.0.0.1", "port": port, "external_secret": secret}
    (home / "config.yaml").write_text(json.dumps({"cache": cache}))
    command = [runner, "cache-server", "--config", home / "config.yaml"]
    process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
    try:
        while not listens(port):
            assert process.poll() is None, "the runner's cache server has ended"
            time.sleep(0.05)
        yield f"http://127.0.0.1:{port}", secret
    finally:
        process.kill()
        process.wait()


async def _output(*command, **options):
    process = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE, **options)
    said, _ = await process.communicate()
    assert process.returncode == 0, command
    return said.decode()


def _call(token=JOB_TOKEN):
    return "-fsS", "-H", f"Authorization: Bearer {token}", "-H", "Expect:"


async def _post(url, bearer=JOB_TOKEN, **body):
    return await _output("curl", *_call(bearer), "--json", json.dumps(body), url)


async def _save(url, deps, key):
    reserved = await _post(f"{url}/{V1}/caches", key=key, version="v", cacheSize=PIECE * PIECES)
    upload, pieces = f"{url}/{V1}/caches/{json.loads(reserved)['cacheId']}", []
    for number in range(PIECES):
        span = f"Content-Range: bytes {number * PIECE}-{(number + 1) * PIECE - 1}/*"
        pieces += ["--next", *_call(), "-XPATCH", "-H", span, "-T", deps / str(number), upload]
    await _output(
        "curl",
        "-Z",
        "--no-progress-meter",
        "--parallel-immediate",
        "--parallel-max",
        "4",
        *pieces[1:],
    )
    await _post(upload, size=PIECE * PIECES)


async def _restore(url, key):
    found = json.loads(await _output("curl", *_call(), f"{url}/{V1}/cache?keys={key}&version=v"))
    got = await _output("curl", "-fsSo/dev/null", "-w%{size_download}", found["archiveLocation"])
    assert int(got) == PIECE * PIECES


async def _by_curl(url, deps, key):
    await _save(url, deps, key)
    await _restore(url, key)


async def _by_the_client(url, deps, key):
    env = {"PATH": os.environ["PATH"], "RUNNER_TEMP": str(deps.parent / "temp")}
    env |= {"ACTIONS_CACHE_URL": f"{url}/", "ACTIONS_RUNTIME_TOKEN": JOB_TOKEN}
    for verb, wanted in (("save", True), ("restore", key)):
        said = await _output(*client_command(verb, key), cwd=deps.parent, env=env)
        assert json.loads(said.splitlines()[-1]) == wanted, said
    shutil.rmtree(env["RUNNER_TEMP"])


async def _speed(what, transfer, urls, deps):
    times = {url: [] for url in urls}
    for url in urls * ROUNDS:
        await asyncio.to_thread(os.sync)
        began = time.monotonic()
        await transfer(url, deps, secrets.token_hex(4))
        times[url].append(time.monotonic() - began)
    ours, theirs = map(min, times.values())
    measured = f"{theirs / ours:.0%}: {ours:.1f} s against {theirs:.1f} s"
    return Result(f"speed, {what}", measured, "80% or more", theirs / ours >= 0.8)


async def _delays(hostler, going_on):
    delays, headers = [], {"Authorization": f"Bearer {TOKEN}"}
    while going_on(len(delays)):
        began, path = (
            time.monotonic(),
            f"/api/v1/pools/other/{('pause', 'resume')[len(delays) % 2]}",
        )
        async with hostler.http.post(path, headers=headers, raise_for_status=True):
            delays.append(1000 * (time.monotonic() - began))
        await asyncio.sleep(0.02)
    return delays


async def _load(hostler, url, deps, quiet):
    await _save(url, deps, "read")
    await asyncio.to_thread(os.sync)
    saves = (_save(url, deps, f"write-{number}") for number in range(AT_ONCE // 2))
    load = asyncio.gather(*saves, *(_restore(url, "read") for _ in range(AT_ONCE // 2)))
    loaded = percentile(await _delays(hostler, lambda _: not load.done()), 0.99)
    await load
    status = Path(f"/proc/{service_of(hostler).pid}/status").read_text()
    peak = int(status.partition("VmHWM:")[2].split()[0]) / 1024
    delay = f"{loaded:.1f} ms against {quiet:.1f} ms"
    return [
        Result(f"memory, {AT_ONCE} transfers at once", f"{peak:.0f} MB", "under 200", peak < 200),
        Result("hostler's p99 meanwhile", delay, "within a fifth", loaded <= 1.2 * quiet),
    ]


async def _measure(project, deps, theirs):
    ours = f"http://127.0.0.1:{(port := free_port())}"
    near = {"listen": f"127.0.0.1:{port}", "size": "30g"}
    async with project.hostler(pool=PATIENT | {"cache": "near"}, caches={"near": near}) as hostler:
        hostler.config["pools"]["other"] = {"providers": ["box"]}
        await hostler.start()
        await project.push(held=True)
        await project.running(hostler, 1)
        key = Token.parse((await hostler.command("cache", "token")).stdout).key
        for url, secret in ((ours, credential(key, project.ran()[0][1])), theirs):
            await _post(f"{url}/_internal/register", secret, token=JOB_TOKEN, repo=project.repo)
        urls = [ours, theirs[0]]
        await asyncio.to_thread(os.sync)  # first, since the disk stays busy long after a transfer
        quiet = percentile(await _delays(hostler, lambda count: count < 1000), 0.99)
        return [
            await _speed("by the real client", _by_the_client, urls, deps),
            await _speed("by curl", _by_curl, urls, deps),
            *await _load(hostler, ours, deps, quiet),
        ]
