"""A fake GitLab with a repository, and the images that the real gitlab-runner needs."""

import platform
import re
import subprocess
from contextlib import asynccontextmanager

from hostler.forges.gitlab import GitLab
from hostler.testing.fakes.gitlab import FakeGitLab
from hostler.testing.fakes.gitlab.world import FINISHED
from tests.e2e.harness import Hostler
from tests.real.host import GATEWAY, JOB_IMAGE
from tests.real.workflow import project
from tests.support import until

PROJECT = "acme/app"
_HELPER = rf"""FROM {JOB_IMAGE}
COPY helper /usr/bin/gitlab-runner-helper
RUN printf '#!/bin/sh\numask 0\nexec /bin/bash\n' >/usr/bin/gitlab-runner-build \
 && chmod 755 /usr/bin/gitlab-runner-build
"""


def version_of(runner):
    said = subprocess.check_output([runner, "--version"], text=True)
    return re.search(r"Version: +(\S+)", said)[1]


def provide_images(host, runner, helper):
    """Under the names that the runner and hostler use by default, since nothing can be pulled."""
    cpu = "x86_64" if "amd64" in binary() else "arm64"
    name = "registry.gitlab.com/gitlab-org/gitlab-runner/gitlab-runner-helper"
    host.build(f"{name}:{cpu}-v{version_of(runner)}", _HELPER, helper=helper)
    host.docker("tag", JOB_IMAGE, GitLab.usual.image)


def binary():
    return f"binaries/gitlab-runner-linux-{'arm64' if platform.machine() == 'aarch64' else 'amd64'}"


def publish(mirror, runner):
    """Serve the runner as GitLab's bucket does. Returns the forge's keys for that."""
    version = version_of(runner)
    digest = mirror.publish(f"v{version}/{binary()}", runner)
    mirror.files[f"v{version}/release.sha256"] = f"{digest}\t{binary()}\n".encode()
    return {"runner_mirror": mirror.url, "runner_version": version}


@asynccontextmanager
async def gitlab_site():
    """It prints every job's log as it closes, which pytest shows if the test fails."""
    async with FakeGitLab(GATEWAY) as gitlab:
        gitlab.project(PROJECT)
        script = "console.log(`node says ${6 * 7}`)"
        gitlab.repositories.commit(PROJECT, project() | {"answer.js": script})
        try:
            yield gitlab
        finally:
            for job in gitlab.jobs.values():
                print(f"===== {job.name}: {job.status} {job.failure_reason}\n{job.log}")


def printed(job, text):
    """Whether a line of its log is this text. A line that shows a command does not count."""
    return bool(re.search(rf"(?m)^(\S+Z \w\w[OE][ +])?{re.escape(text)}$", job.log))


async def ended(*jobs):
    await until(lambda: all(job.status in FINISHED for job in jobs), "jobs to end", timeout=200)
    return [job.status for job in jobs]


class Site(Hostler):
    """A hostler with the providers `box`, on the host's Docker, and `here`, of processes."""

    def __init__(self, gitlab, host, directory, calls_home=True):
        self.gitlab = gitlab
        box = {"kind": "docker", "host": host.engine.host, "image": JOB_IMAGE, "pull": "never"}
        providers = {"box": box, "here": {"kind": "local"}}
        super().__init__(directory / "hostler", providers=providers, forges={}, pools={})
        self.url = f"http://{GATEWAY}:{self.port}"
        url = f"https://{GATEWAY}:{self.port}" if calls_home else None
        self.config["server"] |= {"listen": f"{GATEWAY}:{self.port}", "url": url}

    def add_forge(self, name, path, **keys):
        self.gitlab.project(path)
        usual = {"kind": "gitlab", "url": self.gitlab.url, "token": self.gitlab.token}
        quick = {"poll": "1s", "settle": "2s", "requests_per_minute": 6000}
        usual["plain_http"] = True
        self.config["forges"][name] = usual | quick | {"scope": f"project:{path}"} | keys

    def add_pool(self, name, forge, provider, /, options=None, **keys):
        usual = {"labels": [name], "forges": [forge], "providers": [provider], "max_machines": 2}
        own = {"warm": {"idle_time": "0s"}, "forge": {forge: options or {}}}
        self.config["pools"][name] = usual | own | keys
