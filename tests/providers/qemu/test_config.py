import pytest

from hostler.config import assemble, parse
from hostler.config.adapter_checks import trial_installation
from hostler.errors import ConfigError


def config(directory, server=None, provider=None, pool=None, url="http://localhost:3000"):
    forge = {"kind": "gitea", "url": url, "scope": "org:a", "token": "t"}
    tables = {
        "server": server or {},
        "forges": {"main": forge},
        "providers": {"vm": {"kind": "qemu", **(provider or {})}},
        "pools": {"small": {"labels": ["linux"], "forges": ["main"], **(pool or {})}},
    }
    return parse(tables, directory)


@pytest.mark.parametrize(
    ("server", "url"),
    [
        ({}, "https://10.0.2.2:8470"),
        ({"listen": ":9000"}, "https://10.0.2.2:9000"),
        ({"guest_listen": "192.0.2.7:9000"}, "https://192.0.2.7:9000"),
        ({"url": "http://127.0.0.1:8470"}, "http://10.0.2.2:8470"),
        ({"url": "http://10.0.2.2:8470"}, "http://10.0.2.2:8470"),
        ({"url": "https://ci.example.org"}, "https://ci.example.org"),
    ],
)
def test_machines_find_hostler_and_a_forge_on_the_hosts_loopback(tmp_path, server, url):
    loaded = config(tmp_path, server)
    assert (loaded.callback_url("vm"), loaded.warnings) == (url, ())
    assert loaded.forges["main"].runner_url == "http://10.0.2.2:3000"
    assert loaded.forges["main"].url == "http://localhost:3000"


def test_url_false_still_makes_machines_agentless(tmp_path):
    assert config(tmp_path, provider={"url": False}).callback_url("vm") is None


def test_a_forge_elsewhere_keeps_its_address(tmp_path):
    assert config(tmp_path, url="https://git.example.org").forges["main"].runner_url is None


def test_a_provider_is_told_what_its_machines_must_reach_but_no_password(tmp_path):
    loaded = config(tmp_path, pool={"proxy": "http://ci:hush@10.0.2.2:3128"})
    pool = assemble(loaded, trial_installation(loaded)).providers["vm"].pools["small"]
    wanted = {"https://10.0.2.2:8470", "http://10.0.2.2:3128", "http://10.0.2.2:3000"}
    assert wanted <= set(pool.must_reach) and "hush" not in repr(pool.must_reach)


@pytest.mark.parametrize(
    ("provider", "pool", "said"),
    [
        ({"memory": 4096}, {}, "providers.vm.memory: must be at least 128MiB; write a unit"),
        ({"initrd": "initrd"}, {}, "`initrd` needs `kernel`"),
        ({"image": "http://example.org/a.img"}, {}, "could be changed on its way"),
        ({}, {"image": "https://example.org/a.img#md5=00"}, 'what follows "#" is no digest'),
        ({}, {"size": "large"}, "on Docker and QEMU set `memory` and `cpus`"),
    ],
)
def test_a_bad_key_is_named(tmp_path, provider, pool, said):
    with pytest.raises(ConfigError) as refused:
        config(tmp_path, provider=provider, pool=pool)
    assert said in str(refused.value)
