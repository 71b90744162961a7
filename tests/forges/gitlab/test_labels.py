import itertools

import pytest

from tests.forges.gitlab.support import build, by_id, pool, registered

TAG_SETS = [(), ("linux",), ("Linux",), ("linux", "gpu"), ("(untagged)",), ("(unprotected)",)]
REFS = [
    ("main", False),
    ("feature/a#1", False),
    ("release/1", False),
    ("v1", True),
    ("v2", True),
    ("refs/merge-requests/1/head", False),
    ("refs/merge-requests/2/merge", False),
]


@pytest.mark.parametrize("run_untagged", [False, True])
@pytest.mark.parametrize("protected", [False, True])
@pytest.mark.parametrize("tags", [("linux",), ("linux", "gpu"), ("(untagged)", "(unprotected)")])
async def test_a_pool_fits_just_the_jobs_that_gitlab_gives_its_runners(
    gitlab, forge, tags, protected, run_untagged
):
    project = gitlab.project("acme/app")
    project.protected_refs |= {"release/1", "v1"}
    project.merge_requests = {1: ("feature/a#1", "main"), 2: ("release/1", "main")}
    for wanted, (ref, is_tag) in itertools.product(TAG_SETS, REFS):
        gitlab.add_job("acme/app", wanted, ref=ref, is_tag=is_tag)
    small = pool(*tags, protected=protected, run_untagged=run_untagged)
    adapter = forge(pools=[small])
    jobs = by_id(await adapter.demand())
    runner = gitlab.runners[int((await registered(adapter)).ref)]
    given = {job.id for job in iter(lambda: gitlab.assign(runner), None)}
    assert given and given == {n for n, job in jobs.items() if job.labels <= adapter.offer(small)}


async def test_protection_is_read_once_and_only_where_a_protected_pool_could_fit(gitlab, forge):
    for tags, ref in [(["deploy"], "main"), (["deploy"], "main"), (["linux"], "other")]:
        gitlab.add_job("acme/app", tags, ref=ref)
    adapter = forge(pools=[pool("linux"), pool("deploy", name="safe", protected=True)])
    await adapter.demand()
    await adapter.demand()
    assert [r.rpartition("/")[2] for r in gitlab.requests if "/repository/" in r] == ["main"]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [((), "run_untagged"), (("a,b",), "comma"), (tuple(map(str, range(51))), "at most 50")],
)
def test_a_pool_that_gitlab_cannot_serve_is_refused(labels, cause):
    adapter = build(url="http://127.0.0.1:1", token="t", scope="instance")
    with pytest.raises(ValueError, match=cause):
        adapter.offer(pool(*labels))
