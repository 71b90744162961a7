"""A state on a small disk, in a mount namespace of its own."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from hostler.core.model.reasons import Reason
from hostler.core.model.records import Decision
from hostler.errors import StateError
from hostler.store import Batch, Store
from tests.support import ROOT, kernel_refuses


def fill(directory):
    with suppress(OSError), Path(directory, "big").open("wb", buffering=0) as big:
        for _ in range(64 * 256):
            big.write(bytes(4096))


def commits_on_a_full_disk(directory, with_reserve):
    store = Store.open(f"{directory}/hostler.db")
    if with_reserve:
        store.keep_reserve()
    fill(directory)
    with suppress(StateError):
        for number in range(1000):
            store.commit(
                Batch(
                    number,
                    (),
                    (Decision(number, "machine.deleting", Reason.OTHER(text="x" * 500)),),
                )
            )
    return len(store.history.decisions(limit=2000))


def commits_with_little_room(directory, keeps_reserve, filled_after):
    """As hostler does, it tops up the reserve now and then."""
    store = Store.open(f"{directory}/hostler.db")
    for number in range(1000):
        if keeps_reserve and number % 100 == 10:
            with suppress(StateError):
                store.keep_reserve()
        if number == filled_after:
            fill(directory)
        store.commit(
            Batch(number, (), (Decision(number, "machine.deleting", Reason.OTHER(text="x" * 100)),))
        )
    return len(store.history.decisions(limit=2000))


def changes_with_a_short_log(directory):
    """The disk fills before there is a reserve, and the database itself need not grow."""
    store = Store.open(f"{directory}/hostler.db")
    for number in range(100):
        if number == 10:
            fill(directory)
        store.commit(Batch(number, (), ()))
    return int(store.load()[1])


@pytest.mark.slow
@pytest.mark.parametrize(("with_reserve", "commits"), [(True, 1000), (False, 0)])
def test_commits_go_on_when_the_disk_is_full(tmp_path, with_reserve, commits):
    assert on_a_disk(tmp_path, "32m", commits_on_a_full_disk, with_reserve) == commits


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "keeps_reserve", "filled_after"),
    [
        ("3m", False, None),
        ("3m", True, None),
        ("3m", True, 50),
        ("1m", True, None),
        ("12m", True, 50),
    ],
)
def test_the_log_does_not_fill_a_disk_with_little_room(tmp_path, size, keeps_reserve, filled_after):
    assert on_a_disk(tmp_path, size, commits_with_little_room, keeps_reserve, filled_after) == 1000


@pytest.mark.slow
def test_a_log_that_cannot_grow_is_started_again(tmp_path):
    assert on_a_disk(tmp_path, "32m", changes_with_a_short_log) == 99


def on_a_disk(tmp_path, size, function, *arguments):
    mount = f"busybox mount -t tmpfs -o size={size} memory {tmp_path}"
    if subprocess.run(["unshare", "--mount", "sh", "-c", mount]).returncode:
        kernel_refuses("a tmpfs in a mount namespace")
    story = f"from {__name__} import *; print({function.__name__}('{tmp_path}', *{arguments}))"
    words = ["unshare", "--mount", "sh", "-c", f'{mount} && exec "$@"', "sh", sys.executable]
    return int(subprocess.check_output([*words, "-c", story], cwd=ROOT))
