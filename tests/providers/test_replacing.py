"""What a change to a cloud's keys does to its machines."""

import pytest

from hostler.adapters import Installation
from hostler.config import assemble, parse
from hostler.core.handlers.startup import restore
from hostler.core.model.records import Machine, MachineState
from hostler.errors import ConfigError

HETZNER = {"kind": "hetzner", "token": "a-token", "server_types": "a"}
OPENSTACK = {"kind": "openstack", "flavor": "a"}


def spec_of(directory, box):
    tables = {
        "server": {"url": "https://ci.example.org"},
        "providers": {"box": {"image": "a", **box}},
        "pools": {"small": {}},
    }
    return assemble(parse(tables, directory), Installation("hostler", "abc123", directory)).spec


@pytest.mark.parametrize(
    ("box", "keys"),
    [
        (HETZNER, {"private_address": True}),
        (OPENSTACK, {"concurrency": 4, "timeout": 9, "volume_timeout": 9}),
        ({"kind": "kubernetes"}, {"concurrency": 4}),
    ],
)
def test_only_what_shapes_a_machine_replaces_it(tmp_path, box, keys):
    def shape(**more):
        return spec_of(tmp_path, box | more).pools["small"].sources[0].template

    assert shape(**keys) == shape() != shape(image="b")


@pytest.mark.parametrize(
    ("box", "key"),
    [
        ({"kind": "ec2", "instance_types": "m5.large"}, "region"),
        (OPENSTACK, "region"),
        ({"kind": "kubernetes"}, "namespace"),
    ],
)
def test_a_provider_cannot_be_moved_away_from_its_machines(tmp_path, box, key):
    def spec(site):
        return spec_of(tmp_path, {**box, key: site})

    def stored(**machine):
        state = restore(spec("north-1"), "hostler-abc123", 0, [], None)
        made = Machine("m", "small", "box", MachineState.CREATING, 0, "", 0, **machine)
        return [*state.memos.values(), made]

    with pytest.raises(ConfigError, match=r'providers\.box: its site was "north-1" and is now'):
        restore(spec("south-1"), "hostler-abc123", 0, stored(confirmed_at=0), None)
    for site, records in (("north-1", stored(confirmed_at=0)), ("south-1", stored())):
        assert restore(spec(site), "hostler-abc123", 0, records, None).machines
