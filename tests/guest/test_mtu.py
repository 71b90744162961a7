"""The engine's settings on a network with a small MTU, in a namespace of the test's own."""

import json
import subprocess

import pytest

from hostler.guest import scripts
from tests import own_host

pytestmark = pytest.mark.slow

NETWORK = """set -e
mount -t sysfs sysfs /sys; mount --bind "$PWD/etc" /etc/docker
busybox ip link add v type veth; busybox ip link set v mtu "$1" up; busybox ip link set veth0 up
busybox ip address add 192.0.2.2/24 dev v; busybox ip route add default via 192.0.2.1
set +e
"""
FOR_LATER_NETWORKS = {"bridge": {"com.docker.network.driver.mtu": "1400"}}
RULES = 'iptables() { echo "$*" >>calls; [ "$2" = -I ] || grep -q -e -I calls; }\n'


@pytest.mark.parametrize(
    ("mtu", "flags", "before", "after"),
    [
        (1500, "--mtu", {}, {}),
        (1400, "--mtu", {"debug": True}, {"debug": True, "mtu": 1400}),
        (1400, "--mtu", {"mtu": 1300}, {"mtu": 1300}),
        (
            1400,
            "--default-network-opt",
            {"mtu": 1450},
            {"mtu": 1400, "default-network-opts": FOR_LATER_NETWORKS},
        ),
    ],
)
def test_the_engine_gets_the_mtu_in_the_keys_that_it_knows_and_tcp_is_clamped_once(
    tmp_path, mtu, flags, before, after
):
    own_host.check_kernel()
    (tmp_path / "etc").mkdir()
    (file := tmp_path / "etc/daemon.json").write_text(json.dumps(before))
    steps = f"{RULES}dockerd() {{ echo {flags}; }}\nfit_mtu; fit_mtu; echo $verb"
    script = NETWORK + scripts.functions_for(steps) + steps
    said = subprocess.check_output(
        [*own_host.UNSHARE, "sh", "-c", script, "", str(mtu)],
        cwd=tmp_path, text=True,
    )  # fmt: skip
    assert json.loads(file.read_text()) == after
    assert said == ("\n" if after == before else "restart\n")
    calls = tmp_path / "calls"
    added = (
        [line for line in calls.read_text().splitlines() if " -I " in line] if mtu < 1500 else []
    )
    assert [line.split()[-1] for line in added] == ["1360"] * calls.exists()
