"""Download the official releases that `make test-real` runs, into .tools/bin.

They are the versions that hostler fetches by default, each checked against its published digest.
Forgejo's, GitLab's and GitHub's servers are not among them, since the tests use fakes.
"""

import hashlib
import json
import platform
import re
import shutil
import sys
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.request import urlopen

from hostler.forges.forgejo.forge import ForgejoConfig
from hostler.forges.gitea.forge import GiteaConfig
from hostler.forges.gitlab.config import GitLabConfig

TOOLS = Path(__file__).resolve().parents[2] / ".tools"
GITEA = "1.27.0"
GITHUB_RELEASE = "https://api.github.com/repos/actions/runner/releases/tags/v2.336.0"
# How Go, GitLab's helper and GitHub name each processor.
CPUS = {"x86_64": ("amd64", "x86_64", "x64"), "aarch64": ("arm64", "arm64", "arm64")}

Source = Callable[[], tuple[str, str]]  # gives a file's URL and its digest


def read(url: str) -> str:
    with urlopen(url, timeout=60) as reply:
        return str(reply.read().decode())


def digest_beside(url: str) -> Source:
    return lambda: (url, read(f"{url}.sha256").split()[0])


def digest_in_list(release: str, file: str) -> Source:
    def find() -> tuple[str, str]:
        line = rf"(?m)^([0-9a-f]{{64}})[\s*./]*{re.escape(file)}$"
        return f"{release}/{file}", re.findall(line, read(f"{release}/release.sha256"))[0]

    return find


def digest_in_notes(cpu: str) -> Source:
    def find() -> tuple[str, str]:
        release = json.loads(read(GITHUB_RELEASE))
        name = f"actions-runner-linux-{cpu}-{release['tag_name'][1:]}.tar.gz"
        url = next(a["browser_download_url"] for a in release["assets"] if a["name"] == name)
        return url, re.findall(rf"BEGIN SHA linux-{cpu} -->([0-9a-f]{{64}})", release["body"])[0]

    return find


def sources() -> Iterator[tuple[str, Source]]:
    go, helper, dotnet = CPUS[platform.machine()]
    gitea, forgejo, gitlab = (
        [config.model_fields[key].default for key in ("runner_mirror", "runner_version")]
        for config in (GiteaConfig, ForgejoConfig, GitLabConfig)
    )
    yield "gitea-1.27", digest_beside(f"{gitea[0]}/gitea/{GITEA}/gitea-{GITEA}-linux-{go}")
    yield (
        "gitea-runner",
        digest_beside("{0}/gitea-runner/{1}/gitea-runner-{1}-linux-".format(*gitea) + go),
    )
    yield (
        "forgejo-runner",
        digest_beside("{0}/v{1}/forgejo-runner-{1}-linux-".format(*forgejo) + go),
    )
    release = "{}/v{}".format(*gitlab)
    yield "gitlab-runner", digest_in_list(release, f"binaries/gitlab-runner-linux-{go}")
    file = f"binaries/gitlab-runner-helper/gitlab-runner-helper.{helper}"
    yield "gitlab-runner-helper", digest_in_list(release, file)
    yield "github-runner", digest_in_notes(dotnet)


def install(name: str, url: str, digest: str, tools: Path) -> None:
    (tools / "bin").mkdir(parents=True, exist_ok=True)
    part, program = tools / f"{name}.part", tools / "bin" / name
    with urlopen(url, timeout=60) as reply, part.open("w+b") as file:
        shutil.copyfileobj(reply, file)
        file.seek(0)
        if (found := hashlib.file_digest(file, "sha256").hexdigest()) != digest:
            part.unlink()
            raise ValueError(f"{url} has the SHA-256 {found}, not {digest}")
    if url.endswith(".tar.gz"):
        with tarfile.open(part) as archive:
            archive.extractall(tools / name)
        part.unlink()
        program.symlink_to(tools / name / "run.sh")
    else:
        part.chmod(0o755)
        part.replace(program)


def main(tools: Path = TOOLS) -> int:
    failed = False
    for name, source in sources():
        try:
            if not (tools / "bin" / name).exists():
                install(name, *source(), tools)
            print(f"{name}: ready")
        except (OSError, ValueError, LookupError, StopIteration) as error:
            print(f"{name}: cannot be downloaded: {error}", file=sys.stderr)
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
