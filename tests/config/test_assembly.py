import subprocess
import sys
from dataclasses import fields, replace
from pathlib import Path

import pytest

from hostler.config import PoolConfig
from hostler.core.spec import AGENTLESS_CONFIRMATION, PoolSpec, Rate, WarmRule
from tests.config.support import AGENTLESS, config, pool, setup


def test_a_dozen_lines_give_a_pool_with_the_cores_defaults():
    small = pool()
    assert replace(small, sources=(), digest="", labels=()) == PoolSpec(
        "small", offers={"main": {"linux"}}, max_age=86400, own_timeouts=True
    )
    assert [source.provider for source in small.sources] == ["box"]


def test_the_state_lies_beside_the_config_by_default():
    server = config().server
    assert (server.host, server.port, server.name) == ("127.0.0.1", 8470, "hostler")
    assert server.state == "/etc/hostler/hostler.db"
    assert server.data_dir == Path("/etc/hostler/hostler.db-data").resolve()


@pytest.mark.parametrize(
    ("listen", "expected"),
    [
        ('":80"', ("0.0.0.0", 80)),
        ("9000", ("127.0.0.1", 9000)),
        ('"[::1]:0"', ("::1", 0)),
        ('"LocalHost"', ("localhost", 8470)),
    ],
)
def test_listen_is_read_as_people_write_it(listen, expected):
    server = config(f'server = {{listen = {listen}, url = "<unset>"}}').server
    assert (server.host, server.port) == expected


def test_every_pool_key_reaches_the_spec():
    same = {
        "strategy": "spread", "max_machines": 7, "slots": 3, "max_uses": 9, "grace": 11,
        "idle_confirmation": 12, "max_job_time": 1300, "boot_timeout": 140, "max_age": 1500,
        "daily_budget": 16, "acquire_timeout": 17, "failure_threshold": 18, "heartbeat": True,
        "reservation_throttling": True, "delete_on_shutdown": True,
    }  # fmt: skip
    lines = "\n".join(f"{key} = {str(value)!r}" for key, value in same.items())
    small = pool(f"""
        providers.box = {{price = 0.5, suspends = true}}
        [pools.small]
        {lines}
        providers = [{{provider = "box", weight = 4}}]
        create_rate = "30/min"
        create_burst = 2
        [pools.small.warm]
        min_idle = 2
        idle_time = "1m"
        scale_factor = 0.5
        scale_factor_limit = 6
        remove_first = "Newest"
        listening = true
        min_suspended = 1
    """)
    assert {key: getattr(small, key) for key in same} == same
    assert small.create_rate == Rate(0.5, 2)
    assert (small.sources[0].weight, small.sources[0].price) == (4, 0.5)
    assert small.warm.rule == WarmRule(2, 60, 0.5, 6, "newest")
    assert (small.warm.listening, small.warm.min_suspended) == (True, 1)


def test_every_field_of_the_spec_has_a_key_or_is_derived():
    derived = {
        "menu_offers",
        "digest",
        "name",
        "sources",
        "offers",
        "calls_home",
        "agentless_confirmation",
    }
    derived |= {"own_timeouts", "fenced", "dedicates", "shares_engine"}
    assert {field.name for field in fields(PoolSpec)} - derived <= set(PoolConfig.model_fields)


def test_max_uses_defaults_to_slots():
    assert pool("pools.small.slots = 4").max_uses == 4
    assert pool("pools.small = {slots = 4, max_uses = 0}").max_uses == 0


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("", (True, 30, AGENTLESS_CONFIRMATION)),
        ('pools.small.idle_confirmation = "1h"', (True, 3600, 3600)),
        (AGENTLESS, (False, AGENTLESS_CONFIRMATION, AGENTLESS_CONFIRMATION)),
        ('server.url = "<unset>"', (False, AGENTLESS_CONFIRMATION, AGENTLESS_CONFIRMATION)),
        (AGENTLESS + "pools.small.idle_confirmation = 0", (False, 0, 0)),
    ],
)
def test_the_idle_window_follows_whether_machines_call_home(change, expected):
    small = pool(change)
    assert (small.calls_home, small.idle_confirmation, small.agentless_confirmation) == expected


def test_a_providers_url_replaces_the_servers():
    assert setup().callback_urls == {"box": "http://127.0.0.1:8470"}
    assert setup('providers.box.url = "https://h.test/"').callback_urls == {"box": "https://h.test"}
    assert setup(AGENTLESS).callback_urls == {"box": None}


def test_the_config_overrides_an_adapters_traits():
    spec = setup().spec
    assert (spec.forges["main"].settle, spec.providers["box"].list_interval) == (7, 11)
    spec = setup("forges.main.settle = 0\nproviders.box.poll = 2").spec
    assert (spec.forges["main"].settle, spec.providers["box"].list_interval) == (0, 2)


def test_an_adapter_sees_its_own_pools_with_their_options():
    made = setup("""
        pools.api = {}
        pools.small = {slots = 2, image = "big", forge.main.group = "gpu"}
    """)
    (view,) = made.forges["main"].pools.values()
    assert (view.name, view.image, view.max_runners) == ("small", "big", 20)
    assert view.options.group == "gpu"
    assert set(made.providers["box"].pools) == {"small", "api"}


def template(change=""):
    return pool(change).sources[0].template


@pytest.mark.parametrize(
    "change",
    [
        'pools.small.image = "b"',
        'pools.small.size = "b"',
        'providers.box.memory = "1g"',
        'pools.small.provider.box.zones = "a"',
    ],
)
def test_what_shapes_a_machine_changes_its_template(change):
    assert template(change) != template()


def test_secrets_caps_prices_and_defaults_leave_the_template_alone():
    change = """
        providers.box = {key = "k", price = 2, max_machines = 3, poll = 9, mood = "fine"}
        pools.small = {max_machines = 2, provider.box.password = "p"}
    """
    assert template(change) == template()


def test_a_template_is_the_same_in_every_process_and_release():
    assert template('pools.small.provider.box.zones = ["c", "a", "b", "d"]') == "584437b41416dadd"


def test_every_secret_is_listed_and_none_is_shown():
    made = config("""
        server.token = "server-secret"
        forges.main.webhook_secret = "hook-secret"
        pools.small.provider.box.password = "pool-secret"
    """)
    assert set(made.secrets()) == {"server-secret", "forge-secret", "hook-secret", "pool-secret"}
    assert "-secret" not in repr(made)


@pytest.mark.slow
def test_loading_imports_no_unused_adapter_and_no_database():
    program = (
        "import sys, pathlib, hostler.config as c\n"
        "c.parse({'server': {'url': 'http://localhost:8470'}, 'pools': {'p': {}},"
        " 'providers': {'box': {'kind': 'local'}}}, pathlib.Path())\n"
        "print(*sys.modules)"
    )
    modules = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "hostler.providers.local" in modules
    assert not modules & {"sqlalchemy", "hostler.providers.docker", "hostler.forges.gitea"}


def test_a_pools_price_replaces_its_providers_and_is_enough_for_a_budget():
    (source,) = pool("providers.box.price = 2\npools.small.price = 0.5").sources
    assert (source.price, source.free) == (0.5, False)
    assert pool("providers.box.price = 2\npools.small.price = 0").sources[0].free
    assert pool("pools.small.price = 1\npools.small.daily_budget = 9").daily_budget == 9
