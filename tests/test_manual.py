import re
import tomllib

import pytest

from hostler.cli import COMMANDS
from hostler.config import parse
from tests.support import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-").lower() for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_and_command_exists(page):
    text = page.read_text()
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.is_file() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"
    assert set(re.findall(r"`hostler ([a-z]+)", text)) <= set(COMMANDS)


def test_the_readme_lists_every_page_and_its_config_loads(tmp_path, monkeypatch):
    text = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in text] == []
    monkeypatch.setenv("GITEA_TOKEN", "a-token")
    (example,) = re.findall(r"```toml\n(.*?)```", text, re.DOTALL)
    assert parse(tomllib.loads(example), tmp_path).warnings == ()
