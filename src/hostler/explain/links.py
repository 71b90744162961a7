"""Read the repository, run and job from the URL of a forge's page."""

import re
from dataclasses import dataclass, field
from urllib.parse import parse_qs, unquote, urlsplit

_REPO = r"(?P<repo>[^/]+/[^/]+)"
_RUN = rf"(?P<page>.*?/{_REPO}/actions/runs/(?P<run>\d+))(?:/attempts/\d+)?"
_FORMS = [
    re.compile(form + r"(?:/.*)?", re.ASCII)
    for form in (
        rf".*?/repos/{_REPO}/actions/(?:runs/\d+/)?jobs/(?P<job>\d+)",  # GitHub's and Gitea's API
        r".*?/api/v4/projects/.+/jobs/(?P<job>\d+)",  # GitLab's
        r"/(?P<repo>.+?)/-/jobs/(?P<job>\d+)",
        r"/(?P<repo>.+?)/-/pipelines/(?P<run>\d+)",
        rf"{_RUN}/job/(?P<job>\d+)",  # GitHub
        rf"{_RUN}/jobs/(?P<index>\d+)",  # Gitea and Forgejo, where neither number need be an id
        _RUN,
        rf"/{_REPO}/runs/(?P<job>\d+)",  # a check run on GitHub
    )
]
_CHECKS = re.compile(rf"/{_REPO}/(?:pull|commit)/.*")


@dataclass(frozen=True, slots=True)
class Link:
    origin: str
    repo: str = ""
    job: str = ""  # the forge's id for it
    run: str = ""
    page: str = ""  # the run's path, below which its jobs' own URLs lie
    index: str = ""  # the job's place below that
    path: str = field(default="", compare=False)

    @property
    def host(self) -> str:
        return self.origin.partition("://")[2]

    def may_be_of(self, kind: str) -> bool:
        """Whether a forge of this kind has such pages. Only GitLab's are unlike the others'."""
        is_gitlabs = "/-/" in self.path or "/api/v4/" in self.path
        return kind not in ("github", "gitea", "forgejo", "gitlab") or is_gitlabs == (
            kind == "gitlab"
        )

    def is_of(self, repo: str) -> bool:
        """Whether the link is to this repository.

        A forge may be served below a path, which a GitLab URL does not set apart from the
        repository's.
        """
        return f"/{self.repo}".lower().endswith(f"/{repo}".lower())


def is_url(text: str) -> bool:
    return bool(re.match(r"https?://|[\w.:-]+/.*/(actions/runs|-/jobs|-/pipelines)/\d", text, re.I))


def parse(url: str) -> Link | None:
    """Return what a URL names, or None if it is not the page of a job or a run."""
    try:
        parts = urlsplit(url if "://" in url else f"https://{url}")
    except ValueError:
        return None
    origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}".lower()
    path = unquote(parts.path)
    for form in _FORMS:
        if found := form.fullmatch(path):
            return Link(origin, path=path, **found.groupdict())
    check = parse_qs(parts.query).get("check_run_id")
    if check and (found := _CHECKS.fullmatch(path)):
        return Link(origin, found["repo"], job=check[0], path=path)
    return None


def host_of(url: str) -> str:
    return url.partition("://")[2].partition("/")[0].lower()
