"""Print the parts of Octokit's npm packages that tests use, as plain JSON Schema."""

import json
import re
import sys
import tarfile
from pathlib import Path

PATHS = re.compile(
    r"/actions/(runner|runs|jobs)|/hooks?\b|/installation"
    r"|^/orgs/\{org\}/repos$|^/repos/\{owner\}/\{repo\}$"
    r"|/git/ref/|/compare/"
)
PROSE = ("description", "example", "examples", "title", "summary", "externalDocs")
EVENTS = ("queued", "waiting", "in-progress", "completed")


def read(package, *names):
    (path,) = Path(sys.argv[1]).glob(f"octokit-{package}-[0-9]*.tgz")
    with tarfile.open(path, "r|gz") as archive:
        wanted = (entry for entry in archive if entry.name.removeprefix("package/") in names)
        found = {Path(entry.name).name: json.load(archive.extractfile(entry)) for entry in wanted}
    return [found[Path(name).name] for name in names]


def cut(document, part):
    """`part`, with the components that it refers to."""
    components = {}

    def plain(node, keys_are_names=False):
        if isinstance(node, list):
            return [plain(item) for item in node]
        if not isinstance(node, dict):
            return node
        if keys_are_names:
            return {name: plain(value) for name, value in node.items()}
        if "$ref" in node:
            kind, name = node["$ref"].split("/")[2:]
            if name not in components.setdefault(kind, {}):
                components[kind][name] = None
                components[kind][name] = plain(document["components"][kind][name])
        node = {k: plain(v, k == "properties") for k, v in node.items() if k not in PROSE}
        return {"anyOf": [node, {"type": "null"}]} if node.pop("nullable", False) else node

    return {**plain(part), "components": components}


def rest(document):
    return cut(document, {"paths": {p: v for p, v in document["paths"].items() if PATHS.search(p)}})


cloud, server = read("openapi", "generated/ghec.json", "generated/ghes-3.17.json")
(webhooks,) = read("openapi-webhooks", "generated/ghec.json")
(examples,) = read("webhooks-examples", "api.github.com/index.json")
events = {name: {"$ref": f"#/components/schemas/webhook-workflow-job-{name}"} for name in EVENTS}
json.dump(
    {
        "cloud": rest(cloud),
        "server": rest(server),
        "webhooks": cut(webhooks, {"events": events}),
        "examples": next(e["examples"] for e in examples if e["name"] == "workflow_job"),
    },
    sys.stdout,
)
