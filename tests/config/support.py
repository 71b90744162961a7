import tomllib
from pathlib import Path

import pytest

from hostler.adapters import Installation
from hostler.config import assemble, parse
from hostler.errors import ConfigError

BASE = """\
[server]
url = "http://127.0.0.1:8470"

[forges.main]
kind = "anvil"
url = "https://git.example.org"
scope = "repo:acme/app"
token = "forge-secret"

[providers.box]
kind = "barn"
network = "host"

[pools.small]
labels = ["linux"]
forges = ["main"]
"""
OTHER_FORGE = """
forges.other = {kind = "anvil", url = "https://b.example.org", scope = "repo:a/b", token = "other"}
"""
AGENTLESS = "providers.box.url = false\n"


def _merge(base, change):
    for key, value in change.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            _merge(base[key], value)
        elif value == "<unset>":
            del base[key]
        else:
            base[key] = value
    return base


def config(change=""):
    """The base config, with some dotted keys changed."""
    data = _merge(tomllib.loads(BASE), tomllib.loads(change))
    return parse(data, Path("/etc/hostler"), "hostler.toml")


def setup(change=""):
    return assemble(config(change), Installation("hostler", "abc123", Path("/nowhere")))


def pool(change=""):
    return setup(change).spec.pools["small"]


def errors(change):
    with pytest.raises(ConfigError) as raised:
        config(change)
    return [problem.removeprefix("hostler.toml: ") for problem in raised.value.problems]
