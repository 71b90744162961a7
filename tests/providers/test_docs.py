"""The manual's pages about clouds."""

import re
import tomllib

import pytest

from hostler.config import parse
from hostler.providers.port import ProviderTraits
from tests.providers.support import from_docs
from tests.support import ROOT


def in_first_columns(page):
    cells = re.findall(r"^\| (`.*?) \|", (ROOT / "docs" / page).read_text(), re.MULTILINE)
    return set(re.findall(r"`(\w+)`", " ".join(cells)))


def test_every_trait_is_explained():
    assert set(ProviderTraits.__slots__) <= in_first_columns("internals/writing-a-provider.md")


@pytest.mark.parametrize(
    "page",
    [
        "providers/garm.md",
        "providers/hetzner.md",
        "providers/openstack.md",
        "providers/overview.md",
        "providers/proxmox.md",
    ],
)
def test_the_example_loads_without_a_warning(page, tmp_path, monkeypatch):
    monkeypatch.setenv("HCLOUD_TOKEN", "a-token")
    monkeypatch.setenv("PROXMOX_TOKEN", "hostler@pve!ci=a-secret")
    forge = {"kind": "gitea", "url": "https://git.example.org", "scope": "org:a", "token": "t"}
    tables = {"server": {"url": "https://ci.example.org"}, "forges": {"main": forge}}
    assert parse(tables | tomllib.loads(from_docs(page, "toml")[0]), tmp_path).warnings == ()
