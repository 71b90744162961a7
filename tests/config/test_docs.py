import re
import tomllib
from importlib.metadata import distribution

import pytest

from hostler.adapters import Installation
from hostler.config import assemble, parse
from scripts import key_tables
from tests.support import ROOT

PAGE = (ROOT / "docs/reference/config.md").read_text()
FIRST, *LATER = map(tomllib.loads, re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL))


def test_the_key_tables_are_what_the_models_say():
    pages = {page.name: page.read_text() for page in key_tables.DOCS.rglob("*.md")}
    stale = [name for name, text in pages.items() if key_tables.refreshed(text) != text]
    assert not stale, "run `make docs`"


def test_every_table_of_keys_is_in_the_manual():
    manual = "".join(page.read_text() for page in key_tables.DOCS.rglob("*.md"))
    names = {"server", "token", "forge", "provider", "pool", "machine"}
    names |= {"cache", "shapes", "warm", "schedule", "team", "notify"}
    for point in distribution("hostler").entry_points:
        if noun := re.fullmatch(r"hostler\.(forge|provider)s", point.group):
            names |= {f"{noun[1]}.{point.name}", f"{noun[1]}.{point.name}.pool"}
    shown = {found[2] for found in key_tables.MARKED.finditer(manual)}
    assert shown == {name for name in names if key_tables.fields(name)}


@pytest.mark.parametrize("example", [{}, *LATER])
def test_every_example_loads_on_top_of_the_first(example, tmp_path, monkeypatch):
    monkeypatch.setenv("GITEA_TOKEN", "a-token")
    monkeypatch.setenv("BUILDS_TOKEN", "a-long-token-for-the-builds")
    data = {name: FIRST[name] | example.get(name, {}) for name in FIRST}
    config = parse(data, tmp_path)
    assert config.warnings == ()
    setup = assemble(config, Installation("hostler", "abc123", tmp_path))
    assert setup.spec.pools.keys() == data["pools"].keys()
