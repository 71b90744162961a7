"""Which changes to a cloud's keys replace its idle machines."""

import pytest

from hostler.adapters import Installation
from hostler.config import assemble, parse

HETZNER = {"kind": "hetzner", "token": "a-token", "server_types": "a"}
OPENSTACK = {"kind": "openstack", "flavor": "a"}


@pytest.mark.parametrize(
    ("box", "keys"),
    [
        (HETZNER, {"ssh_user": "admin", "private_address": True}),
        (OPENSTACK, {"ssh_user": "admin", "concurrency": 4, "timeout": 9, "volume_timeout": 9}),
        ({"kind": "kubernetes"}, {"concurrency": 4}),
    ],
)
def test_only_what_shapes_a_machine_replaces_it(tmp_path, box, keys):
    def shape(**more):
        tables = {
            "server": {"url": "https://ci.example.org"},
            "providers": {"box": {**box, "image": "a", **more}},
            "pools": {"small": {}},
        }
        setup = assemble(parse(tables, tmp_path), Installation("hostler", "abc123", tmp_path))
        return setup.spec.pools["small"].sources[0].template

    assert shape(**keys) == shape() != shape(image="b")
