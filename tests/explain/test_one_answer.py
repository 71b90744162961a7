"""`status`, `why`, the dashboard and the metrics agree, and advice names only keys that exist."""

import ast
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from hostler.config.models import PoolConfig, ServerConfig, WarmConfig
from hostler.errors import NoCapacity
from hostler.forges.port import ForgeConfig
from hostler.providers.port import ProviderConfig
from tests.support import ROOT, until

TABLES = {
    "pools": {*PoolConfig.model_fields, *WarmConfig.model_fields},
    "providers": set(ProviderConfig.model_fields),
    "forges": {*ForgeConfig.model_fields, "token"},
    "server": set(ServerConfig.model_fields),
}
NOT_KEYS = {"needs", "run_untagged", "protected"}  # a workflow's word, and GitLab's pool options


def texts():
    """The strings of the answers' source, with NAME for each value that is filled in."""
    for path in (ROOT / "src/hostler/explain").glob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = [node.value for node in nodes if isinstance(node, ast.Expr)]
        for node in nodes:
            if isinstance(node, ast.JoinedStr):
                yield "".join(p.value if type(p) is ast.Constant else "NAME" for p in node.values)
            elif isinstance(node, ast.Constant) and node not in docstrings:
                yield str(node.value)


def test_every_key_that_advice_names_exists():
    text = "\n".join(texts())
    placed = re.findall(r"\b(pools|providers|forges)\.NAME\.([a-z_]+)", text)
    placed += re.findall(r"\b(server)\.([a-z_]+)", text)
    assert len(placed) > 10
    assert [(table, key) for table, key in placed if key not in TABLES[table]] == []
    bare = set(re.findall(r"`([a-z_]+)`", text)) - NOT_KEYS
    assert bare <= set().union(*TABLES.values())


async def answers(scene):
    """The cause, the number queued and the number busy, from each place that gives them."""
    (status,) = (await scene.get("status"))["pools"]
    async with scene.http.get("/metrics") as reply:
        families = text_string_to_metric_families(await reply.text())
    samples = {f.name.removeprefix("hostler_pool_"): f.samples for f in families}
    (waiting,), (glance,) = samples["waiting_jobs"], (await scene.get("dashboard/present"))["pools"]
    causes = status["cause"], waiting.labels["cause"], (await scene.why("small"))["cause"]
    metrics = samples["queued_jobs"][0].value, samples["busy_slots"][0].value
    counts = (status["queued"], status["busy"]), (glance["queued"], glance["busy"]), metrics
    return {*causes}, {*counts}, status["obstacle"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cause", "words"),
    [("budget", "daily budget"), ("pool_cap", "cap of 1"), ("no_capacity", "sold out")],
)
async def test_all_give_the_same_cause_and_the_same_counts(scene, cause, words):
    scene.provider["price"], scene.pool["max_machines"] = 3600, 1 + (cause == "no_capacity")
    async with scene.running():
        await scene.busy()
        scene.box.refusal = NoCapacity("sold out")
        if cause == "budget":
            scene.pool["daily_budget"] = 0.001
            await scene.reload()
            await until(lambda: "budget/small" in scene.state.problems, "the budget to be spent")
        (job,) = scene.gitea.queue()
        await scene.seen(job)
        await until(lambda: scene.state.pools["small"].backlog, "the job to be held up")
        causes, counts, sentence = await answers(scene)
        assert causes == {cause, (await scene.why(job))["cause"]} == {cause}
        assert counts == {(1, 1)} and words in sentence
