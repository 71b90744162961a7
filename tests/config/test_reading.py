import tomllib
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostler.config import PoolConfig, ServerConfig, load, parse
from hostler.config.models import ScheduleConfig, WarmConfig
from hostler.errors import ConfigError
from tests.config.plugin import AnvilConfig, BarnConfig
from tests.config.support import BASE


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "hostler.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return replace(load(path), warnings=())

    return read


VARIANTS = {
    "bom": BASE.encode("utf-8-sig"),
    "utf-16": BASE.encode("utf-16"),
    "utf-16 with no bom": BASE.encode("utf-16-le"),
    "crlf": BASE.replace("\n", "\r\n"),
    "cr": BASE.replace("\n", "\r"),
    "case of a kind": BASE.replace('"anvil"', '" Anvil"'),
    "case of a choice": BASE + 'strategy = "ORDERED"',
    "a string for a list": BASE.replace('["linux"]', '"linux"').replace('["main"]', '"main"'),
    "a label twice": BASE.replace('["linux"]', '"linux, linux,"'),
    "a quoted number": BASE + 'max_machines = "10"',
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, variant):
    assert repr(read(VARIANTS[variant])) == repr(read(BASE))


BROKEN = {
    "line 2, column 10: .*go in quotes": "[pools.a]\ngrace = 5m\n",
    "line 1, .*straight quotes": "a = \u201cb\u201d",
    "line 1, .*lower case": "a = True",
    "line 1, .*Markdown fence": "```toml\n",
    "line 2: this key is set twice": "a = 1\na = 2\n",
    "line 1: .*at the end of the file": "a = [1,\n",
    "line 2: not UTF-8": b"a = 1\n# caf\xe9\n",
    "larger than the limit": "#" * (2**20 + 1),
    "nested more than 32": "a = " + "[" * 40 + "]" * 40,
    "nested more than": "a = " + "[" * 100_000,
    "nested more": "a." * 400_000 + "a = 1",
    "too many digits": "a = " + "9" * 5000,
    "pools: there is none": "",
}


@pytest.mark.parametrize("expected", BROKEN)
def test_a_broken_file_is_refused_with_the_place_and_the_cause(read, expected):
    with pytest.raises(ConfigError, match=rf"hostler\.toml: .*{expected}"):
        read(BROKEN[expected])


def test_a_syntax_error_does_not_show_its_line(read):
    with pytest.raises(ConfigError) as raised:
        read("token = hunter2")
    assert "hunter2" not in str(raised.value)


def test_a_missing_file_or_a_directory_is_named(tmp_path):
    with pytest.raises(ConfigError, match="absent: no such file"):
        load(tmp_path / "absent")
    with pytest.raises(ConfigError, match="Is a directory"):
        load(tmp_path)


TABLES = {
    (): ["server", "forges", "providers", "pools"],
    ("server",): ServerConfig.model_fields,
    ("forges", "main"): AnvilConfig.model_fields,
    ("providers", "box"): BarnConfig.model_fields,
    ("pools", "small"): PoolConfig.model_fields,
    ("pools", "small", "warm"): WarmConfig.model_fields,
    ("pools", "small", "warm", "schedule"): ScheduleConfig.model_fields,
}
ANY_VALUE = st.recursive(
    st.text(max_size=8) | st.integers() | st.floats() | st.booleans() | st.dates(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
)


@pytest.mark.slow
@given(st.sampled_from([(at, key) for at, keys in TABLES.items() for key in keys]), ANY_VALUE)
def test_any_value_under_any_key_loads_or_is_a_config_error(tmp_path_factory, place, value):
    table = data = tomllib.loads(BASE)
    for part in place[0]:
        table = table.setdefault(part, {})
    table[place[1]] = value
    try:
        assert parse(data, tmp_path_factory.getbasetemp(), "x").pools
    except ConfigError as error:
        assert all(line.startswith("x: ") and line.isprintable() for line in error.problems)
