"""Our user data, read and run by the real cloud-init."""

import email
import gzip
import sys
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText

import pytest
from pydantic import ValidationError

from hostler.errors import Misconfigured
from hostler.providers.cloud_init import HALT, UserData, user_data, within
from hostler.settings import Settings
from hostler.testing.provider_harness import AWKWARD, GREETING
from tests.services.vm import BOOTED, CLOUD_INIT

CONFIG = "#cloud-config\nruncmd:\n  - echo runcmd é >>/root/order\n"


class Keys(Settings):
    user_data: UserData


def read(value, directory="."):
    return Keys.model_validate({"user_data": value}, context={"base_dir": directory}).user_data


def parts(data):
    found = email.message_from_bytes(data).get_payload()
    return [(part.get_content_type(), part.get_payload(decode=True).decode()) for part in found]


@pytest.mark.parametrize(
    ("own", "kind"),
    [
        (CONFIG, "text/cloud-config"),
        ("#cloud-config-archive\n- content: x\n", "text/cloud-config-archive"),
        ("#!/bin/bash\necho hi", "text/x-shellscript"),
        ("#include\nhttps://example.org/setup\n", "text/x-include-url"),
        ("#cloud-boothook\necho hi\n", "text/cloud-boothook"),
        ("## template: jinja\n#cloud-config\nfqdn: {{ v1.region }}\n", "text/jinja2"),
    ],
)
def test_each_form_of_the_users_data_is_kept_whole_and_comes_first(own, kind):
    data = user_data("true", own)
    assert data.isascii()
    assert parts(data)[:-1] == [(kind, own)]


@pytest.mark.parametrize(
    "saved",
    [
        CONFIG.encode(),
        CONFIG.replace("\n", "\r\n").encode("utf-8-sig"),
        CONFIG.encode("utf-16"),
        b"\n\n" + CONFIG.encode(),
        gzip.compress(CONFIG.encode()),
    ],
    ids=["clean", "bom and crlf", "utf-16", "blank lines", "gzip"],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "own").write_bytes(saved)
    assert user_data("true", read("file:own", tmp_path)) == user_data("true", CONFIG)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("packages: [git]", 'must begin with "#cloud-config"'),
        ("setup.yaml", 'write "file:PATH"'),
        ("#cloud-config\na: 1\npassword: hunter2: b\n", "not valid YAML at line 3"),
        ("#cloud-config\n- a\n", "not a mapping"),
        ("Content-Type: multipart/mixed; boundary=a\n\n--b\n", "boundary is missing"),
        ("file:absent", "cannot read"),
        ("file:bomb", "is over 1 MiB"),
        ("file:cut", "neither text nor gzipped text"),
    ],
)
def test_data_that_cloud_init_would_ignore_is_refused(tmp_path, value, cause):
    (tmp_path / "bomb").write_bytes(gzip.compress(b"#" * 2_000_000))
    (tmp_path / "cut").write_bytes(gzip.compress(CONFIG.encode())[:20])
    with pytest.raises(ValidationError, match=cause) as raised:
        read(value, tmp_path)
    assert "hunter2" not in str(raised.value)


def test_data_is_compressed_only_where_it_must_and_may_be():
    data = b"x" * 100
    assert within(100, data, may_compress=True) == data
    assert gzip.decompress(within(99, data, may_compress=True)) == data
    with pytest.raises(Misconfigured, match="takes 100 bytes, and 99 fit"):
        within(99, data)


@pytest.mark.slow
async def test_the_script_follows_the_users_setup_and_runs_on_each_boot_of_its_own_instance(vms):
    own = MIMEMultipart()
    own.attach(MIMEText(CONFIG, "cloud-config", "utf-8"))
    own.attach(MIMEText("#!/bin/sh\necho script >>/root/order\nexit 1\n", "x-shellscript"))
    schema = (
        f"PYTHONPATH={CLOUD_INIT} {sys.executable} -m cloudinit.cmd.main schema"
        " --config-file /var/lib/cloud/instance/cloud-config.txt"
    )
    first = (
        f"{GREETING}[ -e /root/checked ] || {schema}\ntouch /root/checked\n"
        'echo "first in $HOME after" $(cat /root/order).\nexec sleep 600\n'
    )
    vm = await vms.boot(gzip.compress(user_data(first, own.as_string(), metadata_for_jobs=True)))
    ran = "first in /root after script runcmd é."
    console = await vm.shows(ran)
    assert AWKWARD in console
    assert "Valid" in console
    await vm.shows(BOOTED)

    await vm.stop()
    await vm.start()
    await vm.shows(ran, times=2)
    await vm.shows(BOOTED, times=2)

    await vm.stop()
    await vm.seed(user_data(f"echo second\n{HALT}\n", None))
    await vm.start()
    await vm.halted()
    assert (await vm.console()).count("first in") == 2


@pytest.mark.slow
async def test_no_copy_of_the_boot_data_is_left_and_a_boot_with_no_metadata_service_works(vms):
    own = "#cloud-config\nruncmd: [': a-secret-of-the-user']\n"
    script = (
        "rm -rf /var/lib/cloud/seed\n"  # which plays the service
        "echo copies: $(grep -rl 'a-secret-of-the-[u]ser' /var/lib/cloud /run/cloud-init).\n"
        "cat /run/rules\necho over\nexec sleep 600\n"
    )
    vm = await vms.boot(user_data(script, own))
    await vm.shows("over\n")
    await vm.shows(BOOTED)
    await vm.stop()
    await vm.start()
    console = await vm.shows("over\n", times=2)
    assert console.count("copies: .") == 2
    assert console.count("-4 rule add priority 1 to 169.254.169.254 ") == 2


@pytest.mark.slow
async def test_a_machine_that_cannot_close_the_metadata_service_halts_before_its_guest(vms):
    vm = await vms.boot(user_data("echo the guest; exec sleep 600", "#!/bin/sh\n>/etc/no-rules"))
    await vm.halted()
    assert "the guest" not in await vm.console()
