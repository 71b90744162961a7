"""The real `@actions/cache` client, and a real S3 server."""

import asyncio
import os

import pytest

from hostler.caching import cache
from hostler.caching.protocol import Query
from hostler.config import parse
from hostler.onboarding.trial.adapter_check import check_live
from tests.caching.support import MB
from tests.support import until

pytestmark = pytest.mark.slow
both_versions = pytest.mark.parametrize("version", [1, 2])


@pytest.mark.parametrize(("version", "size"), [(1, 70 * MB), (2, MB), (2, 130 * MB)])
async def test_a_second_job_restores_what_the_first_saved_in_pieces(rig, version, size):
    await rig.start(size=400 * MB, max_entry=200 * MB)
    first, second, data = rig.job(), rig.job(ref="refs/heads/next"), os.urandom(size)
    (first.deps / "file").write_bytes(data)
    assert (await first.real(version, "save", "npm-1"))[0] is True
    assert (await second.real(version, "restore", "npm-2", "npm-"))[0] == "npm-1"
    assert (second.deps / "file").read_bytes() == data


@both_versions
async def test_a_cache_that_refuses_or_lacks_a_key_fails_no_step(rig, version):
    await rig.start(max_entry=MB)
    large, other = rig.job(), rig.job("acme/other")
    (large.deps / "file").write_bytes(os.urandom(2 * MB))
    (saved, said), (restored, _) = await asyncio.gather(
        large.real(version, "save", "k"), other.real(version, "restore", "k")
    )
    assert (saved, restored) == (False, None) and "at most 1 MB" in said


async def test_entries_in_a_bucket_outlive_the_services_disk(rig, minio):
    await rig.start(bucket=(bucket := minio.new_bucket()))
    minio.s3.put_object(Bucket=bucket.name, Key="ci/entries/notes", Body=b"not ours")
    first, data = rig.job(), os.urandom(40 * MB)
    (first.deps / "file").write_bytes(data)
    await first.real(2, "save", "k")
    await rig.settled()
    assert rig.files() == []
    minio.s3.create_multipart_upload(Bucket=bucket.name, Key=f"ci/entries/{'0' * 32}")
    await rig.start(path=str(rig.directory / "another"))
    result, said = await (second := rig.job()).real(1, "restore", "k")
    assert result == "k" and (second.deps / "file").read_bytes() == data
    assert minio.url not in said
    assert rig.cache.answer(Query(remove=True)).count == 1
    await rig.settled()
    assert minio.names(bucket) == ["ci/entries/notes"]


async def test_a_bucket_that_hangs_or_has_lost_an_entry_makes_a_miss(rig, minio, monkeypatch):
    await rig.start(bucket=(bucket := minio.new_bucket("")))
    await (job := rig.job()).save("stored")
    await rig.settled()
    with minio.frozen(), monkeypatch.context() as patch:
        patch.setattr(cache, "LOOKUP_TIMEOUT", 0.1)
        assert await job.restore("stored") is None and "took over" in rig.cache.problem
        assert await job.save("meanwhile", b"new") == 204
        assert await job.restore("meanwhile") == b"new"
    await until(lambda: len(minio.names(bucket)) == 4 and not rig.cache.problem)
    link = (await job.look_up("stored"))[1]["archiveLocation"]
    assert await job.call("GET", link, {"Range": "bytes=1-2"}) == (206, b"at")
    for name in minio.names(bucket):
        minio.s3.delete_object(Bucket=bucket.name, Key=name)
    assert await job.restore("stored") is None and rig.stored() == ["meanwhile"]


async def test_the_live_check_tries_a_bucket_and_leaves_nothing_in_it(minio, tmp_path):
    bucket = minio.new_bucket()
    table = {
        "endpoint": minio.url,
        "access_key": bucket.access_key,
        "secret_key": bucket.secret_key,
    }
    names = {"good": bucket.name, "bad": "no-such-bucket"}
    caches = {name: table | {"bucket": f"s3://{each}"} for name, each in names.items()}
    server = {"url": "http://127.0.0.1:8470"}
    data = {"server": server, "providers": {"box": {"kind": "local"}}, "pools": {"small": {}}}
    good, bad = await check_live(parse(data | {"caches": caches}, tmp_path), providers=False)
    assert (good.place, good.problem, minio.names(bucket)) == ("caches.good", None, [])
    assert "the bucket no-such-bucket: " in bad.problem and "NoSuchBucket" in bad.problem
