"""Sizes, ages, rates and uploads that go wrong."""

import asyncio
import itertools
import shutil
import threading
import time
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostler.caching import app, cache, callers, entries, writeback
from hostler.caching.app import serving
from hostler.caching.protocol import Query
from hostler.caching.uploads import Declined, Upload
from tests.caching.support import KEY, MB, V1, V2
from tests.support import until

BUILDKIT = {"User-Agent": "buildkit/v0.20"}


async def fill(job, count, prefix="k"):
    return [await job.save(f"{prefix}{n:02}", bytes(MB)) for n in range(count)]


async def test_the_entry_that_was_used_longest_ago_is_evicted(rig):
    await rig.start(size=3 * MB)
    await fill(job := rig.job(), 3)
    await job.restore("k00")
    await job.save("new", bytes(MB))
    await rig.settled()
    assert rig.stored() == ["k00", "k02", "new"] and len(rig.files()) == 6


@pytest.mark.slow
async def test_one_repository_cannot_push_another_below_an_equal_share(rig):
    await rig.start(size=10 * MB)
    await fill(rig.job("a/small"), 2)
    await fill(rig.job("a/large"), 8)
    assert set(await fill(rig.job("evil/flood"), 20)) == {204}
    assert [len(rig.stored(repo)) for repo in ("a/small", "a/large", "evil/flood")] == [2, 4, 4]


async def test_uploads_that_never_end_take_no_more_than_that_share(rig):
    await rig.start(size=10 * MB)
    await fill(rig.job("a/victim"), 10)
    job, statuses = rig.job("evil/flood"), []
    for n in range(10):
        statuses.append(await job.piece((await job.reserve(f"k{n}"))[1]["cacheId"], 0, bytes(MB)))
    assert len(rig.stored("a/victim")) >= 4 and statuses[-1] == 413


@pytest.mark.slow
async def test_pull_requests_cannot_flush_their_default_branch(rig):
    await rig.start(size=10 * MB)
    await fill(rig.job(), 10, "main")
    await fill(rig.job(ref="refs/pull/1/head"), 20, "pull")
    assert sum(key.startswith("main") for key in rig.stored()) == 5


async def test_tiny_entries_are_limited_in_number(rig, monkeypatch):
    monkeypatch.setattr(entries, "MAX_ENTRIES", 5)
    await rig.start()
    for n in range(8):
        await rig.job().save(f"k{n}")
    assert rig.stored() == ["k3", "k4", "k5", "k6", "k7"]


async def test_the_cache_gives_way_when_its_disk_is_nearly_full(rig, monkeypatch):
    await fill(job := rig.job(), 3)
    await rig.settled()
    full = SimpleNamespace(total=100 * MB, free=19 * MB)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    await rig.cache.sweep()
    assert rig.stored() == ["k01", "k02"]
    full.free = 0
    assert await job.save("more", bytes(MB)) == 413


async def test_an_unused_entry_expires_and_its_last_use_outlives_a_restart(rig, monkeypatch):
    await fill(job := rig.job(), 2)
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + 80000)
    await job.restore("k01")
    await rig.settled()
    monkeypatch.setattr(time, "time", lambda: now + 90000)
    await rig.start()
    await rig.settled()
    assert rig.stored() == ["k01"] and len(rig.files()) == 2


async def test_a_start_deletes_halves_of_entries_and_nothing_that_is_not_ours(rig):
    await fill(rig.job(), 3)
    await rig.settled()
    ids = {entry.key: entry.id for entry in rig.cache.answer(Query()).entries}
    await rig.stop()
    home = rig.directory / "cache/entries"
    (home / ids["k00"]).write_bytes(b"short")
    (home / f"{ids['k01']}.json").write_text("{")
    (home / "notes.txt").touch()
    await rig.start()
    assert rig.stored() == ["k02"]
    assert {file.stem for file in rig.files()} == {ids["k02"], "notes"}


async def test_two_services_cannot_share_a_directory(rig):
    with pytest.raises(OSError, match="another cache service uses"):
        await serving(rig.settings, KEY, None).__aenter__()


async def test_an_upload_that_breaks_off_leaves_nothing(rig, monkeypatch):
    monkeypatch.setattr(app, "SWEEP_INTERVAL", 0.01)
    await rig.start()
    job = rig.job()
    _, writer = await asyncio.open_connection("127.0.0.1", rig.port)
    head = f"PUT /gitlab/project/1/k?X-Amz-Credential={job.credential} HTTP/1.1\r\nHost: x\r\n"
    writer.write(f"{head}Content-Length: 100\r\n\r\nhalf".encode())
    await until(rig.files, every=0.005)
    writer.close()
    await until(lambda: not rig.files(), every=0.005)
    await job.piece((await job.reserve("k"))[1]["cacheId"], 0, b"half")
    assert rig.files()
    del rig.grants[job.runner]
    await until(lambda: not rig.files(), every=0.005)
    assert rig.stored() == [] and rig.cache._index.weight == 0


async def test_a_silent_upload_and_a_silent_connection_are_dropped(rig, monkeypatch):
    await rig.job().reserve("k")
    monkeypatch.setattr(cache, "UPLOAD_IDLE", 0)
    await rig.cache.sweep()
    assert rig.files() == []
    monkeypatch.setattr(app, "SILENT_FOR", 0.01)  # only now, since it would cut off any slow call
    await rig.start()
    reader, writer = await asyncio.open_connection("127.0.0.1", rig.port)
    assert await reader.read() == b""
    writer.close()


@pytest.mark.parametrize(("pieces", "size"), [([0, 8], 12), ([0], 5), ([4], 8), ([], 1)])
async def test_an_upload_with_a_gap_is_no_entry(rig, pieces, size):
    number = (await (job := rig.job()).reserve("k"))[1]["cacheId"]
    for start in pieces:
        await job.piece(number, start, b"four")
    assert await job.commit(number, size) == 400
    assert (rig.stored(), rig.files()) == ([], [])


async def test_what_is_beyond_a_limit_is_refused_with_the_limit(rig):
    job = rig.job()
    large = {"key": "k", "version": "v", "cacheSize": 51 * MB}
    refusals = {
        "at most 50 MB": await job.call("POST", f"{V1}/caches", json=large),
        "1 to 512 printable": await job.reserve("k" * 513),
        "printable characters": await job.reserve("k\x1b[2J"),
        "at most 16 keys": await job.look_up(",".join("k" * 17)),
        "key: ": await job.call("POST", f"{V2}/CreateCacheEntry", json={"key": [], "version": "v"}),
        "the body: ": await job.call("POST", f"{V1}/caches", data=b"[" * 5000),
    }
    for words, (status, reply) in refusals.items():
        assert status in (400, 413) and words in reply["message"]
    assert (await job.call("POST", f"{V1}/caches", data=bytes(70000)))[0] == 413
    assert await job.piece((await job.reserve("k"))[1]["cacheId"], 50 * MB, b"x") == 413
    statuses = [(await job.reserve(f"k{n}"))[0] for n in range(cache.MAX_UPLOADS)]
    assert statuses[-2:] == [201, 400]


async def test_a_runner_that_calls_too_often_is_slowed_alone(rig, monkeypatch):
    monkeypatch.setattr(callers, "CALLS_PER_SECOND", 0.01)
    eager, other = rig.job(), rig.job()
    assert [(await each.look_up("k"))[0] for each in (eager, eager, other)] == [204, 429, 204]


async def test_buildkit_is_never_told_of_a_refusal_since_it_would_fail_its_build(rig):
    await rig.start(max_entry=MB)
    full, ended = rig.job(), rig.job()
    del rig.grants[ended.runner]
    for job in (full, ended):
        job.headers = BUILDKIT
        assert await job.save("layer", bytes(MB + 1)) == 204
        call = {"key": "layer", "version": "v", "size_bytes": MB + 1}
        created = (await job.call("POST", f"{V2}/CreateCacheEntry", json=call))[1]
        assert (await job.call("PUT", created["signed_upload_url"], data=bytes(MB + 1)))[0] == 201
        listed = {"params": {"comp": "blocklist"}, "data": b"<Latest>A</Latest>" * 100}
        assert (await job.call("PUT", created["signed_upload_url"], **listed))[0] == 201
        assert (await job.call("POST", f"{V2}/FinalizeCacheEntryUpload", json=call))[1]["ok"]
        assert (await job.look_up("layer"))[0] == 204
    assert rig.stored() == []


async def test_blocks_are_joined_in_the_order_of_their_list_and_read_by_range(rig):
    job, call = rig.job(), {"key": "k", "version": "v", "size_bytes": "6"}
    url = (await job.call("POST", f"{V2}/CreateCacheEntry", json=call))[1]["signed_upload_url"]
    for name, data in (("B+=", b"xx"), ("unused", b"??"), ("A", b"abc"), ("B+=", b"def")):
        await job.call("PUT", url, params={"comp": "block", "blockid": name}, data=data)
    listed = b"<BlockList><Latest>A</Latest><Latest>B+=</Latest></BlockList>"
    await job.call("PUT", url, params={"comp": "blocklist"}, data=listed)
    await job.call("POST", f"{V2}/FinalizeCacheEntryUpload", json=call)
    link = (await job.look_up("k"))[1]["archiveLocation"]
    assert await job.call("GET", link) == (200, b"abcdef")
    assert await job.call("GET", link, {"x-ms-range": "bytes=2-"}) == (206, b"cdef")
    assert await job.call("GET", link, {"Range": "bytes=0-0"}) == (206, b"a")
    assert (await job.call("GET", link, {"Range": "bytes=6-"}))[0] == 416
    (row,) = rig.cache.report().repos
    assert (row.hits, row.misses, row.saved, row.restored, row.size) == (1, 0, 6, 11, 6)


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(1, 6)), max_size=6), st.integers(0, 12))
def test_pieces_make_an_entry_only_if_they_cover_it(tmp_path_factory, pieces, size):
    upload = Upload(tmp_path_factory.getbasetemp(), "runner", None, "k", "v")
    upload.close()
    upload.pieces = {str(n): (at, at + length) for n, (at, length) in enumerate(pieces)}
    covered = {byte for span in upload.pieces.values() for byte in range(*span)}
    if covered >= set(range(size)) and size not in covered:
        assert upload.spans(size) == [(0, size)]
    else:
        with pytest.raises(Declined):
            upload.spans(size)


async def test_an_upload_waits_for_the_disk_once_too_much_is_unwritten(rig, monkeypatch):
    disk, pieces = threading.Event(), []

    def write_out(file, start, count, flags):
        disk.wait()
        pieces.append(count)

    monkeypatch.setattr(writeback, "_sync_file_range", write_out)
    rig.cache.writeback._most = MB
    try:
        assert await rig.job().save("within", bytes(MB // 2)) == 204
        beyond = asyncio.create_task(rig.job().save("beyond", bytes(MB)))
        await until(lambda: rig.cache.writeback._backlog.total() == 2 * MB, every=0.005)
        assert not (await asyncio.wait([beyond], timeout=0.05))[0]
    finally:
        disk.set()
    assert await beyond == 204 and max(pieces) == writeback.PIECE


async def test_a_runner_whose_lookups_are_dear_is_slowed_alone(rig, monkeypatch):
    dear, other = rig.job(), rig.job()
    with monkeypatch.context() as patch:
        patch.setattr(time, "thread_time", itertools.count(0, 5).__next__)
        assert (await dear.look_up("k"))[0] == 204
    assert [(await each.look_up("k"))[0] for each in (dear, other)] == [429, 204]
