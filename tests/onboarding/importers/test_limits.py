"""Files that are small, and huge once they are parsed or translated."""

import json
import tomllib

import pytest
import yaml

from tests.onboarding.importers.test_import import run

NESTED = "".join(f"- k{n}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(11))
MANY = "more than 200,000 values"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        pytest.param(lambda: f"a: &a0 x\nb: !!pairs\n{NESTED}", MANY, id="anchors in pairs"),
        pytest.param(lambda: f"a: &a0 x\nb: !!omap\n{NESTED}", MANY, id="anchors in a map"),
        pytest.param(
            lambda: f"a: &a {'x' * 100_000}\nb: [{'*a,' * 20_000}]",
            "line 2: with any aliases spelled out, it is larger than the limit of 4 MiB",
            id="a long text aliased",
        ),
        pytest.param(lambda: f"a: [{'1,' * 2_000_000}]", MANY, id="YAML"),
        pytest.param(lambda: "a: " + "[" * 500 + "]" * 500, "nested more than", id="deep YAML"),
        pytest.param(lambda: f"a = [{'1,' * 2_000_000}]", MANY, id="TOML"),
        pytest.param(lambda: f'{{"a": [{"null," * 800_000}1]}}', MANY, id="nulls in JSON"),
        pytest.param(lambda: "{}" * 2_000_000, MANY, id="documents of JSON"),
    ],
)
def test_too_much_is_refused_before_any_value_is_built(make, message, monkeypatch):
    def builds(*_):
        pytest.fail("it was parsed")

    monkeypatch.setattr(yaml.constructor.BaseConstructor, "construct_document", builds)
    monkeypatch.setattr(tomllib, "loads", builds)
    monkeypatch.setattr(json.JSONDecoder, "raw_decode", builds)
    result = run("-", text=make())
    assert result.exit_code == 2 and message in result.stderr


@pytest.mark.parametrize("value", ["!!bool x", "!!timestamp x", '!!int ""'])
def test_a_value_that_its_tag_does_not_fit_is_bad_yaml(value):
    result = run("-", text=f"a: {value}")
    assert result.exit_code == 2 and "not valid YAML" in result.stderr


def test_a_long_number_in_base_60_is_left_as_text():
    result = run("-", text=f"aws_region: x\nrunners_maximum_count: 1{':1' * 3000}")
    assert result.exit_code == 2 and "count: must be a number" in result.stderr


def test_each_secret_is_looked_for_in_each_value_so_their_number_is_limited():
    old = {"aws_region": "x", "others": [{"token": f"SECRET-{n}"} for n in range(2001)]}
    result = run("-", text=json.dumps(old))
    assert result.exit_code == 2 and "more than 2,000 secrets" in result.stderr


def test_a_setting_that_is_copied_to_every_pool_counts_each_time():
    pools = {f"p{n}": {"runner_config": {"runner_os": "linux"}} for n in range(900)}
    old = {"aws_region": "x", "tags": {"a": "s" * 100_000}, "multi_runner_config": pools}
    result = run("-", "--scope=org:a", text=json.dumps(old))
    assert result.exit_code == 2 and "the config would be larger than" in result.stderr
