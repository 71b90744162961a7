"""A state on a small disk, in a mount namespace of its own."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from hostler.core.model import Decision
from hostler.errors import StateError
from hostler.store import Batch, Store
from tests.support import ROOT, kernel_refuses


def commits_on_a_full_disk(directory, with_reserve):
    store = Store.open(f"{directory}/hostler.db")
    if with_reserve:
        store.keep_reserve()
    with suppress(OSError), Path(directory, "big").open("wb", buffering=0) as big:
        for _ in range(64 * 256):
            big.write(bytes(4096))
    with suppress(StateError):
        for number in range(1000):
            store.commit(Batch(number, (), (Decision(number, "machine.deleting", "x" * 500),)))
    return len(store.history.decisions(limit=2000))


@pytest.mark.slow
@pytest.mark.parametrize(("with_reserve", "commits"), [(True, 1000), (False, 0)])
def test_commits_go_on_when_the_disk_is_full(tmp_path, with_reserve, commits):
    mount = f"busybox mount -t tmpfs -o size=32m memory {tmp_path}"
    if subprocess.run(["unshare", "--mount", "sh", "-c", mount]).returncode:
        kernel_refuses("a tmpfs in a mount namespace")
    story = f"from {__name__} import *; print(commits_on_a_full_disk('{tmp_path}', {with_reserve}))"
    words = ["unshare", "--mount", "sh", "-c", f'{mount} && exec "$@"', "sh", sys.executable]
    assert int(subprocess.check_output([*words, "-c", story], cwd=ROOT)) == commits
