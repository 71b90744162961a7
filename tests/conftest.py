import gc
import os
import pkgutil
import re
import signal

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from tests import services
from tests.support import SHORT_WAITS, TOOLS

gc.set_threshold(100_000)  # with so many modules loaded, collecting is a large part of a run

pytest_plugins = [f"tests.services.{m.name}" for m in pkgutil.iter_modules(services.__path__)]

# The folders whose files take minutes each.
LONGEST = ("deploying", "kubernetes", "openstack", "sim")
ALL_SLOW = re.compile(r"^pytestmark = .*pytest\.mark\.slow", re.MULTILINE)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=100,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
# Hypothesis also draws the constants of whichever modules a worker has imported, despite the seed.
providers.is_local_module_file = lambda _: False

os.environ["PATH"] += f"{os.pathsep}{TOOLS / 'bin'}"

# A shell's background job or `nohup` ignores these, and so would every runner that the tests start.
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, signal.SIG_DFL)


@pytest.fixture(scope="session", autouse=True)
def states_of_the_tests_own(tmp_path_factory):
    """The one line and `init` would write in the user's home, and commands find a real hostler."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("states"))
    os.environ.pop("STATE_DIRECTORY", None)
    os.environ.pop("HOSTLER_URL", None)
    os.environ["HOSTLER_CONFIG"] = "hostler.toml"  # never one that is installed on this host


@pytest.fixture
def patient_polls(monkeypatch):
    """What a poll returns, and the requests that it has made, then never depend on timing."""
    for name in SHORT_WAITS:
        monkeypatch.setattr(name, 90)


def pytest_ignore_collect(collection_path, config):
    """Each worker of the fast tests would spend a second on files that have only slow ones."""
    if config.option.markexpr == "not slow" and collection_path.match("test_*.py"):
        return bool(ALL_SLOW.search(collection_path.read_text())) or None
    return None


def pytest_collection_modifyitems(items):
    """Files with slow tests go first, so that the quick ones fill the workers' last minute."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: (item.path.parent.name not in LONGEST, item.path not in slow))


def pytest_collection_finish():
    gc.freeze()
