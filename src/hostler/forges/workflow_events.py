"""Tell whose code a workflow runs from its event, which GitHub, Gitea and Forgejo name alike."""

from hostler.core.reports import Origin

# Only someone who may write to the repository can cause these.
_OF_THE_REPOSITORY = frozenset({
    "create", "delete", "deployment", "deployment_status", "page_build", "push", "registry_package",
    "release", "repository_dispatch", "schedule", "workflow_dispatch",
})  # fmt: skip
# The beginnings of events that a stranger can cause. A `workflow_run` or a check does not say what
# it follows, which may be a pull request.
_OF_ANYONE = (
    "check_", "discussion", "fork", "issue", "merge_group", "pull_request", "status", "watch",
    "workflow_run",
)  # fmt: skip


def origin_of(event: str) -> Origin:
    if event in _OF_THE_REPOSITORY:
        return Origin.REPOSITORY
    return Origin.PULL_REQUEST if event.startswith(_OF_ANYONE) else Origin.UNKNOWN


def cache_ref(event: str, ref: str, run: str) -> str:
    """Return the ref whose cache entries a run may write. `ref` is in full, or "" if unknown.

    An event such as `pull_request_target` or `issue_comment` runs on a branch, and often checks out
    a stranger's code. It also has secrets, so it must not read what the pull request has written.
    Such a run shares its entries with no other.
    """
    if event in _OF_THE_REPOSITORY and ref.startswith(("refs/heads/", "refs/tags/")):
        return ref
    return ref if event == "pull_request" and ref.startswith("refs/pull/") else f"runs/{run}"
