"""Tell which cache entries a Forgejo job may use, from its run and the event that started that.

Forgejo's API shows a run's ref only by its short name, which a tag can share with a branch. The
event's payload has the name in full.
"""

from pydantic import ValidationError

from hostler.adapters import CacheScope
from hostler.forges.forgejo import wire
from hostler.forges.workflow_events import cache_ref


def cache_scope(repo: wire.Repository, run: wire.Run) -> CacheScope:
    try:
        event = wire.Event.model_validate_json(run.event_payload)
    except ValidationError:
        event = wire.Event()
    ref = cache_ref(run.trigger_event, _full_ref(repo, run, event), str(run.id))
    pull = event.pull_request if ref.startswith("refs/pull/") else None
    base = f"refs/heads/{pull.base.ref}" if pull else ""
    return CacheScope(str(repo.id), repo.full_name, ref, f"refs/heads/{repo.default_branch}", base)


def _full_ref(repo: wire.Repository, run: wire.Run, event: wire.Event) -> str:
    """Return the ref that the event names, or "" unless the run's short name agrees with it."""
    if run.trigger_event == "pull_request" and event.pull_request:
        number = event.pull_request.number  # once it is merged, its runs are on the base branch
        return f"refs/pull/{number}/head" if run.prettyref == f"#{number}" else ""
    ref = ""
    if run.trigger_event in ("push", "workflow_dispatch"):
        ref = event.ref
    elif run.trigger_event == "schedule":
        ref = f"refs/heads/{repo.default_branch}"
    elif run.trigger_event == "release" and event.release:
        ref = f"refs/tags/{event.release.tag_name}"
    agrees = ref in (f"refs/heads/{run.prettyref}", f"refs/tags/{run.prettyref}")
    return ref if agrees and not run.is_fork_pull_request else ""
