import asyncio
import io
import logging

import pytest

from hostler.config.notify import NotifyConfig
from hostler.errors import ConfigError
from hostler.runtime.notify import delivery, notifier
from hostler.runtime.notify.outbox import MAX_WAITING, Outbox, ProblemWatch, message
from hostler.runtime.problems import CONFIG
from hostler.runtime.service import Runtime
from tests.runtime import fakes
from tests.support import until

TARGET = NotifyConfig.model_construct()


def events_of(*moments):
    """Each moment is a time, and the problems that stand then."""
    watch = ProblemWatch(outbox := Outbox())
    for now, problems in moments:
        watch.compare(TARGET, problems, now)
    return [(each.event, each.text) for each in outbox.waiting]


def test_a_problem_that_passes_at_once_tells_nobody():
    assert events_of((0, {"a": "down"}), (5, {}), (9, {"a": "down"}), (14, {}), (60, {})) == []


def test_one_that_changes_its_words_or_flickers_is_told_once_and_so_is_its_end():
    down, worse = {"a": "down"}, {"a": "still down"}
    moments = (0, down), (10, down), (30, worse), (40, {}), (45, down), (50, {}), (60, {}), (99, {})
    assert events_of(*moments) == [("problem", "down"), ("problem.over", "This is over: down")]


def test_a_flood_takes_bounded_room_and_is_still_counted():
    outbox = Outbox()
    for number in range(2000):
        outbox.add(TARGET, "job.lost", f"job {number}")
    title, body = message(outbox.waiting, outbox.unlisted)
    assert (len(outbox.waiting), title) == (MAX_WAITING, "2000 notices")
    assert body.splitlines()[9:] == [
        "job lost: job 9",
        "and 1990 more; see the log and `hostler status`",
    ]


@pytest.mark.parametrize("url", ["https://example.org/a-secret", "slack://a-secret", "a-secret"])
def test_a_url_that_no_service_takes_is_refused_and_not_shown(tmp_path, url, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler(log := io.StringIO())])
    with pytest.raises(ConfigError, match=r"notify\.ops\.url: is not the URL") as refusal:
        fakes.config(tmp_path, notify={"ops": {"url": url}})
    assert "a-secret" not in f"{refusal.value}{log.getvalue()}"


async def test_a_jobs_name_mentions_nobody_and_disguises_no_link(tmp_path, inbox):
    target = fakes.config(tmp_path, notify={"ops": {"url": inbox.url}}).notify["ops"]
    markup = "<!channel>", "<@U1>", "@everyone", "<https://a.invalid|ok>", "[ok](https://a.invalid)"
    await asyncio.to_thread(delivery.send, target, "a: b", f"{' '.join(markup)} a@b <b>\x1b")
    (sent,) = (each["message"] for each in inbox.received)
    assert not any(each in sent for each in markup)
    assert sent.replace("\u200b", "") == f"{' '.join(markup)} a@b <b>\\x1b"


@pytest.fixture
def config(tmp_path, inbox, monkeypatch):
    monkeypatch.setattr(notifier, "LOOK_INTERVAL", 0.01)
    monkeypatch.setattr(notifier, "FIRST_RETRY", 0.01)
    monkeypatch.setattr(notifier, "LAST_ANSWER", 60)
    monkeypatch.setattr("hostler.runtime.service.GRACE", 60)
    return fakes.config(tmp_path, notify={"ops": {"url": inbox.url, "after": 0}})


async def test_a_restart_neither_repeats_a_notice_nor_drops_one(config, inbox):
    async with Runtime.open(config) as runtime, runtime.running():
        runtime.problems.report("first", "the first")
        await inbox.has(1)
        inbox.status = 500
        runtime.problems.report("second", "the second")
        (failure,) = await until(lambda: [p for p in runtime.problems.current() if "/" in p.id])
        assert "500" in failure.message and "the-secret-part" not in failure.message
    inbox.status = 200
    async with Runtime.open(config) as runtime:
        runtime.problems.report("second", "the second")
        async with runtime.running():
            await inbox.has(3)
    assert [(each["type"], each["message"]) for each in inbox.received] == [
        ("failure", "the first"),
        ("failure", "the second"),
        ("success", "This is over: the first"),
    ]


async def test_many_problems_at_once_are_one_message_with_no_secret(config, inbox):
    async with Runtime.open(config) as runtime, runtime.running():
        for number in range(50):
            runtime.problems.report(f"p{number}", f"it said {fakes.HOOK_SECRET}")
        (sent,) = await inbox.has(1)
    assert inbox.titles == ["50 notices"] and "it said [secret]" in sent["message"]


async def test_a_stop_waits_for_the_answer_so_that_the_next_start_repeats_nothing(config, inbox):
    inbox.may_answer.clear()
    async with Runtime.open(config) as runtime, runtime.running():
        runtime.problems.report("first", "the first")
        await inbox.has(1)
        asyncio.get_running_loop().call_soon(inbox.may_answer.set)
    async with Runtime.open(config) as runtime, runtime.running():
        await inbox.has(2)
    assert inbox.titles == ["problem", "problem over"]


async def test_a_refusal_is_sent_even_if_it_is_mended_at_once(config, inbox):
    async with Runtime.open(config) as runtime, runtime.running():
        runtime.problems.report(CONFIG, "refused")
        runtime.problems.clear(CONFIG)
        await inbox.has(2)
    assert inbox.titles == ["reload refused", "problem over"]


def test_a_refused_config_is_a_problem_to_a_target_that_takes_only_those():
    target = NotifyConfig.model_construct(events=("problem", "problem.over"))
    ProblemWatch(outbox := Outbox()).compare(target, {CONFIG: "refused"}, 0)
    assert [each.event for each in outbox.waiting] == ["problem"]


async def test_a_message_is_cut_to_what_its_service_takes(tmp_path, inbox, monkeypatch):
    monkeypatch.setattr("apprise.plugins.custom_json.NotifyJSON.body_maxlen", 100)
    target = fakes.config(tmp_path, notify={"ops": {"url": inbox.url}}).notify["ops"]
    await asyncio.to_thread(delivery.send, target, "a: b", "long " * 100)
    (sent,) = inbox.received
    assert 90 < len(sent["message"]) <= 100
