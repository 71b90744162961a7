import json
import re
import tomllib

import pytest
from click.testing import CliRunner
from jsonschema import Draft7Validator

from hostler.cli import main
from hostler.config.schema import config_schema
from hostler.settings import Settings
from tests.config.support import BASE
from tests.support import ROOT

GITEA = BASE.replace("anvil", "gitea").replace("barn", "docker")


@pytest.fixture
def complaints():
    schema = json.loads(CliRunner().invoke(main, ["schema"], catch_exceptions=False).stdout)
    Draft7Validator.check_schema(schema)
    return lambda text: list(Draft7Validator(schema).iter_errors(tomllib.loads(text)))


def test_every_example_in_the_manual_fits(complaints):
    """Most are parts of a config, so a key may be missing."""
    pages = "\n".join(page.read_text() for page in ROOT.glob("docs/**/*.md"))
    examples = re.findall(r"```toml\n(.*?)```", pages, re.DOTALL)
    ours = [text for text in examples if re.match(r"\[+(server|forges|providers|pools)", text)]
    assert len(ours) > 10
    wrong = [e for text in ours for e in complaints(text) if e.validator != "required"]
    assert [(error.json_path, error.message) for error in wrong] == []


def test_short_forms_and_a_plugins_keys_fit(complaints):
    assert complaints(BASE.replace('network = "host"', 'mood = "down"')) == []
    assert complaints(GITEA.replace('["linux"]', '"a, b"') + 'providers = "box"\ngrace = 30') == []


def test_each_way_to_write_a_shapes_table_fits(complaints):
    table = GITEA + "[pools.small.shapes]\n"
    forms = 'cpu = [1, 2]\nram = { max = 8 }\ngpu = 1\nspot = true\narch = "x64"\nimage = ["a"]'
    assert complaints(table + forms) == []
    assert complaints(table + "cpu = [true]") and complaints(table + "cpu = { most = 8 }")


def test_mistakes_in_our_keys_and_in_an_adapters_are_caught(complaints):
    for mistake in [
        GITEA + "max_machine = 1",
        GITEA + 'grace = "soon"',
        GITEA + "max_job_time = 0",
        GITEA + 'provider.box.memry = "1g"',
        GITEA.replace("network", "netwrk"),
        GITEA.replace('token = "forge-secret"', ""),
        GITEA.replace('"docker"', '"dockr"'),
        BASE.replace('network = "host"', 'pull = "never"'),
    ]:
        assert complaints(mistake), mistake


def test_every_key_of_ours_has_a_description():
    def models(base):
        for model in base.__subclasses__():
            yield model
            yield from models(model)

    tables = config_schema()["definitions"]
    titles = {table.get("title", name) for name, table in tables.items()}
    ours = [m for m in models(Settings) if m.__module__.startswith("hostler.")]
    keys = [(m.__name__, *key) for m in ours for key in m.model_fields.items()]
    assert {"PoolConfig", "TokenConfig", "GitHubPool", "Ec2Config"} <= titles
    assert [key[:2] for key in keys if key[0] in titles and not key[2].description] == []


def test_a_description_says_what_a_key_means_and_how_it_is_written():
    tables = config_schema()["definitions"]
    grace = tables["PoolConfig"]["properties"]["grace"]["description"]
    assert grace.startswith("How long") and grace.endswith("a bare number is seconds.")
    assert tables["AnvilOptions"]["properties"]["group"]["description"] == "A plugin's own words."
    assert "description" not in tables["BarnConfig"]["properties"]["mood"]
