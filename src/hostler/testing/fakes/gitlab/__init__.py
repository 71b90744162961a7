"""A fake GitLab server and `gitlab-runner run-single`, written from GitLab's docs and source.

- `server.py`: `FakeGitLab`, which joins the parts. Start here.
- `world.py`: projects, jobs and runners, and the rules for assigning jobs.
- `rest.py`, `runner_api.py`: the routes for people's tokens, and for runners'.
- `shapes.py`, `responses.py`: JSON, refusals, paging and rate limits.
- `runner.py`: the runner program.
"""

from hostler.testing.fakes.gitlab.server import FakeGitLab, install_runner

__all__ = ["FakeGitLab", "install_runner"]
