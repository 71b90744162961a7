"""Build the task that Gitea and Forgejo hand to a runner: its workflow, context and needs."""

import base64
import json
import secrets

from hostler.testing.fakes.act_records import Job, Json
from hostler.testing.fakes.artifacts import runtime_token


def task_for(job: Job, commit: str, server_url: str) -> Json:
    steps = {"name": job.name, "runs-on": job.labels, "steps": [{"run": job.script}]}
    own = {key: value for key, value in job.definition.items() if key != "needs"}
    key = job.name if job.definition else "build"
    workflow = {"name": job.workflow, "on": job.event, "jobs": {key: steps | own}}
    payload = json.dumps(workflow, ensure_ascii=False)
    context = {
        "repository": job.repo,
        "run_id": str(job.run_id),
        "run_attempt": str(job.attempt),
        "workflow": job.workflow,
        "job": key,
        "event_name": job.event,
        "event": job.payload or {"ref": job.ref},
        "ref": job.ref,
        "sha": commit,
        "token": secrets.token_hex(20),
        "gitea_runtime_token": runtime_token(job.run_id, job.id),
        "gitea_default_actions_url": server_url,
    }
    return {
        "id": str(job.task),
        "workflowPayload": base64.b64encode(payload.encode()).decode(),
        "context": context,
        "needs": {name: {"result": "RESULT_SUCCESS"} for name in job.definition.get("needs", ())},
    }
