"""Made-up jobs for `hostler demo` to run while its dashboard is open."""

import asyncio
import random
from typing import Any, NamedTuple

from hostler.testing.fakes.gitea import FakeGitea

MAX_UNFINISHED = 16  # so a slow host is not buried


class Workflow(NamedTuple):
    repo: str
    file: str
    job: str
    label: str
    jobs: int
    seconds: int


WORKFLOWS = (
    Workflow("acme/app", "ci.yml", "test", "linux", 5, 12),
    Workflow("acme/app", "lint.yml", "lint", "linux", 1, 5),
    Workflow("acme/api", "ci.yml", "test", "linux", 3, 10),
    Workflow("acme/docs", "pages.yml", "build", "linux", 1, 8),
    Workflow("acme/app", "release.yml", "package", "linux-large", 2, 16),
    Workflow("acme/models", "train.yml", "evaluate", "gpu-a10", 1, 14),
)


def add_pools(settings: dict[str, Any]) -> None:
    small = settings["pools"]["small"]
    small["warm"] = {"min_idle": 2, "idle_time": "10s"}
    for name, label, cap, boot, price in (
        ("large", "linux-large", 3, "4s", 1.5),
        ("gpu", "gpu-a10", 1, "6s", 4.0),
    ):
        settings["providers"][f"local-{name}"] = {
            "kind": "local",
            "boot_delay": boot,
            "price": price,
        }
        settings["pools"][name] = {
            "labels": [label],
            "forges": small["forges"],
            "providers": [f"local-{name}"],
            "max_machines": cap,
        }


async def send(forge: FakeGitea) -> None:
    """Queue jobs until cancelled. One asks for a label that no pool has, for `why` to explain."""
    forge.queue(["gpu"], repo="acme/models", workflow="nightly.yml", name="benchmark")
    dice = random.Random(0)
    while True:
        for flow in dice.sample(WORKFLOWS, len(WORKFLOWS)):
            if sum(not job.done for job in forge.jobs) < MAX_UNFINISHED:
                lengths = (round(flow.seconds * dice.uniform(0.6, 1.4)) for _ in range(flow.jobs))
                run = [f"sleep {seconds}" for seconds in lengths]
                forge.queue(
                    [flow.label], run=run, repo=flow.repo, workflow=flow.file, name=flow.job
                )
            await asyncio.sleep(dice.uniform(1, 9))
