"""The message in which the run service describes a job to a runner."""

import uuid

from hostler.testing.fakes.github.shapes import Json, Shapes
from hostler.testing.fakes.github.world import Job

RUN_SERVICE = "/_services/run/"
CACHE_SERVICE = "/_services/artifactcache/"


def job_request(shapes: Shapes, job: Job, token: str) -> Json:
    definition = job.definition or {"steps": [{"run": job.script, "shell": "sh"}]}
    endpoint = {
        "name": "SystemVssConnection",
        "url": shapes.actions + RUN_SERVICE,
        "authorization": {"scheme": "OAuth", "parameters": {"AccessToken": token}},
        "data": {
            "ResultsServiceUrl": f"{shapes.actions}/",
            "CacheServerUrl": shapes.actions + CACHE_SERVICE,
        },
    }
    variables = {
        "system.github.job": job.name,
        "system.github.token": f"ghs_{job.guid}",
        "system.github.results_endpoint": f"{shapes.actions}/",
        "system.github.launch_endpoint": shapes.actions,
        "actions_uses_cache_service_v2": "true",
    }
    # The runner leaves an expression as it is unless every context that it may use is there.
    contexts: Json = {name: {} for name in ("strategy", "matrix", "needs", "inputs", "vars")}
    contexts["github"] = _github(shapes, job)
    containers = {"jobContainer": "container", "jobServiceContainers": "services"}
    return {
        "messageType": "RunnerJobRequest",
        "plan": {"planId": job.run.guid, "planType": "actions", "version": 0},
        "timeline": {"id": job.guid},
        "jobId": job.guid,
        "jobDisplayName": job.name,
        "jobName": "__default",
        "requestId": 0,
        "resources": {"endpoints": [endpoint]},
        "contextData": {name: _context(value) for name, value in contexts.items()},
        "variables": {
            name: {"value": value, "isSecret": name.endswith("token")}
            for name, value in variables.items()
        },
        "fileTable": [".github/workflows/ci.yml"],
        "steps": [_step(number, step) for number, step in enumerate(definition["steps"])],
        **{field: _token(definition[k]) for field, k in containers.items() if k in definition},
    }


def _github(shapes: Shapes, job: Job) -> Json:
    return {
        "repository": job.run.repo,
        "repository_owner": job.run.repo.partition("/")[0],
        "ref": "refs/heads/main",
        "sha": job.run.sha,
        "run_id": str(job.run.id),
        "run_attempt": str(job.attempt),
        "workflow": job.run.workflow,
        "server_url": shapes.web,
        "api_url": shapes.api,
        "event_name": "push",
        "event": {},
    }


def _step(number: int, step: Json) -> Json:
    if "run" in step:
        reference = {"type": "script"}
        inputs = {"script": step["run"], **({"shell": step["shell"]} if "shell" in step else {})}
    else:
        name, _, ref = step["uses"].partition("@")
        reference = {"type": "repository", "repositoryType": "GitHub", "name": name, "ref": ref}
        inputs = step.get("with", {})
    return {
        "type": "action",
        "id": str(uuid.uuid4()),
        "name": f"__step{number}",
        "contextName": f"__step{number}",
        "condition": step.get("if", "success()"),
        "continueOnError": step.get("continue-on-error", False),
        "reference": reference,
        "inputs": _token(inputs),
        **({"environment": _token(step["env"])} if "env" in step else {}),
    }


def _token(value: object) -> object:
    """Return a piece of a workflow file as one of the runner's template tokens."""
    if isinstance(value, dict):
        return {"type": 2, "map": [{"Key": k, "Value": _token(v)} for k, v in value.items()]}
    if isinstance(value, list):
        return {"type": 1, "seq": [_token(each) for each in value]}
    return value


def _context(value: object) -> object:
    if isinstance(value, dict):
        return {"t": 2, "d": [{"k": k, "v": _context(v)} for k, v in value.items()]}
    return value
