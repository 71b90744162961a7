"""Build JSON with every field that GitHub's OpenAPI schemas require."""

import base64
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from hostler.testing.fakes.github.world import Group, Job, Pull, Run, Runner, World

Json = dict[str, Any]

REPO_LINKS = """archive assignees blobs branches collaborators comments commits compare contents
contributors deployments downloads events forks git_commits git_refs git_tags hooks issue_comment
issue_events issues keys labels languages merges milestones notifications pulls releases stargazers
statuses subscribers subscription tags teams trees clone git ssh svn html"""
USER_LINKS = """avatar events followers following gists html organizations received_events repos
starred subscriptions"""
STEPS = ("Set up job", "Check out", "Restore the cache", "Build", "Test", "Complete job")


def stamp(at: float | None) -> str | None:
    return None if at is None else datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def links(base: str, names: str) -> Json:
    return {"url": base} | {f"{name}_url": f"{base}/{name}" for name in names.split()}


def identity(number: int) -> Json:
    return {"id": number, "node_id": base64.b64encode(f"010:Node{number}".encode()).decode()}


class Shapes:
    def __init__(self, world: World) -> None:
        self.world = world
        self.web = ""  # known once the server listens
        self.actions = ""  # the Actions service, which on github.com has hosts of its own

    @property
    def api(self) -> str:
        return f"{self.web}/api/v3"

    def dates(self) -> Json:
        return dict.fromkeys(("created_at", "updated_at"), stamp(1.6e9))

    def account(self, login: str) -> Json:
        kind = "User" if login in self.world.users else "Organization"
        fields = {"login": login, "gravatar_id": "", "site_admin": False, "type": kind}
        return identity(7) | links(f"{self.api}/users/{login}", USER_LINKS) | fields

    def profile(self, login: str) -> Json:
        return {
            **self.account(login),
            **self.dates(),
            **dict.fromkeys(("name", "company", "blog", "location", "email", "hireable", "bio")),
            **dict.fromkeys(("public_repos", "public_gists", "followers", "following"), 0),
        }

    def repo(self, full_name: str) -> Json:
        owner, _, name = full_name.partition("/")
        flags = "fork archived disabled has_downloads has_issues has_projects has_wiki has_pages"
        counts = "forks forks_count open_issues open_issues_count size stargazers_count watchers"
        return {
            **identity(self.world.repos[full_name]),
            **links(f"{self.api}/repos/{full_name}", REPO_LINKS),
            **self.dates(),
            **dict.fromkeys(flags.split(), False),
            **dict.fromkeys([*counts.split(), "watchers_count"], 0),
            **dict.fromkeys(("description", "homepage", "language", "mirror_url", "license")),
            "name": name,
            "full_name": full_name,
            "owner": self.account(owner),
            "private": full_name not in self.world.public,
            "default_branch": "main",
            "pushed_at": stamp(1.6e9),
        }

    def runner(self, runner: Runner) -> Json:
        labels = () if runner.scale_set else runner.labels
        return {
            "id": runner.id,
            "name": runner.name,
            "os": "Linux" if runner.online else "unknown",
            "status": "online" if runner.online else "offline",
            "busy": self.world.looks_busy(runner),
            "runner_group_id": runner.group,
            "labels": [{"id": 0, "name": label, "type": "read-only"} for label in labels],
        }

    def group(self, group: Group, scope: str) -> Json:
        return {
            "id": group.id,
            "name": group.name,
            "visibility": "selected" if group.refuses else "all",
            "default": group.id == 1,
            "inherited": False,
            "allows_public_repositories": group.allows_public,
            "restricted_to_workflows": bool(group.workflows),
            "selected_workflows": list(group.workflows),
            "runners_url": f"{self.api}/{scope}/actions/runner-groups/{group.id}/runners",
        }

    def job(self, job: Job) -> Json:
        repo, runner = f"{self.api}/repos/{job.run.repo}", job.runner
        times = {
            "started_at": stamp(job.started_at or job.created_at),  # set even while queued
            "completed_at": stamp(job.completed_at),
        }
        step = times | {"status": job.status, "conclusion": job.conclusion}
        steps = [step | {"name": name, "number": n} for n, name in enumerate(STEPS, 1)]
        return {
            **identity(job.id),
            **times,
            "run_id": job.run.id,
            "run_url": f"{repo}/actions/runs/{job.run.id}",
            "run_attempt": job.attempt,
            "head_sha": job.run.sha,
            "head_branch": job.run.head_branch,
            "url": f"{repo}/actions/jobs/{job.id}",
            "html_url": f"{self.web}/{job.run.repo}/actions/runs/{job.run.id}/job/{job.id}",
            "check_run_url": f"{repo}/check-runs/{job.id}",
            "name": job.name,
            "workflow_name": job.run.workflow,
            "labels": list(job.labels),
            "status": job.status,
            "conclusion": job.conclusion,
            "created_at": stamp(job.created_at),
            "steps": steps if runner else [],
            "runner_id": runner and runner.id,
            "runner_name": runner and runner.name,
            "runner_group_id": runner and runner.group,
            "runner_group_name": runner and self.world.groups[runner.group].name,
        }

    def run(self, run: Run) -> Json:
        results = {job.conclusion for job in run.latest}
        worst = next((c for c in ("cancelled", "failure") if c in results), "success")
        base = f"{self.api}/repos/{run.repo}/actions/runs/{run.id}"
        return {
            **identity(run.id),
            **links(base, "html jobs logs check_suite cancel rerun artifacts workflow"),
            **dict.fromkeys(("created_at", "updated_at"), stamp(run.created_at)),
            "repository": self.repo(run.repo),
            "head_repository": self.repo(run.fork or run.repo),
            **dict.fromkeys(("name", "display_title"), run.workflow),
            "run_number": run.id,
            "run_attempt": run.attempt,
            "event": run.event,
            "status": run.status,
            "conclusion": worst if run.status == "completed" else None,
            "head_sha": run.sha,
            "head_branch": run.head_branch,
            "head_commit": None,
            "path": ".github/workflows/ci.yml",
            "workflow_id": 1,
            # Those that match the run's head, whether or not they caused it.
            "pull_requests": [
                self.pull(pull, run.sha)
                for pull in self.world.pulls
                if pull.head == (run.repo, run.head_branch) and not run.fork
            ],
        }

    def pull(self, pull: Pull, sha: str) -> Json:
        def side(repo: str, branch: str) -> Json:
            named = {"name": repo.partition("/")[2], "url": f"{self.api}/repos/{repo}"}
            return {"ref": branch, "sha": sha, "repo": named | {"id": self.world.repos[repo]}}

        return {
            "id": pull.number,
            "number": pull.number,
            "url": f"{self.api}/repos/{pull.base[0]}/pulls/{pull.number}",
            "head": side(*pull.head),
            "base": side(*pull.base),
        }

    def branch(self, repo: str, name: str, sha: str) -> Json:
        git = f"{self.api}/repos/{repo}/git"
        return {
            "ref": f"refs/heads/{name}",
            "node_id": identity(1)["node_id"],
            "url": f"{git}/refs/heads/{name}",
            "object": {"type": "commit", "sha": sha, "url": f"{git}/commits/{sha}"},
        }

    def commit(self, repo: str, sha: str) -> Json:
        url, nobody = f"{self.api}/repos/{repo}/commits/{sha}", {"author": None, "committer": None}
        git = {"url": url, "message": "CI", "comment_count": 0, "tree": {"sha": sha, "url": url}}
        fields = {"sha": sha, "node_id": sha, "commit": git | nobody, "parents": []}
        return links(url, "html comments") | nobody | fields

    def comparison(self, repo: str, base: Sequence[str], head: Sequence[str]) -> Json:
        """Compare two histories, each with its oldest commit first."""
        ahead, behind = [c for c in head if c not in base], [c for c in base if c not in head]
        statuses = ("behind", "diverged") if behind else ("identical", "ahead")
        url = f"{self.api}/repos/{repo}/compare/{base[-1]}...{head[-1]}"
        return {
            **links(url, "html permalink diff patch"),
            "base_commit": self.commit(repo, base[-1]),
            "merge_base_commit": self.commit(repo, [c for c in base if c in head][-1]),
            "status": statuses[bool(ahead)],
            "ahead_by": len(ahead),
            "behind_by": len(behind),
            "total_commits": len(ahead),
            "commits": [self.commit(repo, sha) for sha in ahead],
        }

    def installation(self, number: int, owner: str, permissions: dict[str, str]) -> Json:
        return {
            **self.dates(),
            **links(f"{self.api}/app/installations/{number}", "access_tokens repositories html"),
            **dict.fromkeys(("single_file_name", "suspended_by", "suspended_at")),
            "id": number,
            "app_id": 1,
            "app_slug": "runners",
            "target_id": 7,
            "target_type": "Organization",
            # The schema wants a user's fields and an enterprise's at once.
            "account": self.account(owner) | self.dates() | {"name": owner, "slug": owner},
            "repository_selection": "all",
            "events": ["workflow_job"],
            "permissions": permissions,
        }

    def hook(self, number: int, scope: str, url: str) -> Json:
        return {
            **self.dates(),
            **links(f"{self.api}/{scope}/hooks/{number}", "ping test deliveries"),
            "id": number,
            "type": "Repository" if scope.startswith("repos/") else "Organization",
            "name": "web",
            "active": True,
            "events": ["workflow_job"],
            "config": {"url": url, "content_type": "json"},
            "last_response": {"code": None, "status": "unused", "message": None},
        }

    def event(self, action: str, job: Job) -> Json:
        owner, slug = job.run.repo.partition("/")[0], self.world.enterprise
        org_links = "repos events hooks issues members public_members avatar"
        organization = identity(7) | links(f"{self.api}/orgs/{owner}", org_links)
        enterprise = identity(2) | links(f"{self.web}/enterprises/{slug}", "html avatar")
        return {
            "action": action,
            "workflow_job": self.job(job),
            "repository": self.repo(job.run.repo),
            "organization": organization | {"login": owner, "description": None},
            "enterprise": enterprise | self.dates() | {"name": slug, "slug": slug},
            "sender": self.account(owner),
        }
