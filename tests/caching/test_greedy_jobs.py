"""What one job can take of the service's room, disk and memory."""

import asyncio
import shutil
import threading
from types import SimpleNamespace

from hostler.caching import cache, transfers
from hostler.caching.protocol import Query
from hostler.caching.stores import Directory
from hostler.caching.uploads import Upload
from tests.caching.support import MB, V2
from tests.support import until

CALL = {"key": "k", "version": "v"}


async def hold(job, size):
    """Begin an upload by its last byte, and return its number."""
    number = (await job.reserve("held"))[1]["cacheId"]
    await job.piece(number, size - 1, b"x")
    return number


async def blocks(job, sent, listed):
    """Upload by version 2, all but the last call. Return the URL."""
    url = (await job.call("POST", f"{V2}/CreateCacheEntry", json=CALL))[1]["signed_upload_url"]
    for name, data in sent.items():
        await job.call("PUT", url, params={"comp": "block", "blockid": name}, data=data)
    order = "".join(f"<Latest>{name}</Latest>" for name in listed)
    await job.call("PUT", url, params={"comp": "blocklist"}, data=order)
    return url


async def finalize(job, size):
    call = CALL | {"size_bytes": size}
    return (await job.call("POST", f"{V2}/FinalizeCacheEntryUpload", json=call))[0]


def disk(monkeypatch, free):
    """One of which 20 MB are to stay free."""
    usage = SimpleNamespace(total=100 * MB, free=free)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    return usage


async def test_uploads_that_fill_the_cache_give_way_to_another_repository(rig):
    for _ in range(2):
        await hold(rig.job("evil/flood"), 50 * MB)
    assert await rig.job().save("deps") == 204
    assert len(rig.cache.uploads) == 1


async def test_a_pull_requests_uploads_cannot_have_others_flush_its_default_branch(rig):
    await rig.start(size=10 * MB)
    await rig.job().save("main", bytes(2 * MB))
    await hold(rig.job(ref="refs/pull/1/head"), 8 * MB)
    assert await rig.job("a/other").save("other") == 204
    assert rig.stored() == ["main", "other"]


async def test_an_upload_that_is_evicted_during_its_commit_leaves_nothing(rig, monkeypatch):
    began, may_end, arrange = threading.Event(), threading.Event(), Upload.arrange

    def slowly(upload, spans):
        arrange(upload, spans)
        if upload.key == "large":
            began.set()
            may_end.wait(90)

    monkeypatch.setattr(Upload, "arrange", slowly)
    await rig.start(size=MB)
    saving = asyncio.create_task(rig.job("a/large").save("large", bytes(MB)))
    await until(began.is_set, every=0.005)
    small = await rig.job().save("small")
    may_end.set()
    assert (small, await saving) == (204, 413)
    await rig.settled()
    assert rig.stored() == ["small"] and len(rig.files()) == 2


async def test_a_listed_block_that_is_sent_again_and_breaks_off_leaks_no_room(rig):
    url = await blocks(job := rig.job(), {"A": b"abc"}, "A")
    (upload,) = rig.cache.uploads.values()
    _, writer = await asyncio.open_connection("127.0.0.1", rig.port)
    target = f"{url.removeprefix(rig.url)}?comp=block&blockid=A"
    writer.write(f"PUT {target} HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\nhalf".encode())
    await until(lambda: upload.writers, every=0.005)
    writer.close()
    assert await finalize(job, 3) == 400
    assert (rig.files(), rig.cache._index.weight, rig.cache.problem) == ([], 0, "")


async def test_filling_the_gaps_of_an_upload_cannot_fill_the_disk(rig, monkeypatch):
    usage = disk(monkeypatch, 30 * MB)
    number = await hold(job := rig.job(), 40 * MB)
    usage.free = 19 * MB
    assert await job.piece(number, 0, bytes(2 * MB)) == 413


async def test_putting_blocks_in_order_cannot_fill_the_disk(rig, monkeypatch):
    disk(monkeypatch, 21 * MB)
    await blocks(job := rig.job(), {"A": bytes(MB), "B": bytes(MB)}, "BA")
    assert (await finalize(job, 2 * MB), rig.files()) == (413, [])


async def test_an_entry_that_is_removed_before_a_slow_store_has_it_frees_its_room(rig, monkeypatch):
    may_copy, copy_in = threading.Event(), Directory.copy_in
    monkeypatch.setattr(Directory, "copy_in", lambda *given: may_copy.wait(90) and copy_in(*given))
    await rig.job().save("k")
    rig.cache.answer(Query(remove=True))
    left = rig.files()
    may_copy.set()
    await rig.settled()
    assert (left, rig.files(), rig.cache.problem) == ([], [], "")


async def test_the_limit_on_pieces_is_for_all_of_a_runners_uploads(rig, monkeypatch):
    monkeypatch.setattr(cache, "MAX_PIECES", 2)
    job = rig.job()
    numbers = [(await job.reserve(key))[1]["cacheId"] for key in "abc"]
    assert [await job.piece(number, 0, b"x") for number in numbers] == [204, 204, 413]
    assert await rig.job().save("k") == 204


async def test_a_runners_stalled_downloads_hold_up_only_its_own(rig, monkeypatch):
    monkeypatch.setattr(transfers, "MAX_DOWNLOADS", 1)
    await (job := rig.job()).save("k", bytes(16 * MB))
    link = (await job.look_up("k"))[1]["archiveLocation"]
    async with rig.http.get(link):
        second = asyncio.create_task(job.call("GET", link, {"Range": "bytes=0-0"}))
        assert len(await rig.job().restore("k")) == 16 * MB
        was_held = not second.done()
    assert (was_held, await second) == (True, (206, b"\0"))


async def test_an_upload_takes_one_list_of_blocks_at_a_time(rig):
    url = await blocks(job := rig.job(), {"A": b"abc"}, "A")
    _, writer = await asyncio.open_connection("127.0.0.1", rig.port)
    target = f"{url.removeprefix(rig.url)}?comp=blocklist"
    writer.write(f"PUT {target} HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n".encode())
    await job.look_up("k")
    second = await job.call("PUT", url, params={"comp": "blocklist"}, data=b"<Latest>A</Latest>")
    writer.close()
    assert second[0] == 400
