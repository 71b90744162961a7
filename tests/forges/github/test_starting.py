"""`hostler init` and the one line, as processes before the fake."""

import pytest

from hostler.onboarding.state_directory import private_directory
from hostler.testing.fakes.github import FakeGitHub
from tests.onboarding.support import hostler, running
from tests.support import free_port, until

pytestmark = pytest.mark.slow


@pytest.fixture
async def github(clock):
    """With no check against GitHub's schemas, since detection tries other forges' routes."""
    async with FakeGitHub(clock) as fake:
        yield fake


def on_this_host(stage):
    forge = f"--forge={stage.github.url}/acme", "--token=env:TOKEN"
    return *forge, "--provider=local", f"--listen={free_port()}"


async def test_a_hook_that_cannot_be_updated_still_has_the_configs_secret(stage, tmp_path):
    flags = *on_this_host(stage), f"--webhook=http://127.0.0.1:{free_port()}", "--force"
    rights = stage.github.gateway.user.permissions
    rights["organization_hooks"] = "write"
    assert (await hostler(tmp_path, "init", *flags, TOKEN=stage.github.token)).returncode == 0
    del rights["organization_hooks"]
    again = await hostler(tmp_path, "init", *flags, TOKEN=stage.github.token)
    assert again.returncode == 1 and "Webhooks: write" in again.stderr
    (hook,) = stage.github.webhooks.webhooks
    assert (
        private_directory(tmp_path) / "hostler.webhook-secret"
    ).read_text() == f"{hook.secret}\n"


async def test_the_one_line_names_its_label_and_leaves_no_set(stage, tmp_path):
    sets = stage.github.scale_sets.sets
    async with running(tmp_path, *on_this_host(stage), TOKEN=stage.github.token) as log:
        await until(lambda: sets, "the set")
        assert "runs-on: hostler" in log()
    assert not sets
