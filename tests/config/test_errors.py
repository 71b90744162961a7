import pytest

from hostler.errors import ConfigError
from tests.config.plugin import Barn
from tests.config.support import AGENTLESS, OTHER_FORGE, config, errors

P = "pools.small."
HTTPS = 'server.url = "https://127.0.0.1:8470"\n'
NO_FORGE = "pools.small = {forges = [], labels = []}\n"
LOCAL = 'providers.b = {kind = "local"}\n'
SECOND_BOX = 'providers.b = {kind = "barn", network = "host"}\n'

ERRORS = [
    (P + "max_machine = 3", P + 'max_machine: unknown key; did you mean "max_machines"?'),
    (P + "Max-Machines = 3", 'did you mean "max_machines"?'),
    (P + "min_idle = 3", P + 'min_idle: unknown key; it belongs in the "warm" table'),
    (P + "warm.slots = 3", "it belongs above this table's header"),
    (
        P + "warm.schedule = [{}, {minidle = 1}]",
        'schedule[2].minidle: unknown key; did you mean "m',
    ),
    ('listen = ":1"', 'listen: unknown key; it belongs in the "server" table'),
    ("pool.a = {}", 'pool: unknown key; did you mean "pools"?'),
    ('pools = "<unset>"', "pools: there is none"),
    ('providers = [{kind = "barn"}]', "providers: each needs a table of its own"),
    ('providers = "<unset>"', P + "providers: name at least one; add a [providers.NAME] table"),
    ('pools."a/b" = {}', 'pools."a/b": a name is at most 63'),
    (P + 'forges = "mian"', P + 'forges: no forge "mian"; did you mean "main"?'),
    (P + "providers = []", P + "providers: name at least one"),
    (SECOND_BOX, P + "providers: name at least one; choose from b, box"),
    (P + 'providers = ["box", "box"]', "lists a provider twice"),
    (P + 'providers = [{provider = "box", weight = 0}]', "providers[1].weight: must be at least 1"),
    (P + 'provider.bx.zones = "a"', P + 'provider.bx: the pool uses no provider "bx"; did you'),
    (P + 'forge.main.grop = "a"', P + 'forge.main.grop: unknown key; did you mean "group"?'),
    (P + "forge.main = 3", P + "forge.main: must be a table"),
    ('forges.main.kind = "anvl"', 'no forge of kind "anvl" is installed; did you mean "anvil"?'),
    ('forges.main.kind = "<unset>"', "forges.main.kind: is required; choose from anvil"),
    ('providers.box.kind = "cloud"', 'needs no_such_sdk; run: pip install "farm[cloud]"'),
    ('providers.box.kind = "impostor"', "is not a Provider"),
    ('forges.main = {token = "<unset>", tokn = "x"}', 'tokn: unknown key; did you mean "token"?'),
    ('forges.main.token = "<unset>"', "forges.main.token: is required"),
    ('providers.box.url = "box:80"', "providers.box.url: must be a URL"),
    ("providers.box.url = true", "providers.box.url: must be a URL"),
    (P + 'idle_confirmation = "-1s"', P + "idle_confirmation: must not be negative"),
    (P + "max_machines = true", P + "max_machines: must be a number"),
    (P + "max_machines = 1.5", "must be a whole number"),
    (P + "daily_budget = nan", "must be a number"),
    (P + 'strategy = "sprad"', 'strategy: is not a known choice; did you mean "spread"?'),
    (P + "max_job_time = 360", 'a bare 360 means seconds; write "360s" if you mean that'),
    ("forges.main.poll = 5000", 'as in "5000ms"'),
    (HTTPS + 'server.tls_cert = "a.pem"', "server: tls_cert and tls_key go together"),
    (HTTPS + 'server.tls_cert = "a"\nserver.tls_key = "b"', "server.tls_cert: "),
    ('server.state_key = "short"', "server.state_key: must be 64 hexadecimal digits"),
    ("server.history = 30", 'as in "30d"'),
    ('server.name = "my_ci"', "server.name: must be at most 30"),
    (f'server.name = "{"a" * 31}"', "server.name: must be at most 30"),
    ('server.listen = "host:99999"', "the port must be 0-65535"),
    ('server.listen = "300.1.1.1:80"', "is not an IP address"),
    ('server.token = "two words"', "server.token: must be ASCII with no spaces"),
    ('server.state = "postgresql://u:p@w@db/x"', "server.state: is not of the form postgresql://"),
    ('server.state = "env:NO_SUCH_URL"', "server.state: the environment variable NO_SUCH_URL is"),
    ('server.state_key = "short"', "server.state_key: must be 64 hexadecimal digits"),
    ('server.state = "postgresql://db/h"', 'add state_key = "file:state.key" to [server]'),
    ('server.trusted_proxies = ["proxy"]', "server.trusted_proxies"),
    (
        'server = {url = "http://10.0.0.5:8470", plain_http = true}',
        "which listens only on 127.0.0.1:8470",
    ),
    ('server.listen = "10.0.0.5:8470"', "which listens only on 10.0.0.5:8470"),
    ('providers.box.url = "https://0.0.0.0:8470"', "providers.box.url: machines cannot call"),
    (P + "labels = []", P + 'labels: forge "main": needs a label'),
    ("providers.box.boot_limit = 500", 'pools.small: provider "box": the boot script is too large'),
    (P + "warm.min_idle = 11", "11 is more than the 10 slots that max_machines = 10 allows"),
    (P + "warm.min_idle = 3\nproviders.box.max_machines = 2", "its providers' max_machines = 2"),
    (P + "warm.schedule = {min_idle = 11}", "schedule[1].min_idle: 11 is more"),
    (P + "warm.min_suspended = 1", 'provider "box" cannot suspend machines'),
    (P + "daily_budget = 5", "needs a price; set providers.box.price"),
    (P + "create_burst = 5", "needs a create_rate"),
    (P + 'create_rate = "5/fortnight"', "must be a rate"),
    (P + 'warm.schedule = {periods = "* 25 * * *"}', 'periods: the hour must be 0-23, not "25"'),
    (P + 'warm.schedule = {periods = ["* * * * *", "*"]}', "periods[2]: needs 5 fields"),
    (P + 'warm.schedule = {timezone = "Berlin"}', 'zone "Berlin"; did you mean "Europe/Berlin"?'),
    (P + 'warm.schedule = {timezone = "../../etc/passwd"}', "no time zone"),
    ("pools.api.warm.listening = true", "needs a forge to listen to"),
    (OTHER_FORGE + 'pools.small = {forges = "main, other", slots = 2}', "share_machines = true"),
    (OTHER_FORGE + 'pools.small = {forges = "main, other", max_uses = 0}', "share_machines = true"),
    (
        AGENTLESS + P + "slots = 2",
        "slots: more than 1 needs machines that call home; set providers.b",
    ),
    ('server.url = "<unset>"\n' + P + "max_uses = 0", "call home; set server.url"),
    (P + "forges = []", "no job comes for the pool's labels; list one, or remove `labels`"),
    ('forges.main.scope = "org:FILL-IN"', "forges.main.scope: `hostler import` could not know"),
    ('server.url = "https://fill-in.invalid"', "server.url: `hostler import` could not know"),
    (P + 'tools = ["make", "FILL-IN"]', "tools[2]: `hostler import` could not know"),
    ('providers.box = {kind = "docker"}\n' + P + 'size = "16g"', 'size: has no effect on "box"'),
    (LOCAL + 'pools.small = {providers = "b", image = "a"}', 'image: has no effect on "b"'),
    (AGENTLESS + NO_FORGE, "forges: a pool with none needs machines that call home"),
    (
        AGENTLESS + SECOND_BOX + P + 'providers = "box, b"',
        '"b" call home and those of "box" do not',
    ),
]

WARNINGS = [
    (P + 'env.PW = "file:deploy.password"', "env.PW: jobs get this very text"),
    (AGENTLESS + P + 'idle_confirmation = "1m"', "can end a running job"),
    ('providers.box.network = "bridge"', "their own loopback"),
    ('server.url = "http://127.0.0.1:9000"', "needs a proxy"),
    ("pools.small = {max_machines = 0, warm.min_idle = 2}", "gets no machine"),
    ("pools.small = {slots = 4, max_uses = 2}", "only 2 of 4 slots"),
    (P + 'max_age = "5m"', "max_age: is under twice grace"),
    (P + "warm.schedule = [{min_idle = 1}, {}]", "those before it never apply"),
    (OTHER_FORGE, "forges.other: no pool lists it"),
]

FINE = [
    "",
    P + 'max_age = "10m"',
    LOCAL + 'pools.small = {providers = "box, b", size = "large"}',
    'server.url = "https://hostler.example.org"',
    'server.url = "https://localhost:8470"',
    'server = {listen = ":8470", url = "https://10.0.0.5:8470"}',
    P + 'max_job_time = "5s"',
    "pools.small = {slots = 4, warm.min_idle = 40}",
    'forges.main.scope = "org:acme"\npools.small = {slots = 2, share_machines = true}',
    OTHER_FORGE + P + 'forges = ["main", "other"]',
    OTHER_FORGE + 'pools.small = {forges = "main, other", slots = 2, share_machines = true}',
]


@pytest.mark.parametrize(("change", "expected"), ERRORS)
def test_one_mistake_gives_one_error_that_names_it(change, expected):
    (error,) = errors(change)
    assert expected in error


@pytest.mark.parametrize(("change", "expected"), WARNINGS)
def test_a_doubtful_setting_loads_with_a_warning(change, expected):
    assert expected in "\n".join(config(change).warnings)


@pytest.mark.parametrize("change", FINE)
def test_a_sound_config_has_no_warning(change):
    assert config(change).warnings == ()


def test_an_error_says_where_what_and_how_to_fix_it():
    with pytest.raises(ConfigError) as raised:
        config(P + 'providers = ["bx"]')
    expected = 'hostler.toml: pools.small.providers: no provider "bx"; did you mean "box"?'
    assert str(raised.value) == expected


def test_schema_errors_and_cross_checks_of_one_table_come_together():
    found = errors("""
        server.nme = "x"
        forges.main = {token = "env:HOSTLER_TEST_UNSET", poll = "soon"}
        [pools.small]
        labels = []
        providers = ["box", "bx"]
        grace = -1
        warm = {min_idle = 99, idle_time = "long"}
    """)
    assert sorted(error.split(": ")[0] for error in found) == [
        "forges.main.poll",
        "forges.main.token",
        *(P + key for key in ("grace", "labels", "providers", "warm.idle_time", "warm.min_idle")),
        "server.nme",
    ]


@pytest.mark.parametrize(
    "change",
    [
        'pools.small = {max_machines = "many", warm.min_idle = 20}',
        "pools.small = {max_mashines = 50, warm.min_idle = 20}",
        'server.url = "nonsense"\npools.small.slots = 2',
        'providers.box.price = "low"\npools.small.daily_budget = 5',
    ],
)
def test_a_value_that_cannot_be_read_causes_no_second_error(change):
    assert len(errors(change)) == 1


def test_the_script_of_a_machine_that_boots_with_its_job_is_measured_with_the_runner_in_it():
    limited = AGENTLESS + "providers.box.boot_limit = 60000\n"
    config(limited)
    assert "too large" in errors(limited + f'forges.main.runner = "{"x" * 60000}"')[0]


@pytest.mark.parametrize(
    "change",
    [
        'forges.main.tokn = "hunter2"',
        'forges.main.token = ["hunter2"]',
        'forges.main.token = "env:hunter2"',
        'forges.main.url = "https://me:hunter2@example.org"',
        'server.state = "postgresql://me:hunter2/@db/x"',
        'server.state_key = "hunter2"',
        'server.token = "hunter2 é"',
    ],
)
def test_no_error_repeats_a_secret(change):
    assert "hunter2" not in "".join(errors(change))


def test_a_key_cannot_steer_the_terminal():
    (error,) = errors(P + r'"\u001b[2J\n" = 1')
    assert error.isprintable()


def test_a_flood_of_errors_is_cut_short():
    found = errors("".join(f"{P}key{n} = 1\n" for n in range(300)))
    assert len(found) == 201
    assert found[-1] == "stopped after 200 problems"


def test_githubs_large_credentials_count_towards_the_boot_script(monkeypatch):
    scripts = []
    monkeypatch.setattr(Barn, "validate", lambda _, request: scripts.append(request.boot_script))
    config(AGENTLESS + 'forges.main = {kind = "github", url = "https://github.com"}')
    assert max(map(len, scripts[0].split())) > 4000
