"""`status`, `why`, the dashboard and the metrics agree, and advice names only keys that exist."""

import ast
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from hostler.config.models import PoolConfig, ServerConfig, WarmConfig
from hostler.core.queries.overview import overview
from hostler.core.spec import ForgeSpec, Rate
from hostler.errors import NoCapacity
from hostler.explain import pools, queued
from hostler.explain.view import View
from hostler.forges.port import ForgeConfig
from hostler.providers.port import ProviderConfig
from tests.core.world import World, pool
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


def causes(world, job):
    view = View(world.as_runtime())
    of_job = queued.outlook(view, world.state.jobs[f"main/{job.id}"]).finding
    return of_job.cause, pools.standing(view, view.queries.pools()[0]).cause


def test_a_job_that_has_its_lease_is_not_said_to_wait_for_max_runners():
    world = World(pool(create_rate=Rate(0.01, 1)), forges=[ForgeSpec("main", max_runners=2)])
    _, second = world.queue(2)
    assert causes(world, second) == ("rate_limit", "rate_limit")


def test_a_pool_whose_only_job_is_held_says_so():
    world = World()
    (job,) = world.queue(unobtainable=True)
    world.wait(world.boot + 305)
    assert causes(world, job) == ("not_given", "not_given")
    assert overview(world.state).pools[0].unserved == 1


def test_a_job_for_which_another_has_moved_to_a_second_pool_has_a_machine_on_the_way():
    narrow = pool("a", labels=("a", "x"), max_machines=1, calls_home=False)
    world = World(narrow, pool("b", labels=("b", "x", "y")))
    world.queue(labels=("x",))
    world.wait(1)
    (job,) = world.queue(labels=("a",))
    assert causes(world, job)[0] == "booting"
