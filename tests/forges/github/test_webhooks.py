import hmac
from dataclasses import replace

import pytest
from jsonschema import ValidationError

from hostler.errors import BadPayload, BadSignature, Misconfigured
from hostler.testing.fakes.github import signed
from tests.forges.github import schemas
from tests.forges.github.stage import SECRET, SMALL, states


def event(stage, action="queued", repo="acme/app", **fields):
    payload = stage.github.shapes.event(action, stage.world.queue(["LINUX"], repo=repo))
    payload["workflow_job"] |= fields
    return payload


def parsed(forge, payload, **how):
    return forge.webhook(*signed(payload, SECRET, **how))


@pytest.mark.parametrize("form", [False, True])
async def test_githubs_published_examples_are_understood(stage, form):
    seen = []
    for example in schemas.official("examples"):
        forge = stage.forge(scope=f"repo:{example['repository']['full_name'].upper()}")
        (job,) = parsed(forge, example, form=form)
        sent = example["workflow_job"]
        assert (job.id, job.run) == (str(sent["id"]), str(sent["run_id"]))
        assert (job.labels, job.name) == (set(sent["labels"]), sent["name"])
        assert job.runner == (sent["runner_name"] or "" if job.state in ("running", "done") else "")
        seen.append(job.state)
    assert seen == ["running", "done", "done", "running", "running", "queued", "blocked", "blocked"]


async def test_the_fake_sends_what_the_official_schemas_describe(stage):
    forge = stage.forge()
    stage.app()
    hook = stage.hook(forge, "app")
    job = stage.world.queue(["linux"], gated=True)
    stage.world.approve(job)
    stage.world.take(stage.world.register("orgs/acme", "other", ["linux"]))
    stage.world.finish(job)
    for delivery in hook.deliveries:
        schemas.check_event(delivery.payload)
    assert [j.state for j in stage.heard] == ["blocked", "blocked", "queued", "running", "done"]


async def test_the_schema_checks_can_fail(stage):
    await stage.register(stage.forge())
    (sent,) = stage.requests("jitconfig")
    for change in ({"body": b'{"name": "n"}'}, {"reply": b"{}"}):
        with pytest.raises(ValidationError):
            schemas.check_exchange(replace(sent, **change))
    for change in ({"query": {"x": "1"}}, {"path": "/orgs/acme/actions/jobs"}):
        with pytest.raises(AssertionError):
            schemas.check_exchange(replace(sent, **change))
    with pytest.raises(ValidationError):
        schemas.check_event(event(stage, labels="linux"))


async def test_githubs_published_signature_is_accepted(stage):
    digest = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    headers = {"x-hub-signature-256": f"sha256={digest}", "x-github-event": "ping"}
    forge = stage.forge(webhook_secret="It's a Secret to Everybody")
    assert forge.webhook(headers, b"Hello, World!") is None
    with pytest.raises(BadSignature):
        forge.webhook(headers, b"Hello, World?")


@pytest.mark.parametrize(
    ("action", "status", "state"),
    [
        ("queued", "queued", "queued"),
        ("queued", "waiting", "blocked"),
        ("queued", "pending", "blocked"),
        ("queued", "in_progress", "running"),
        ("queued", "completed", "done"),
        ("waiting", "queued", "blocked"),
        ("waiting", "in_progress", "running"),
        ("in_progress", "queued", "running"),
        ("in_progress", "completed", "done"),
        ("completed", "queued", "done"),
        ("completed", "waiting", "done"),
    ],
)
async def test_action_and_status_together_give_the_state(stage, action, status, state):
    (job,) = parsed(stage.forge(), event(stage, action, status=status, runner_name="r"))
    assert job.state == state
    assert job.runner == ("r" if state in ("running", "done") else "")


async def test_labels_match_in_any_case_and_none_fit_no_pool(stage):
    forge = stage.forge()
    assert parsed(forge, event(stage))[0].labels <= forge.offer(SMALL)
    assert not parsed(forge, event(stage, labels=[]))[0].labels <= forge.offer(SMALL)


@pytest.mark.parametrize(
    ("scope", "ours"),
    [
        ("repo:Acme/App", True),
        ("repo:acme/ap", False),
        ("org:ACME", True),
        ("org:acm", False),
        ("enterprise:megacorp", True),
        ("enterprise:acme", False),
    ],
)
async def test_only_jobs_in_the_scope_are_ours(stage, scope, ours):
    assert (parsed(stage.forge(scope=scope), event(stage)) is not None) == ours


async def test_a_scale_sets_jobs_are_not_counted_again_from_webhooks(stage):
    assert parsed(stage.forge(mode="scale_set"), event(stage)) is None


@pytest.mark.parametrize("body", [b"", b"[]", b"{}", b"\xff", b"[" * 9999, b'{"action": 1}'])
async def test_a_signed_body_that_is_no_job_is_a_bad_payload(stage, body):
    signature = f"sha256={hmac.digest(SECRET.encode(), body, 'sha256').hex()}"
    with pytest.raises(BadPayload):
        stage.forge().webhook(
            {"x-hub-signature-256": signature, "x-github-event": "workflow_job"}, body
        )


async def test_a_repository_name_cannot_become_another_path(stage):
    payload = event(stage)
    payload["repository"]["full_name"] = "acme/app/../../user"
    with pytest.raises(BadPayload, match=r"repository\.full_name"):
        parsed(stage.forge(), payload)


async def test_rerunning_one_job_of_six_is_one_queued_job(stage):
    stage.hook(stage.forge())
    run = stage.world.queue(["linux"]).run
    for _ in range(5):
        stage.world.queue(["linux"], run=run)
    for job in run.jobs:
        stage.world.finish(job)
    stage.heard.clear()
    stage.world.rerun(run, run.jobs[:1])
    assert sorted(states(stage.heard).values()) == ["done"] * 5 + ["queued"]


async def test_installing_a_webhook_again_gives_the_same_one_the_new_secret(stage):
    url = "https://hostler.invalid/hooks/main"
    with pytest.raises(Misconfigured, match="Webhooks: write"):
        await stage.forge().install_webhook(url, "refused")
    stage.github.gateway.user.permissions["organization_hooks"] = "write"
    for secret in ("the first", "the second"):
        await stage.forge().install_webhook(url, secret)
    assert [(hook.url, hook.secret) for hook in stage.github.webhooks.webhooks] == [
        (url, "the second")
    ]
