"""The JSON of GitLab's entities."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from hostler.testing.fakes.git import BRANCH
from hostler.testing.fakes.gitlab.world import Group, Job, Project, Runner, World

Json = dict[str, Any]
SHA = "1" * 40
ONLINE_FOR = 7200.0
FAILURE_REASONS = (
    "script_failure", "runner_system_failure", "runner_interrupted", "job_execution_timeout",
    "job_canceled",
)  # fmt: skip


def stamp(at: float | None) -> str | None:
    if at is None:
        return None
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def group(world: World, one: Group) -> Json:
    parent, _, name = one.path.rpartition("/")
    parent_id = world.group(parent).id if parent else None
    return {"id": one.id, "name": name, "path": name, "full_path": one.path, "parent_id": parent_id}


def project(one: Project, simple: bool = False) -> Json:
    name = one.path.rpartition("/")[2]
    basic = {
        "id": one.id,
        "name": name,
        "path": name,
        "path_with_namespace": one.path,
        "default_branch": "main",
        "last_activity_at": stamp(one.last_activity_at),
    }
    settings = {
        "archived": one.archived,
        "jobs_enabled": one.jobs_enabled,
        "builds_access_level": "enabled" if one.jobs_enabled else "disabled",
        "group_runners_enabled": one.group_runners_enabled,
        "shared_runners_enabled": one.shared_runners_enabled,
    }
    return basic if simple else basic | settings


def runner(world: World, one: Runner) -> Json:
    online = one.contacted_at is not None and time.time() - one.contacted_at < ONLINE_FOR
    status = "paused" if one.paused else "online" if online else "offline"
    data = {
        "id": one.id,
        "description": one.description,
        "ip_address": None,
        "active": not one.paused,
        "paused": one.paused,
        "is_shared": one.owner is None,
        "runner_type": one.type,
        "name": None,
        "online": online,
        "status": "never_contacted" if one.contacted_at is None else status,
    }
    if world.version >= (18, 6):
        busy = any(job.status == "running" for job in world.jobs_of(one))
        data["job_execution_status"] = "active" if busy else "idle"
    return data


def runner_details(world: World, one: Runner) -> Json:
    return runner(world, one) | {
        "tag_list": sorted(one.tags),
        "run_untagged": one.run_untagged,
        "locked": one.locked,
        "maximum_timeout": one.maximum_timeout,
        "access_level": one.access_level,
        "contacted_at": stamp(one.contacted_at),
        "projects": [project(one.owner, simple=True)] if isinstance(one.owner, Project) else [],
        "groups": [{"id": one.owner.id}] if isinstance(one.owner, Group) else [],
    }


def pipeline_of(one: Job) -> Json:
    usual_source = "merge_request_event" if one.ref.startswith("refs/merge") else "push"
    return {
        "id": one.pipeline,
        "project_id": one.project.id,
        "sha": SHA,
        "ref": one.ref,
        "source": one.source or usual_source,
    }


def basic_job(one: Job, url: str) -> Json:
    data = {
        "id": one.id,
        "status": one.status,
        "stage": "test",
        "name": one.name,
        "ref": one.ref,
        "tag": one.is_tag,
        "allow_failure": False,
        "created_at": stamp(one.created_at),
        "started_at": stamp(one.started_at),
        "finished_at": stamp(one.finished_at),
        "duration": one.started_at and (one.finished_at or time.time()) - one.started_at,
        "pipeline": pipeline_of(one),
        "web_url": f"{url}/{one.project.path}/-/jobs/{one.id}",
        "project": {"ci_job_token_scope_enabled": False},
    }
    return data | {"failure_reason": one.failure_reason} if one.status == "failed" else data


def job(world: World, one: Job, url: str) -> Json:
    holder = world.runners.get(one.runner.id) if one.runner else None
    return basic_job(one, url) | {
        "runner": runner(world, holder) if holder else None,
        "tag_list": sorted(one.tags),
        "archived": False,
    }


def job_for_runner(one: Job, url: str, commit: str) -> Json:
    """Return a job as a runner gets it. With an empty `commit`, the job clones nothing."""
    keywords, name = one.keywords, one.project.path.rpartition("/")[2]
    variables = {
        "CI": "true",
        "CI_JOB_ID": str(one.id),
        "CI_JOB_NAME": one.name,
        "CI_JOB_TOKEN": one.token,
        "CI_PROJECT_NAME": name,
        "CI_PROJECT_PATH": one.project.path,
        **({} if commit else {"GIT_STRATEGY": "none"}),
        **keywords.variables,
    }
    steps = {"script": one.script, "after_script": keywords.after_script}
    return {
        "id": one.id,
        "token": one.token,
        "allow_git_fetch": True,
        "runner_info": {"timeout": one.timeout},
        "job_info": {
            "name": one.name,
            "stage": "test",
            "project_id": one.project.id,
            "project_name": name,
        },
        "git_info": {
            "repo_url": f"{url}/{one.project.path}.git".replace(
                "://", f"://gitlab-ci-token:{one.token}@"
            ),
            "ref": one.ref,
            "ref_type": "tag" if one.is_tag else "branch",
            "sha": commit or SHA,
            "refspecs": [f"+{BRANCH}:refs/remotes/origin/{one.ref}"],
            "depth": 20,
        },
        "variables": [
            {"key": k, "value": v, "public": k != "CI_JOB_TOKEN", "masked": k == "CI_JOB_TOKEN"}
            for k, v in variables.items()
        ],
        "steps": [_step(step, script, one.timeout) for step, script in steps.items() if script],
        "image": {"name": keywords.image} if keywords.image else None,
        "services": [{"name": image, "alias": alias} for alias, image in keywords.services.items()],
        "artifacts": [_archive(keywords.artifacts)] if keywords.artifacts else None,
        "cache": [
            {"key": key, "paths": paths, "policy": "pull-push", "when": "on_success"}
            for key, paths in keywords.cache.items()
        ],
        "dependencies": [_dependency(needed, one) for needed in keywords.needs if needed.archive],
        "features": {"failure_reasons": FAILURE_REASONS},
    }


def _step(name: str, script: str, timeout: int) -> Json:
    after = name == "after_script"
    when = "always" if after else "on_success"
    return {
        "name": name, "script": [script], "timeout": timeout, "when": when, "allow_failure": after
    }  # fmt: skip


def _archive(paths: Sequence[str]) -> Json:
    return {"paths": paths, "artifact_type": "archive", "artifact_format": "zip"}


def _dependency(needed: Job, by: Job) -> Json:
    file = {"filename": "artifacts.zip", "size": len(needed.archive)}
    return {"id": needed.id, "name": needed.name, "token": by.token, "artifacts_file": file}


def job_hook(one: Job) -> Json:
    """Return a job's webhook. As on GitLab, it has the runner's tags, but never the job's."""
    holder = one.runner
    return {
        "object_kind": "build",
        "ref": one.ref,
        "tag": one.is_tag,
        "sha": SHA,
        "build_id": one.id,
        "build_name": one.name,
        "build_stage": "test",
        "build_status": one.status,
        "build_failure_reason": one.failure_reason or "unknown_failure",
        "pipeline_id": one.pipeline,
        "project_id": one.project.id,
        "project_name": one.project.path.replace("/", " / "),
        "project": {"id": one.project.id, "path_with_namespace": one.project.path},
        "runner": holder
        and {"id": holder.id, "description": holder.description, "tags": sorted(holder.tags)},
    }
