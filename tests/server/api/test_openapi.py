"""schemathesis makes requests from our OpenAPI document, and holds the answers to it."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest

from hostler.runtime.logs.formats import _should_log
from tests.server.site import bearer

pytestmark = pytest.mark.slow

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance,negative_data_rejection,ignored_auth"
)


@pytest.mark.parametrize("known", [{}, {"pool": ["small"], "key": ["a", "b"]}], ids=["any", "real"])
async def test_every_route_keeps_to_the_document(site, tmp_path, caplog, known):
    runtime, http = site
    document = await (await http.get("/api/v1/openapi.json", headers=bearer(runtime))).json()
    for operation in (each for path in document["paths"].values() for each in path.values()):
        for parameter in operation["parameters"]:
            if parameter["name"] in known:
                parameter["schema"] = {"type": "string", "enum": known[parameter["name"]]}
    (tmp_path / "openapi.json").write_text(json.dumps(document))
    command = [
        Path(sys.executable).with_name("schemathesis"), "run", "openapi.json",
        f"--url={http._base_url}", f"--header=Authorization: {bearer(runtime)['Authorization']}",
        f"--checks={CHECKS}", f"--mode={'positive' if known else 'all'}", "--phases=fuzzing",
        "--max-examples=15", "--seed=1",
        "--generation-database=none", "--suppress-health-check=all", "--no-color",
    ]  # fmt: skip
    done = await asyncio.to_thread(
        subprocess.run, command, cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    said = filter(_should_log, caplog.records)
    assert [record.message for record in said if record.levelname == "ERROR"] == []
    assert not known or runtime.store.history.ended("lease") or runtime.core.state.leases
