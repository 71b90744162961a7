"""moto's imitation of AWS, on loopback. tests/providers/ec2/region.py adds what it lacks."""

import json
import os
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import pytest

from tests.support import TOOLS, free_port, listens, need, wait_for_service

MOTO = TOOLS / "moto"
REGION = "eu-west-1"
KEYS = {"access_key_id": "the-key-of-the-tests", "secret_access_key": "the-secret-of-the-tests"}
ACCOUNT, STRANGER = "123456789012", "999999999999"
OLD, NEW, ARM, FOREIGN = (f"ami-{digit * 17}" for digit in "1234")
IMAGES = [  # the oldest first
    {"ami_id": OLD, "name": "ci-1", "architecture": "x86_64", "owner_id": ACCOUNT},
    {"ami_id": NEW, "name": "ci-2", "architecture": "x86_64", "owner_id": ACCOUNT},
    {"ami_id": ARM, "name": "ci-3", "architecture": "arm64", "owner_id": ACCOUNT},
    {"ami_id": FOREIGN, "name": "ci-4", "architecture": "x86_64", "owner_id": STRANGER},
]


def cut_off_from_aws(patch):
    """No SDK in this process or its children may find real credentials, or ask for any."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        patch.delenv(name)
    patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        patch.setenv(name, os.devnull)


class Moto:
    """Its clients block, and go straight to moto."""

    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"

    def client(self, service):
        import boto3

        keys = {f"aws_{name}": value for name, value in KEYS.items()}
        return boto3.client(service, REGION, endpoint_url=self.url, **keys)

    @cached_property
    def ec2(self):
        return self.client("ec2")


@contextmanager
def running_moto():
    port = free_port()
    command = [MOTO / "bin/moto_server", "-H", "127.0.0.1", "-p", str(port)]
    with tempfile.TemporaryDirectory(prefix="moto-") as home, pytest.MonkeyPatch.context() as patch:
        cut_off_from_aws(patch)
        images, log = Path(home, "images.json"), Path(home, "log")
        images.write_text(json.dumps([image | {"public": True} for image in IMAGES]))
        env = {"AWS_EC2_METADATA_DISABLED": "true", "MOTO_AMIS_PATH": images, "HOME": home}
        with log.open("wb") as output:
            process = subprocess.Popen(command, env=env, stdout=output, stderr=output)
        try:
            wait_for_service(process, lambda: listens(port), log)
            yield Moto(port)
        finally:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def moto():
    """Shared by a file's tests, which their installations' names keep apart."""
    need((MOTO / "ready").exists(), "moto (scripts/services/moto.sh)")
    with running_moto() as server:
        yield server
