"""What gives a secret away is refused, and the line in the error allows it."""

import re

import pytest

from tests.config.support import config, errors

OPEN = f"""server.listen = ":8470"
server.state = "postgresql://localhost/ci"
server.state_key = "{"ab" * 32}"
"""
LOCAL = 'providers.box = {kind = "local", network = "<unset>"}\n'


def with_its_remedy(change, error):
    line, table = re.search(r"add (\w+ = true) to \[(.*)\]$", error).groups()
    return f"{change}\n{table}.{line}"


@pytest.mark.parametrize("key", ["server.url", "server.peer_url", "providers.box.url"])
@pytest.mark.parametrize("host", ["10.0.0.5", "host.docker.internal", "[2001:db8::1]"])
def test_plain_http_to_machines_beyond_loopback_needs_its_key(key, host):
    (error,) = errors(change := f'{OPEN}{key} = "http://{host}:8470"')
    line = f'{key.rpartition(".")[2]} = "https://{host}:8470"'
    assert error.startswith(f"{key}: ") and f"write {line}" in error
    assert config(f"{OPEN}{key.rpartition('.')[0]}.{line}").warnings == ()
    assert config(with_its_remedy(change, error)).server.plain_http


def test_the_line_to_write_keeps_port_80():
    (error,) = errors('server = {listen = ":80", url = "http://10.0.0.5"}')
    assert 'url = "https://10.0.0.5:80"' in error


@pytest.mark.parametrize(
    "change",
    [
        'forges.main.url = "http://git.example.org"',
        'forges.main.url = "HTTP://127.0.0.1.example.org"',
        'forges.main.url = "http://host.docker.internal:3000"',
        'forges.main.runner_url = "http://10.0.0.5:3000"',
    ],
)
def test_plain_http_to_a_forge_beyond_loopback_needs_its_key(change):
    (error,) = errors(f"server.plain_http = true\n{change}")
    assert error.startswith(change.partition(" ")[0])
    assert config(with_its_remedy(change, error)).forges["main"].plain_http


def test_plain_http_that_stays_on_this_host_needs_no_key():
    urls = 'url = "http://localhost:3000", runner_url = "http://host.docker.internal:3000"'
    assert config(f"forges.main = {{{urls}}}").warnings == ()


@pytest.mark.parametrize("scope", ["instance", "Instance", "enterprise:acme"])
def test_local_machines_serve_a_whole_instance_only_with_their_key(scope):
    (error,) = errors(change := f'{LOCAL}forges.main.scope = "{scope}"')
    assert error.endswith("add whole_instance = true to [providers.box]")
    assert config(change.replace('"local"', '"local", whole_instance = true')).warnings == ()


@pytest.mark.parametrize(
    "change", [f'{LOCAL}forges.main.scope = "org:acme"', 'forges.main.scope = "instance"']
)
def test_a_narrower_scope_or_another_provider_needs_no_key(change):
    assert config(change).warnings == ()


def test_a_peer_url_is_refused_where_there_can_be_no_replica():
    (error,) = errors('server.peer_url = "https://10.0.0.5:8470"')
    assert error.startswith("server.peer_url: has no effect")
