"""Imported gitlab-runner entries give their jobs what they had before."""

import pytest

from tests.onboarding.importers.test_import import of


@pytest.mark.parametrize(
    ("runner", "executor", "docker"),
    [
        ({"executor": "shell"}, "shell", None),
        ({"executor": "docker", "docker": {"volumes": ["/cache"]}}, "docker", "runner"),
        ({"executor": "docker", "docker": {"privileged": True}}, "docker", "host"),
        ({"executor": "kubernetes"}, None, None),
    ],
)
def test_an_imported_pool_keeps_its_executor_and_gains_no_access_to_the_host(
    runner, executor, docker
):
    (pool,) = of({"runners": [runner]}).config.pools.values()
    (options,) = pool.forge.values()
    assert (options.executor, pool.docker) == (executor, docker)
