"""[caches.NAME]: its defaults, and how machines come to reach its service."""

import tomllib
from pathlib import Path

import pytest

from hostler.config import parse
from hostler.errors import ConfigError
from tests.config.support import _merge

BASE = """
server = { listen = "172.17.0.1:8470", url = "https://host.docker.internal:8470" }
forges.main = { kind = "gitea", url = "https://git.example.org", scope = "org:a", token = "t0ken" }
providers.box.kind = "docker"
caches.near = {}
pools.small = { labels = ["linux"], forges = ["main"], cache = "near" }
"""
FAR = 'server.url = "https://hostler.example.org:8470"\n'
AGENTLESS = 'server = "<unset>"\n'
SHORT = 'caches = "<unset>"\npools.small.cache = "<unset>"\nproviders.box.cache_size = "5g"\n'
ALIAS = "http://host.docker.internal"


def config(change=""):
    return parse(_merge(tomllib.loads(BASE), tomllib.loads(change)), Path("/etc/hostler"), "c")


def test_an_empty_table_is_a_directory_beside_the_state_on_the_next_port():
    settings = config().caches["near"].settings()
    assert settings.path == "/etc/hostler/hostler.db-data/caches/near"
    assert (settings.size, settings.max_entry) == (20 * 2**30, 10 * 2**30)


@pytest.mark.parametrize(
    ("change", "listen", "url"),
    [
        ("", "172.17.0.1:8471", f"{ALIAS}:8471"),
        ('server.api_listen = "8471"', "172.17.0.1:8472", f"{ALIAS}:8472"),
        (AGENTLESS, "0.0.0.0:8471", f"{ALIAS}:8471"),
        (AGENTLESS + 'providers.box.network = "host"', "127.0.0.1:8471", "http://127.0.0.1:8471"),
        (AGENTLESS + 'providers.box.kind = "qemu"', "127.0.0.1:8471", "http://10.0.2.2:8471"),
        (
            'server.url = "https://hostler:8470"\nproviders.box.attach = ["hostler"]',
            "172.17.0.1:8471",
            "http://hostler:8471",
        ),
        (
            FAR + "caches.near.plain_http = true",
            "172.17.0.1:8471",
            "http://hostler.example.org:8471",
        ),
        (
            FAR + 'caches.near = { tls_cert = "c", tls_key = "k" }',
            "172.17.0.1:8471",
            "https://hostler.example.org:8471",
        ),
        ('caches.near = { external = true, url = "https://c:99" }', "0.0.0.0:99", "https://c:99"),
    ],
)
def test_machines_reach_it_as_they_reach_hostler(change, listen, url):
    loaded = config(change)
    assert (loaded.caches["near"].listen, loaded.cache_urls) == (listen, {("small", "box"): url})


def test_machines_reach_it_past_their_proxy():
    loaded = config('caches.near.url = "https://c.lan"\npools.small.proxy = "proxy.lan:3128"')
    assert loaded.pools["small"].no_proxy == ("c.lan",)


def test_cache_size_is_short_for_a_cache_of_the_providers_name():
    loaded = config(SHORT + "providers.box.cache_port = 9000")
    assert (loaded.pools["small"].cache, loaded.caches["box"].size) == ("box", 5 * 2**30)
    assert loaded.cache_urls == {("small", "box"): f"{ALIAS}:9000"}
    assert loaded.cache_users == {("small", "main")}


def test_cache_size_serves_a_local_engine_whatever_hostlers_own_url():
    server = 'server = { listen = "0.0.0.0:8700", url = "https://ci.example.invalid" }'
    assert config(SHORT + server).cache_urls == {("small", "box"): f"{ALIAS}:8701"}


def test_cache_size_keeps_to_the_host_when_hostlers_own_url_is_a_proxys():
    loaded = config(SHORT + FAR + 'server.listen = "127.0.0.1:8470"')
    assert loaded.cache_urls == {("small", "box"): f"{ALIAS}:8471"}
    assert loaded.caches["box"].listen == "0.0.0.0:8471"


def test_cache_size_leaves_github_its_own_cache_and_never_stops_a_start():
    assert config(SHORT + 'forges.main.kind = "github"').cache_users == set()
    unreachable = config(SHORT + AGENTLESS + 'providers.box.host = "ssh://far"')
    assert unreachable.cache_urls == {} and "gives no cache here" in unreachable.warnings[0]


@pytest.mark.parametrize(
    ("written", "name", "prefix"),
    [("s3://ci", "ci", ""), (" S3://ci/ ", "ci", ""), ("s3://ci/a/b/", "ci", "a/b/")],
)
def test_a_bucket_is_read_as_people_write_it_and_its_keys_are_secrets(written, name, prefix):
    keys = 'access_key = "the-id", secret_key = "the-secret"'
    loaded = config(f'caches.near = {{ bucket = "{written}", {keys} }}')
    bucket = loaded.caches["near"].settings().bucket
    assert (bucket.name, bucket.prefix, bucket.secret_key) == (name, prefix, "the-secret")
    assert "the-secret" in loaded.secrets()


@pytest.mark.parametrize(
    ("change", "error"),
    [
        (FAR, "caches.near: entries and credentials would cross the network in clear"),
        ('providers.box.host = "ssh://far"', "caches.near: entries and credentials would cross"),
        (AGENTLESS + 'providers.box.host = "ssh://far"', "caches.near: the machines of pool"),
        ('pools.small.cache = "nera"', 'pools.small.cache: no cache "nera"; did you mean "near"'),
        ("caches.near.size = 50", "caches.near.size: must be at least 1MiB; write a unit"),
        ("caches.near.max_age = 7", "caches.near.max_age: a bare 7 means seconds"),
        ('caches.near.max_entry = "21g"', "caches.near: has a `max_entry` above its `size`"),
        ('caches.near.bucket = "ci"', 'caches.near.bucket: must be like "s3://NAME"'),
        ('caches.near.region = "eu"', "caches.near: has the keys of a bucket, but no `bucket`"),
        ('caches.near = { bucket = "s3://ci", endpoint = "http://s3" }', "caches.near.endpoint: "),
        ('caches.near.url = "https://c/cache"', "caches.near.url: can have no path"),
        ("caches.near.external = true", "caches.near: is `external`, and so needs the `url`"),
        ('caches.near.path = "c"\ncaches.b.path = "c"', 'caches.b.path: cache "near" has the same'),
    ],
)
def test_a_mistake_is_named_with_its_place(change, error):
    with pytest.raises(ConfigError) as raised:
        config(change)
    (problem,) = raised.value.problems
    assert problem.startswith(f"c: {error}"), problem
