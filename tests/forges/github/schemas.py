"""Checks against GitHub's official schemas, which scripts/services/github-schemas.sh fetches."""

import json
import re
from functools import cache

from jsonschema import Draft202012Validator

from tests.support import TOOLS, need

FILE = TOOLS / "github-schemas.json"
UNDOCUMENTED = "/actions/runner-registration"  # known only from actions/scaleset


@cache
def _load():
    return json.loads(FILE.read_text())


def official(part):
    need(FILE.exists(), "github-schemas")
    return _load()[part]


def _validate(document, schema, value):
    Draft202012Validator({**schema, "components": document["components"]}).validate(value)


def _resolved(document, node):
    if "$ref" not in node:
        return node
    kind, name = node["$ref"].split("/")[2:]
    return document["components"][kind][name]


@cache
def _patterns(edition):
    """Fixed words go before parameters: runners/downloads is not the runner "downloads"."""
    paths = sorted(official(edition)["paths"], key=lambda path: path.count("{"))
    return [(re.compile(re.sub(r"\{(\w+)\}", _parameter, path)), path) for path in paths]


def _parameter(named):
    return "(?P<ref>.+)" if named[1] == "ref" else f"(?P<{named[1]}>[^/]+)"


def check_request(exchange, edition):
    document = official(edition)
    matches = ((pattern.fullmatch(exchange.path), path) for pattern, path in _patterns(edition))
    match, path = next((found for found in matches if found[0]), (None, None))
    assert match, f"{edition} has no {exchange.path}"
    operation = document["paths"][path][exchange.method.lower()]
    parameters = [_resolved(document, node) for node in operation.get("parameters", ())]
    schemas = {parameter["name"]: parameter["schema"] for parameter in parameters}
    for name, text in {**match.groupdict(), **exchange.query}.items():
        assert name in schemas, f"{path} takes no {name}"
        numeric = schemas[name].get("type") == "integer"
        _validate(document, schemas[name], int(text) if numeric else text)
    accepted = operation.get("requestBody", {})
    if exchange.body or accepted.get("required"):
        schema, body = accepted["content"]["application/json"]["schema"], json.loads(exchange.body)
        _validate(document, schema, body)
        assert body.keys() <= schema["properties"].keys()
    assert exchange.headers["Accept"] == "application/vnd.github+json"
    assert exchange.headers["X-GitHub-Api-Version"] == "2022-11-28"
    return operation


def check_exchange(exchange):
    # No schema has the routes by id, to which a repository's former name redirects.
    if exchange.path == UNDOCUMENTED or exchange.path.startswith("/repositories/"):
        return
    cloud, operation = official("cloud"), check_request(exchange, "cloud")
    if "/deprecations/" not in exchange.path:
        check_request(exchange, "server")
    if 200 <= exchange.status < 300:
        response = _resolved(cloud, operation["responses"][str(exchange.status)])
        assert bool(exchange.reply) == ("content" in response)
        if exchange.reply:
            schema = response["content"]["application/json"]["schema"]
            _validate(cloud, schema, json.loads(exchange.reply))
    elif 400 <= exchange.status < 500:  # the schema leaves out most of these statuses
        _validate(cloud, {"$ref": "#/components/schemas/basic-error"}, json.loads(exchange.reply))


def check_event(payload):
    webhooks = official("webhooks")
    _validate(webhooks, webhooks["events"][payload["action"].replace("_", "-")], payload)


_checked = set()


def check_traffic(fake):
    """Every request and reply. Of those that differ only in their numbers, one is enough."""
    for exchange in fake.gateway.log:
        text = (
            f"{exchange.method} {exchange.path} {exchange.query} {exchange.body} {exchange.reply}"
        )
        if (outline := re.sub(r"[0-9a-f]*[0-9][0-9a-f]*", "0", text)) not in _checked:
            check_exchange(exchange)
            _checked.add(outline)
