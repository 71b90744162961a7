"""How the forges differ, each as the core sees it through its adapter."""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True, slots=True)
class ForgeProfile:
    name: str
    webhooks: Literal["jobs", "wake", "counts", "none"]
    cordon: Literal["label", "deregister", "pause"]
    lists: bool = True  # its queue can be polled
    handles: bool = False  # a runner can be tied to a job, and no job names its runner
    stale_flags: bool = False  # a busy runner can read as idle
    ephemeral: bool = True  # the end of its job removes a registration
    oldest_first: bool = True
    reuses_ids: bool = False  # for a job that is run again
    loses_jobs: bool = False  # the answer that gives a runner its job can be lost
    announces: bool = False  # a poll lists the blocked jobs of a run that is new
    advertises: bool = False  # it tells of no more jobs than a pool advertises


GITEA = ForgeProfile("gitea", "jobs", "label", reuses_ids=True, loses_jobs=True, announces=True)
FORGEJO = ForgeProfile("forgejo", "none", "label", handles=True, stale_flags=True, loses_jobs=True)
GITHUB = ForgeProfile("github", "jobs", "deregister", stale_flags=True, oldest_first=False)
GITHUB_HOOKS = replace(GITHUB, name="github, webhooks only", lists=False)
SCALE_SET = replace(
    GITHUB, name="github, scale sets", webhooks="counts", lists=False, advertises=True
)
GITLAB = ForgeProfile("gitlab", "wake", "pause", ephemeral=False, announces=True)

PROFILES = (GITEA, GITEA, FORGEJO, GITHUB, GITHUB_HOOKS, SCALE_SET, GITLAB)
