"""Express GitLab's matching rules as labels. Tags compare exactly, letter case included."""

from collections.abc import Iterable
from typing import cast

from cachetools import LRUCache

from hostler.adapters import Pools, PoolView
from hostler.core.reports import JobState
from hostler.core.spec import Labels
from hostler.forges.gitlab import wire
from hostler.forges.gitlab.api import Api, segment
from hostler.forges.gitlab.config import GitLabPoolOptions
from hostler.forges.job_labels import Offers, bounded

UNTAGGED = "(untagged)"
UNPROTECTED = "(unprotected)"
MAX_TAGS = 50
PROTECTION_TTL = 120.0
MAX_REFS = 10_000


def options_of(pool: PoolView) -> GitLabPoolOptions:
    known = isinstance(pool.options, GitLabPoolOptions)
    return cast(GitLabPoolOptions, pool.options) if known else GitLabPoolOptions()


def tags_of(pool: PoolView) -> list[str]:
    """Return the tags of the pool's runners, or raise `ValueError` if GitLab would refuse them."""
    tags = sorted({label.strip() for label in pool.labels})
    for tag in tags:
        if not tag or "," in tag or len(tag) > 255:
            raise ValueError(f"{tag!r} cannot be a GitLab tag: use 1 to 255 characters, no comma")
    if len(tags) > MAX_TAGS:
        raise ValueError(f"a GitLab runner has at most {MAX_TAGS} tags, and this has {len(tags)}")
    if not tags and not options_of(pool).run_untagged:
        raise ValueError("it would get no GitLab job: give it labels, or set run_untagged = true")
    return tags


def offer(pool: PoolView) -> Labels:
    """Return the pool's tags, plus a label in brackets for each rule that its runners meet."""
    options = options_of(pool)
    rules = {UNTAGGED: options.run_untagged, UNPROTECTED: not options.protected}
    return _as_labels(tags_of(pool)) | {label for label, met in rules.items() if met}


def _as_labels(tags: Iterable[str]) -> Labels:
    """Return tags as labels. One that begins with a bracket gains a pair, to differ from a rule."""
    return frozenset(f"({tag})" if tag.startswith("(") else tag for tag in tags)


def as_tags(labels: Labels) -> tuple[str, ...]:
    """Return the tags that a job's labels stand for, without its rules."""
    tags = labels - {UNTAGGED, UNPROTECTED}
    return tuple(sorted(tag[1:-1] if tag.startswith("(") else tag for tag in tags))


class Labeller:
    """Gives jobs their labels.

    A job does not say whether its ref is protected. So the ref is read, but only if a pool with
    `protected` could take the job, in any shape.
    """

    def __init__(self, api: Api, pools: Pools) -> None:
        self._api = api
        guarded = {name: pool for name, pool in pools.items() if options_of(pool).protected}
        self._guarded = Offers(guarded, offer)
        # When each ref was read, and whether it is protected. A started job may use an old entry.
        self._known: LRUCache[tuple[str, str, bool], tuple[float, bool]] = LRUCache(MAX_REFS)

    async def labels(self, project: str, job: wire.Job) -> Labels:
        labels = _as_labels(bounded(job.tag_list)) or frozenset({UNTAGGED})
        if not self._guarded.fit(labels):
            return labels
        key = (project, job.ref or "", bool(job.tag))
        if job.state is JobState.QUEUED:
            protected = await self._protected(*key)
        else:
            protected = key not in self._known or self._known[key][1]
        return labels if protected else labels | {UNPROTECTED}

    async def _protected(self, project: str, ref: str, is_tag: bool) -> bool:
        key, now = (project, ref, is_tag), self._api.quota.clock()
        if key not in self._known or now - self._known[key][0] > PROTECTION_TTL:
            self._known[key] = (now, await self._read(project, ref, is_tag))
        return self._known[key][1]

    async def _read(self, project: str, ref: str, is_tag: bool) -> bool:
        if match := wire.MERGE_REQUEST_REF.fullmatch(ref):
            path = f"/projects/{project}/merge_requests/{match[1]}"
            request = await self._api.find(path, wire.MergeRequest, absent=(403, 404))
            return (
                request is not None
                and request.source_project_id == request.target_project_id
                and await self._protected(project, request.source_branch, False)
                and await self._protected(project, request.target_branch, False)
            )
        path = f"/projects/{project}/repository/{'tags' if is_tag else 'branches'}/{segment(ref)}"
        found = await self._api.find(path, wire.Ref, absent=(403, 404)) if ref else None
        return found is not None and found.protected
