import pytest

from tests.config import plugin


@pytest.fixture(autouse=True)
def installed_plugin(tmp_path_factory, monkeypatch):
    site = tmp_path_factory.getbasetemp() / "site"
    if not (info := site / "farm-1.dist-info").exists():
        info.mkdir(parents=True)
        (info / "METADATA").write_text(plugin.METADATA)
        (info / "entry_points.txt").write_text(plugin.ENTRY_POINTS)
    monkeypatch.syspath_prepend(site)
