"""A job reads and writes only what is its own."""

import pytest

from hostler.caching.protocol import credential
from tests.caching.support import MAIN, V1, V2, Job

FEATURE, PULL, TAG = "refs/heads/feature", "refs/pull/7/head", "refs/tags/main"
REFS = (MAIN, FEATURE, "refs/heads/other", PULL, TAG, "runs/9")


@pytest.mark.parametrize("writer", REFS)
async def test_an_entry_is_read_by_its_own_ref_and_the_default_branchs_by_all(rig, writer):
    assert await rig.job(ref=writer).save("k") == 204
    readers = [ref for ref in REFS if await rig.job(ref=ref).restore("k")]
    assert readers == (list(REFS) if writer == MAIN else [writer])
    assert await rig.job("acme/other", writer).restore("k") is None


async def test_a_pull_request_tries_its_own_entries_then_its_bases_then_the_defaults(rig):
    pull = rig.job(ref=PULL, base=FEATURE)
    for job in (rig.job(), rig.job(ref=FEATURE), pull):
        await job.save("k", job.runner.encode())
        assert await pull.restore("k") == job.runner.encode()


async def test_a_key_matches_exactly_then_as_a_prefix_of_the_newest_and_by_version(rig):
    job = rig.job()
    for key in ("npm-1", "npm-12", "npm-2", "pip-1"):
        await job.save(key, key.encode())
    wanted = {"npm-1": b"npm-1", "npm-": b"npm-2", "x,pip,npm": b"pip-1", "NPM": None}
    assert {keys: await job.restore(keys) for keys in wanted} == wanted
    assert await job.restore("npm-1", "another version") is None


async def test_an_entry_cannot_be_changed_and_of_two_uploads_the_first_to_end_stays(rig):
    slow, quick = rig.job(), rig.job()
    number = (await slow.reserve("k"))[1]["cacheId"]
    await slow.piece(number, 0, b"slow")
    await quick.save("k", b"quick")
    assert await slow.commit(number, 4) == 204
    assert await slow.save("k", b"again") == 409
    assert await slow.restore("k") == b"quick"


async def test_a_credential_and_its_links_end_with_the_runner(rig):
    job = rig.job()
    await job.save("k")
    link = (await job.look_up("k"))[1]["archiveLocation"]
    created = await job.call("POST", f"{V2}/CreateCacheEntry", json={"key": "n", "version": "v"})
    del rig.grants[job.runner]
    assert (await job.look_up("k"))[0] == await job.save("other") == 403
    assert (await job.call("GET", link))[0] == 403
    assert (await job.call("PUT", created[1]["signed_upload_url"], data=b"x"))[0] == 403


@pytest.mark.parametrize("forged", ["{}", "{}.", "{}.é", "{}.{}", ".{1}"])
async def test_a_forged_credential_gets_nothing(rig, forged):
    job = rig.job()
    await job.save("k")
    wrong = credential("another key", job.runner).partition(".")[2]
    job.base = f"{rig.url}/runners/{forged.format(job.runner, wrong)}"
    assert (await job.look_up("k"))[0] == await job.save("new") == 403


async def test_what_a_machine_claims_changes_nothing(rig):
    victim, hostile = rig.job("acme/secret"), rig.job("evil/fork", PULL)
    await victim.save("k")
    await victim.register("the victim's token")
    assert (await hostile.register("the victim's token"))[0] == 403
    assert await hostile.register("mine", "acme/secret") == (200, {})
    hostile.base = rig.url
    hostile.headers = {"Authorization": "Bearer mine", "Forgejo-Cache-Repo": "acme/secret"}
    assert await hostile.restore("k") is None
    assert await hostile.save("planted") == 204
    number = (await victim.reserve("next"))[1]["cacheId"]
    assert await hostile.piece(number, 0, b"evil") == await hostile.commit(number, 0) == 400
    assert (rig.stored("acme/secret"), rig.stored("evil/fork")) == (["k"], ["planted"])


async def test_a_jobs_token_outlives_a_restart_and_not_its_revocation(rig):
    runner = rig.job()
    await runner.register("token")
    await rig.start()
    job = Job(rig, "")
    job.base, job.headers = rig.url, {"Authorization": "Bearer token"}
    assert await job.save("k") == 204
    secret = {"Authorization": f"Bearer {runner.credential}"}
    await runner.call("POST", f"{rig.url}/_internal/revoke", secret, json={"token": "token"})
    assert (await job.look_up("k"))[0] == 403


async def test_forgejos_proxy_sends_the_credential_in_the_query(rig):
    await (job := rig.job()).save("k")
    query = {"credential": job.credential, "keys": "k", "version": "v"}
    assert (await job.call("GET", f"{rig.url}/{V1}/cache", params=query))[0] == 200


async def test_while_hostler_is_down_known_jobs_go_on_and_others_get_nothing(rig):
    known, new = rig.job(), rig.job()
    await known.save("k")
    rig.hostler_is_up = False
    assert (await known.restore("k"), await new.restore("k")) == (b"data", None)


async def test_on_gitlab_a_key_is_replaced_and_a_branch_starts_from_the_defaults(rig):
    main, branch = rig.job(), rig.job(ref=FEATURE)
    assert (await main.gitlab("GET", "deps-protected"))[0] == 404
    for data in (b"old", b"new"):
        assert (await main.gitlab("PUT", "deps-protected", data=data))[0] == 200
    assert await branch.gitlab("GET", "deps-non_protected") == (200, b"new")
    assert (await branch.gitlab("GET", "dep"))[0] == 404
    await branch.gitlab("PUT", "deps-protected", data=b"planted")
    assert await main.gitlab("GET", "deps-protected") == (200, b"new")
    assert (await rig.job("acme/other").gitlab("GET", "deps-protected"))[0] == 404
