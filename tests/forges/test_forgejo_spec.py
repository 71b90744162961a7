"""Every request of the adapter, and every answer of the fake, against Forgejo's own spec.

FORGEJO_SPEC=swagger.v1.json pytest tests/forges/test_forgejo_spec.py
"""

import json
import os
import re
from pathlib import Path

import jsonschema
import pytest
from aiohttp import web

from hostler.testing.fakes.forgejo import FakeForgejo
from hostler.testing.forge_conformance import ForgeConformance
from tests.forges.act import ForgejoHarness

SPEC = json.loads(Path(os.environ["FORGEJO_SPEC"]).read_text())

# What the server's source does and its spec leaves out.
UNDECLARED_STATUSES = {401}
NULL_WHEN_EMPTY = {"needs", "runs_on", "labels"}
NEWER_FIELDS = {"run_id", "html_url"}
# A spec that is older, or cut down to runners, lacks these.
MAY_BE_ABSENT = re.compile(r"/repositories/\d+|/user|.*/cancel")


def validate(data, schema):
    definitions = {
        name: {"additionalProperties": False, **definition}
        for name, definition in SPEC["definitions"].items()
    }
    jsonschema.Draft4Validator({**schema, "definitions": definitions}).validate(data)


def as_declared(data):
    if isinstance(data, dict):
        kept = {key: value for key, value in data.items() if key not in NEWER_FIELDS}
        return {k: [] if v is None and k in NULL_WHEN_EMPTY else v for k, v in kept.items()}
    return [as_declared(item) for item in data or ()]


def check_exchange(request, body, response):
    path = request.path.removeprefix("/api/v1")
    fits = [t for t in SPEC["paths"] if re.fullmatch(re.sub(r"\{[^}]+\}", "[^/]+", t), path)]
    if not fits:
        assert MAY_BE_ABSENT.fullmatch(path), path
        return
    operation = SPEC["paths"][min(fits, key=lambda t: t.count("{"))][request.method.lower()]
    parameters = operation.get("parameters", [])
    assert set(request.query) <= {p["name"] for p in parameters if p["in"] == "query"}
    if body:
        validate(json.loads(body), next(p["schema"] for p in parameters if p["in"] == "body"))
    if response.status in UNDECLARED_STATUSES:
        return
    declared = operation["responses"][str(response.status)]
    declared = SPEC["responses"].get(declared.get("$ref", "").rpartition("/")[2], declared)
    if "schema" in declared:
        validate(as_declared(json.loads(response.text)), declared["schema"])


class TestAgainstTheSpec(ForgeConformance):
    @pytest.fixture(params=["instance", "org:acme", "user", "repo:acme/app"])
    async def harness(self, request, tmp_path):
        exchanges = []

        @web.middleware
        async def record(request, handler):
            body = await request.read()
            try:
                response = await handler(request)
            except web.HTTPException as error:
                response = web.Response(status=error.status, text=error.text)
            if request.path.startswith("/api/v1/"):
                exchanges.append((request, body, response))
            return response

        server = FakeForgejo("17.0.0")
        server.app.middlewares.append(record)
        async with server:
            harness = ForgejoHarness(server, request.param, tmp_path)
            harness.repo = "root/own" if request.param == "user" else harness.repo
            yield harness
        for exchange in exchanges:
            check_exchange(*exchange)

    async def test_cancelling_a_run(self, scene):
        runner, job = await scene.working()
        scene.harness.server.runners.clear()
        assert await scene.forge.fail_job(runner, job)
        assert scene.harness.server.jobs[0].status == "cancelled"
