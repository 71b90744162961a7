"""What `hostler check` says without AWS, and the limits that we keep to."""

import hashlib
import re
import tomllib

import pytest

from hostler.adapters import Installation
from hostler.config import assemble, parse
from hostler.errors import ConfigError, Throttled
from hostler.guest import scripts
from hostler.providers import cloud_init
from hostler.providers.ec2.rate_limits import RateLimiter
from tests.providers.keyed import check_without
from tests.providers.support import from_docs

USUAL = {"kind": "ec2", "image": "ami-1", "instance_types": "m5.large", "url": False}
FORGE = {"kind": "github", "scope": "org:acme", "token": "a-token"}


def assembled(directory, keys=(), **pool):
    box = {key: value for key, value in (USUAL | dict(keys)).items() if value is not None}
    tables = {
        "forges": {"main": FORGE},
        "providers": {"box": box},
        "pools": {"small": {"labels": ["linux"], "forges": ["main"], **pool}},
    }
    return assemble(parse(tables, directory), Installation("hostler", "abc123", directory))


def test_the_manuals_examples_load(tmp_path):
    config = parse(tomllib.loads("".join(from_docs("providers/ec2.md", "toml"))), tmp_path)
    assert config.warnings == ()


@pytest.mark.slow
def test_a_missing_extra_is_named(tmp_path):
    assert 'pip install "hostler[ec2]"' in check_without("boto3", "ec2", tmp_path)


def test_the_longest_usual_boot_data_fits_with_the_recipe_and_a_private_engine(tmp_path):
    box = assembled(tmp_path, docker="private").providers["box"]
    assert box.traits.stock_images and box.pools["small"].docker == "private"


def test_the_guests_meter_is_left_out_only_where_it_would_not_fit(tmp_path, monkeypatch):
    fitted, within = [], cloud_init.within

    def watched(limit, data, **how):
        packed = within(limit, data, **how)
        fitted.append(scripts.part("meter").encode() in data)
        return packed

    monkeypatch.setattr(cloud_init, "within", watched)
    assembled(tmp_path, docker="private")
    assembled(tmp_path, docker="private", setup=f"echo {hashlib.shake_128().hexdigest(200)}")
    assert fitted == [True, False]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"user_data": f"#!/bin/sh\n# {hashlib.shake_128().hexdigest(16384)}"}, "16384 fit"),
        ({"image": None}, "set `image`"),
        ({"instance_types": None}, "set `instance_types`"),
        ({"region": "eu-west-1a"}, "not a zone"),
        ({"subnets": ["private"]}, "must be ids"),
        ({"disk_size": 50}, "write a unit"),
        ({"access_key_id": "a"}, "set both"),
        ({"tags": {"hostler:machine": "a"}}, "cannot begin with"),
        ({"tags": {str(n): "" for n in range(46)}}, "allows 50 tags"),
        ({"template_options": {"EbsOptimised": True}}, 'did you mean "EbsOptimized"'),
        ({"template_options": {"MetadataOptions": "a"}}, "MetadataOptions: Invalid type"),
        ({"template_options": {"MetadataOptions": {"HttpTokens": "optional"}}}, "IMDSv2"),
        ({"template_options": {"MetadataOptions": {"HttpEndpoint": "disabled"}}}, "IMDSv2"),
        ({"template_options": {"DisableApiTermination": True}}, "must be able to delete"),
        ({"template_options": {"DisableApiStop": True}}, "must be able to delete"),
        ({"instance_profile": "ci"}, "add to [pools.small.provider.box] metadata_for_jobs = true"),
        ({"template_options": {"IamInstanceProfile": {"Name": "ci"}}}, "metadata_for_jobs = true"),
        ({"template_options": {"MetadataOptions": {"HttpPutResponseHopLimit": 2}}}, "no effect"),
        ({"ssh_from": "10.0.0.1/8"}, "no host bits"),
        ({"ssh_user": "admin"}, "remove it, and let callers in with ssh_from = "),
        ({"ssh_from": "office"}, "must be addresses or ranges"),
        ({"ssh_from": "10.0.0.0/8", "security_groups": "sg-1"}, "no effect beside"),
        ({"fleet_options": {"Type": "maintain"}}, "cannot set Type"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_key_is_refused(tmp_path, keys, words):
    with pytest.raises(ConfigError, match=re.escape(words)):
        assembled(tmp_path, keys)


@pytest.mark.parametrize(
    ("pool", "words"),
    [({"docker": "host"}, "pools.small.docker"), ({"warm": {"min_suspended": 1}}, "suspend")],
)
def test_a_pool_is_refused_what_spot_instances_cannot_give(tmp_path, pool, words):
    with pytest.raises(ConfigError, match=words):
        assembled(tmp_path, {"market": "spot-first"}, **pool)


def test_only_what_shapes_an_instance_replaces_idle_ones(tmp_path):
    def shape(**keys):
        return assembled(tmp_path, keys).spec.pools["small"].sources[0].template

    assert shape() == shape(request_share=2, private_address=True)
    assert shape() != shape(image="ami-2")


async def test_launches_are_held_back_once_the_bucket_of_instances_is_empty():
    limits = RateLimiter(share=1)
    for _ in range(6):
        await limits.take_turn("create_fleet", 150)
    with pytest.raises(Throttled) as raised:
        await limits.take_turn("create_fleet", 150)
    assert 15 < raised.value.retry_after <= 75


def test_an_agentless_machines_boot_data_is_measured_with_its_cache(tmp_path, monkeypatch):
    measured, within = [], cloud_init.within
    monkeypatch.setattr(
        cloud_init,
        "within",
        lambda *given, **how: measured.append(given[1]) or within(*given, **how),
    )
    tables = {
        "forges": {"main": FORGE},
        "providers": {"box": USUAL},
        "caches": {"far": {"url": "https://cache.example.org"}},
        "pools": {
            "small": {"labels": ["linux"], "forges": ["main"], "cache": "far", "docker": "none"}
        },
    }
    parse(tables, tmp_path)
    assert b"cache_url=https://cache.example.org" in measured[0]
