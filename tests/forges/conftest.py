import os
from contextlib import AsyncExitStack

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from hostler.testing.fakes.forgejo import FakeForgejo
from hostler.testing.fakes.gitea import FakeGitea
from hostler.testing.forge_conformance import Scene
from tests.forges.act import FakeGiteaHarness, ForgejoHarness

# Forgejo's spec is not ours to ship.
collect_ignore = [] if os.environ.get("FORGEJO_SPEC") else ["test_forgejo_spec.py"]


@pytest.fixture(autouse=True)
def polls_are_patient(patient_polls):
    """A test of one of those waits shortens that one."""


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def serve(stack):
    """Start a loopback server that gives every request to one handler, and return its URL."""

    async def start(handler, **options):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", handler)
        server = TestServer(app)
        await server.start_server(**options)
        stack.push_async_callback(server.close)
        return str(server.make_url("")).rstrip("/")

    return start


@pytest.fixture
def scene_of(stack):
    """Build an adapter over a harness, with changes to its config."""

    def build(harness, **changes):
        forge = harness.build(**changes)
        stack.push_async_callback(forge.close)
        return Scene(harness, forge)

    return build


@pytest.fixture
def fake(stack, scene_of, tmp_path):
    """Start a fake of either kind. Returns it, and a scene over it."""
    kinds = {
        "gitea": (FakeGitea, FakeGiteaHarness),
        "forgejo": (FakeForgejo, ForgejoHarness),
    }

    async def start(kind, *version, **changes):
        server_type, harness_type = kinds[kind]
        server = await stack.enter_async_context(server_type(*version))
        return server, scene_of(harness_type(server, "org:acme", tmp_path), **changes)

    return start
