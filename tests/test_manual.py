import hashlib
import re
import shlex
import tomllib

import click
import pytest

from hostler.cli import COMMANDS, main
from hostler.config import parse
from hostler.config.loading import SECTIONS
from hostler.errors import ConfigError
from tests.support import ROOT

DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])
FORGE = {"kind": "gitea", "url": "https://git.example.org", "scope": "org:acme", "token": "any"}


def name_of(page):
    return str(page.relative_to(ROOT)).removeprefix("docs/")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-").lower() for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_and_command_exists(page):
    text = page.read_text()
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.is_file() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"
    assert set(re.findall(r"`hostler ([a-z]+)", text)) <= set(COMMANDS)


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    listed = set(re.findall(r"\]\(([^)#]+)", index.read_text()))
    assert {name_of(page) for page in DOCS.rglob("*.md") if page != index} - listed == set()


def test_every_page_that_the_code_names_exists():
    files = [p for top in ("src", "deploy", "scripts") for p in (ROOT / top).rglob("*")]
    texts = (p.read_text() for p in files if p.suffix in (".py", ".sh", ".yml", ".yaml"))
    named = {page for text in texts for page in re.findall(r"\bdocs/[\w/-]+\.md", text)}
    assert named and [page for page in named if not (ROOT / page).is_file()] == []


def test_the_readmes_config_loads(tmp_path, monkeypatch):
    text = (ROOT / "README.md").read_text()
    monkeypatch.setenv("GITEA_TOKEN", "a-token")
    (example,) = re.findall(r"```toml\n(.*?)```", text, re.DOTALL)
    assert parse(tomllib.loads(example), tmp_path).warnings == ()


def blocks(*languages):
    fenced = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)
    found = ((page, *block) for page in PAGES for block in fenced.findall(page.read_text()))
    return [(name_of(page), text) for page, language, text in found if language in languages]


def assert_usable(words, command=main):
    """Raises if the command or one of its flags does not exist, or cannot have that value."""
    with command.make_context("hostler", list(words)) as context:
        if isinstance(command, click.Group):
            chosen = command.resolve_command(context, list(words))
            assert_usable(chosen[2], chosen[1])


@pytest.mark.parametrize(
    "line",
    [
        line.strip()
        for _, text in blocks("sh", "console")
        for line in re.findall(r"(?:^|[|$] )hostler ([^#|>&\n]*)", text, re.MULTILINE)
    ],
)
def test_every_command_line_is_accepted(line):
    assert_usable(shlex.split(line))


def merged(base, more):
    both = {key for key in base.keys() & more.keys() if isinstance(more[key], dict)}
    return base | more | {key: merged(base[key], more[key]) for key in both}


def examples():
    """Each on top of those before it on its page. Some blocks are other programs' configs."""
    pages = {}
    for name, text in blocks("toml"):
        # config.md's are alternatives, and have a test of their own.
        if name != "reference/config.md" and (tables := tomllib.loads(text)).keys() <= set(
            SECTIONS
        ):
            pages[name] = merged(pages.get(name, {}), tables)
            yield pytest.param(pages[name], id=name)


@pytest.mark.parametrize("example", [*examples()])
def test_every_config_loads_once_what_it_leaves_out_is_filled_in(example, tmp_path, monkeypatch):
    for name in re.findall(r"env:(\w+)", str(example)):
        its_id = "hostler@pve!ci=" if name == "PROXMOX_TOKEN" else ""
        monkeypatch.setenv(name, its_id + hashlib.sha256(name.encode()).hexdigest())
    pools = example.get("pools") or {"small": {}}
    usual = {"server": {}, "forges": {}, "providers": {}, "pools": {}}
    for name, pool in pools.items():
        forges = pool.get("forges") or [*(pool.get("forge") or example.get("forges") or ["main"])]
        sources = pool.get("providers") or [
            *(pool.get("provider") or example.get("providers") or ["box"])
        ]
        usual["pools"][name] = {"labels": ["linux"], "forges": forges, "providers": sources}
        for forge in forges:
            if "kind" not in example.get("forges", {}).get(forge, {}):
                usual["forges"][forge] = FORGE
        for source in sources:
            usual["providers"][source if isinstance(source, str) else source["provider"]] = {
                "kind": "docker"
            }
    if "listen" not in example.get("server", {}):
        usual["server"] = {"listen": "0.0.0.0:8470", "url": "https://10.0.0.5:8470"}
    try:
        parse(merged(usual, example), tmp_path)
    except ConfigError as error:  # the reader's own files are not here
        assert [p for p in error.problems if not re.search("cannot read|No such file", p)] == []


def test_every_security_claim_names_tests_that_exist():
    table = (ROOT / "docs/operating/security.md").read_text().split("## ")[1]
    claims = [row.split("|")[2] for row in table.splitlines() if row.startswith("| ")][1:]
    files = [re.findall(r"`(\S+\.py)`", claim) for claim in claims]
    assert claims and all(files)
    assert all("def test_" in (ROOT / "tests" / f).read_text() for some in files for f in some)
