"""A real S3 server, MinIO, on loopback."""

import secrets
import subprocess
from contextlib import contextmanager, suppress

import boto3
import psutil
import pytest

from hostler.caching.protocol import Bucket
from tests.support import TOOLS, free_port, listens, need, scratch, wait_for_service

KEYS = ("the-access-key", "the-buckets-secret-key")


class Minio:
    def __init__(self, port, process):
        self.url, self._process = f"http://127.0.0.1:{port}", psutil.Process(process.pid)
        self.s3 = boto3.Session(*KEYS).client("s3", "us-east-1", endpoint_url=self.url)

    def is_ready(self):
        """It listens before it has set up its store, and refuses every call meanwhile."""
        with suppress(self.s3.exceptions.ClientError):
            return bool(self.s3.list_buckets())
        return False

    def new_bucket(self, prefix="ci/"):
        self.s3.create_bucket(Bucket=(name := f"b{secrets.token_hex(4)}"))
        return Bucket(name, prefix, self.url, "us-east-1", *KEYS)

    def names(self, bucket):
        listed = self.s3.list_objects_v2(Bucket=bucket.name)
        return sorted(each["Key"] for each in listed.get("Contents", ()))

    @contextmanager
    def frozen(self):
        self._process.suspend()
        try:
            yield
        finally:
            self._process.resume()


@pytest.fixture(scope="session")
def minio():
    need((program := TOOLS / "minio/bin/minio").exists(), "MinIO (scripts/services/minio.sh)")
    env = dict(zip(("MINIO_ROOT_USER", "MINIO_ROOT_PASSWORD"), KEYS, strict=True))
    env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    with scratch("minio-") as home:
        address = f"127.0.0.1:{(port := free_port())}"
        command = [program, "server", "--quiet", "--address", address, f"{home}/data"]
        process = subprocess.Popen(command, env=env | {"HOME": home})
        try:
            server = Minio(port, process)
            wait_for_service(process, lambda: listens(port) and server.is_ready())
            yield server
        finally:
            process.kill()
            process.wait()
