"""hostler's cache on Gitea and Forgejo, with their real runners and the real cache client."""

import pytest

from tests.real import caches
from tests.real.act import job
from tests.real.host import GATEWAY
from tests.real.workflow import use
from tests.server.ports import PrivateCa

on_each = pytest.mark.parametrize("forge", ["gitea-1.25-sqlite", "gitea-1.27-sqlite", "forgejo"])
MAIN = "refs/heads/main"

# Root on its machine, it takes its runner's credential, and claims a repository in every way that
# the runners do. `get` prints an entry, and `put` saves one.
AS_THE_RUNNER = r"""set -e
test "$(id -u)" = 0
value() { cat /proc/[0-9]*/cwd/config.yaml 2>/dev/null | sed -nE "s/^  $1: '(.*)'/\2/p" | sort -u; }
key=$(value '(external_)?secret') url=$(value '(external_server)' | cut -d/ -f1-3)
curl -fsS "$url/_internal/register" -H "Authorization: Bearer $key" \
    -d "{\"token\": \"$key-job\", \"repo\": \"$CLAIMED\"}"
call() {
    path=$1 && shift
    curl -fsS "$url/_apis/artifactcache/$path" -H "Authorization: Bearer $key-job" \
        -H "Forgejo-Cache-Repo: $CLAIMED" -H 'Forgejo-Cache-WriteIsolationKey;' "$@"
}
get() {
    found=$(call "cache?keys=$1&version=v")
    at=$(echo "$found" | grep -o 'http[^"]*') && echo "$1 holds $(curl -fsS "$at")" ||
        echo "$1 is missing"
}
put() {
    number=$(call caches -d "{\"key\": \"$1\", \"version\": \"v\"}" | tr -cd 0-9)
    call "caches/$number" -X PATCH -H "Content-Range: bytes 0-$((${#2} - 1))/*" -d "$2"
    call "caches/$number" -d "{\"size\": ${#2}}"
}
echo
"""


def saving(key):
    return [{"run": "mkdir deps && echo kept >deps/file"}, cache("save", key)]


def restoring(key):
    return [cache("restore", key), {"run": "grep kept deps/file"}]


def cache(verb, key):
    return use("cache", verb=verb, key=key, path="deps")


@on_each
async def test_a_second_run_hits_on_new_machines_of_every_kind(new_repo, forge, tmp_path):
    repo = new_repo()
    hostler = repo.hostler(tmp_path)
    providers, pools = hostler.config["providers"], hostler.config["pools"]
    providers["mute"] = providers["box"] | {"url": False}
    usual = pools.pop("small") | {"providers": ["box"]}
    kinds = {"machine": {}, "container": {"docker": "runner"}, "agentless": {"providers": ["mute"]}}
    if forge == "forgejo":  # such a runner has no handle
        kinds["listening"] = {"warm": {"min_idle": 1, "listening": True}}
    pools |= {name: usual | {"labels": [name]} | keys for name, keys in kinds.items()}
    caches.add_cache(hostler)
    cases = {name: {"runs-on": name} for name in kinds}
    if forge != "forgejo":
        cases["v2"] = {"runs-on": "container", "env": {"ACTIONS_CACHE_SERVICE_V2": "true"}}

    def jobs(steps):
        return {f"{steps.__name__}-{n}": keys | {"steps": steps(n)} for n, keys in cases.items()}

    async with hostler:
        await caches.start(hostler)
        if "listening" in kinds:
            await hostler.until(lambda: any(r.online_at for r in repo.server.runners.values()))
        await repo.push(jobs(saving))
        assert set((await repo.ended(len(cases))).values()) == {"success"}
        await repo.push_other(jobs(restoring))
        assert set((await repo.ended(2 * len(cases))).values()) == {"success"}
        assert await caches.entries(hostler) == {(repo.name, MAIN, name) for name in cases}
        # Only version 2 of the client says this.
        by_v2 = [n for n in cases if "Cache hit for: " in await repo.log(f"restoring-{n}")]
        assert by_v2 == ["v2"] * ("v2" in cases)


@on_each
async def test_a_job_and_its_artifact_outlive_the_cache_service(new_repo, mirror, tmp_path):
    repo = new_repo()
    wait = f"echo waiting $((6 * 7)); until curl -fs {mirror.url}/down; do sleep 0.5; done"
    steps = [
        *saving("before"),
        {"run": wait},
        # Unlike actions/cache, the tests' own action fails at a miss.
        cache("restore", "before") | {"continue-on-error": True},
        use("artifact", verb="upload", key="out", path="deps/file"),
    ]
    fetch = [use("artifact", verb="download", key="out"), {"run": "grep kept deps/file"}]
    jobs = {
        "first": {"runs-on": "linux", "steps": steps},
        "second": {"runs-on": "linux", "needs": ["first"], "steps": fetch},
    }
    caches.add_cache(hostler := repo.hostler(tmp_path))
    async with hostler:
        await caches.start(hostler)
        await repo.push(jobs)
        await repo.printed("first", "waiting 42")
        async with caches.service_down(hostler):
            mirror.files["down"] = b""
            assert await repo.ended(2) == dict.fromkeys(jobs, "success")
        assert "cannot restore the cache before" in await repo.log("first")


@on_each
async def test_a_hostile_pull_request_reads_no_other_repository_and_plants_nothing(
    new_repo, tmp_path
):
    repo, other = new_repo(), new_repo()
    hostler = repo.hostler(tmp_path)
    forges = hostler.config["forges"]
    forges["other"] = forges["main"] | {"scope": f"org:{other.owner}"}
    hostler.config["pools"]["small"]["forges"] = ["main", "other"]
    caches.add_cache(hostler)

    def claiming(name, script):
        return job(AS_THE_RUNNER + script, env={"CLAIMED": name})

    async with hostler:
        await caches.start(hostler)
        await other.push({"theirs": claiming(other.name, "put theirs private")})
        await repo.push({"ours": claiming(repo.name, "put ours trusted; put base trusted")})
        assert await other.ended(1) | await repo.ended(1) == {
            "theirs": "success",
            "ours": "success",
        }
        await repo.pull_request({
            "thief": claiming(other.name, "get theirs; get base"),
            "planter": claiming(repo.name, "put ours poison; put new poison; get new"),
        })  # fmt: skip
        await repo.ended(3)
        await repo.push_other({"later": claiming(repo.name, "get ours; get new")})
        assert set((await repo.ended(4)).values()) == {"success"}
        for name, lines in {
            "thief": ("theirs is missing", "base holds trusted"),
            "planter": ("new holds poison",),
            "later": ("ours holds trusted", "new is missing"),
        }.items():
            log = await repo.log(name)
            assert all(line in log for line in lines), log
        on_branches = {each for each in await caches.entries(hostler) if each[1] == MAIN}
        assert on_branches == {
            (repo.name, MAIN, "ours"),
            (repo.name, MAIN, "base"),
            (other.name, MAIN, "theirs"),
        }


@pytest.mark.parametrize("forge", ["gitea-1.25-sqlite", "forgejo"])
async def test_it_hits_over_https_with_a_private_ca(new_repo, tmp_path):
    repo, ca = new_repo(), PrivateCa(tmp_path)
    hostler = repo.hostler(tmp_path / "hostler", ca_bundle=str(ca.file))
    pools = hostler.config["pools"]
    pools["boxed"] = pools["small"] | {"labels": ["boxed"], "docker": "runner"}
    caches.add_cache(hostler)
    hostler.config["caches"]["near"] = ca.issue(GATEWAY)

    def jobs(steps):
        labels = ("linux", "boxed")
        return {f"{steps.__name__}-{n}": {"runs-on": n, "steps": steps(n)} for n in labels}

    async with hostler:
        await caches.start(hostler)
        await repo.push(jobs(saving))
        await repo.ended(2)
        await repo.push_other(jobs(restoring))
        assert set((await repo.ended(4)).values()) == {"success"}
