"""`make runners`, with the releases' layouts played from memory."""

import hashlib
import io
import json
import platform
import tarfile
from urllib.error import URLError

import pytest

from scripts.real import runners

PROGRAM = b"#!/bin/sh\n"


def sha256(data):
    return hashlib.sha256(data).hexdigest()


@pytest.fixture
def releases(monkeypatch):
    """Files by the end of their URL."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("run.sh"))
    name, tarball = "actions-runner-linux-x64-2.336.0.tar.gz", packed.getvalue()
    notes = {
        "tag_name": "v2.336.0",
        "assets": [{"name": name, "browser_download_url": f"https://files.invalid/{name}"}],
        "body": f"- {name} <!-- BEGIN SHA linux-x64 -->{sha256(tarball)}<!-- END SHA linux-x64 -->",
    }
    listed = ("gitlab-runner-linux-amd64", "gitlab-runner-helper/gitlab-runner-helper.x86_64")
    files = {
        "/tags/v2.336.0": json.dumps(notes).encode(),
        name: tarball,
        "release.sha256": "".join(f"{sha256(PROGRAM)}\tbinaries/{f}\n" for f in listed).encode(),
        "-linux-amd64.sha256": f"{sha256(PROGRAM)}  file\n".encode(),
        "-linux-amd64": PROGRAM,
        "helper.x86_64": PROGRAM,
    }

    def urlopen(url, timeout):
        for end, content in files.items():
            if url.endswith(end):
                return io.BytesIO(content)
        raise URLError("no route")

    monkeypatch.setattr(runners, "urlopen", urlopen)
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    return files


def test_every_program_lands_under_the_name_that_the_tests_look_for(releases, tmp_path):
    assert runners.main(tmp_path) == 0
    names = {
        "gitea-runner",
        "forgejo-runner",
        "gitlab-runner",
        "gitlab-runner-helper",
        "gitea-1.27",
    }
    assert {path.name for path in (tmp_path / "bin").iterdir()} == names | {"github-runner"}
    assert (tmp_path / "bin/github-runner").resolve(strict=True).name == "run.sh"


def test_a_damaged_or_unreachable_release_is_named_and_the_rest_land(releases, tmp_path, capsys):
    releases["helper.x86_64"] = b"damaged"
    del releases["/tags/v2.336.0"]
    assert runners.main(tmp_path) == 1
    said = capsys.readouterr().err.splitlines()
    assert [line.split(":")[0] for line in said] == ["gitlab-runner-helper", "github-runner"]
    assert len(list((tmp_path / "bin").iterdir())) == 4
