import re
import tomllib

import pytest

from hostler.adapters import Installation
from hostler.config import assemble, models, parse
from hostler.forges.port import ForgeConfig
from hostler.providers.port import ProviderConfig
from tests.support import ROOT

PAGE = (ROOT / "docs/config.md").read_text()
SECTIONS = {
    "Server": models.ServerConfig,
    "Forges": ForgeConfig,
    "Providers": ProviderConfig,
    "Pools": models.PoolConfig,
    "Warm capacity": models.WarmConfig,
    "Schedules": models.ScheduleConfig,
}
FIRST, *LATER = map(tomllib.loads, re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL))


@pytest.mark.parametrize("heading", SECTIONS)
def test_the_reference_lists_every_key_and_no_other(heading):
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n#")[0]
    cells = " ".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", cells)) == set(SECTIONS[heading].model_fields)


@pytest.mark.parametrize("example", [{}, *LATER])
def test_every_example_loads_on_top_of_the_first(example, tmp_path, monkeypatch):
    monkeypatch.setenv("GITEA_TOKEN", "a-token")
    data = {name: FIRST[name] | example.get(name, {}) for name in FIRST}
    config = parse(data, tmp_path)
    assert config.warnings == ()
    setup = assemble(config, Installation("hostler", "abc123", tmp_path))
    assert setup.spec.pools.keys() == data["pools"].keys()
