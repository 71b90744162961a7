"""Keep entries in an S3 bucket."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Semaphore
from typing import Any

import boto3
from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from hostler.caching.protocol import Bucket
from hostler.caching.stores import Readable

CONNECTIONS = 64
_PARTS = TransferConfig(multipart_chunksize=32 * 2**20, max_concurrency=4)


class BucketStore:
    is_local = False

    def __init__(self, bucket: Bucket) -> None:
        self._name, self._prefix = bucket.name, f"{bucket.prefix}entries/"
        self._copying = Semaphore(2)
        config = Config(
            connect_timeout=3,
            read_timeout=20,
            retries={"total_max_attempts": 2},
            max_pool_connections=CONNECTIONS,
            # Many servers other than AWS's own lack the newer checksums.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        with _as_os_error(bucket.name):
            self._s3 = boto3.Session(bucket.access_key, bucket.secret_key).client(
                "s3", bucket.region, endpoint_url=bucket.endpoint, config=config
            )

    def sizes(self) -> Iterator[tuple[str, int]]:
        at = {"Bucket": self._name, "Prefix": self._prefix}
        with _as_os_error(self._name):
            # The parts of an upload that a stop cut short would be billed for ever.
            for page in self._s3.get_paginator("list_multipart_uploads").paginate(**at):
                for upload in page.get("Uploads", ()):
                    self._s3.abort_multipart_upload(
                        Bucket=self._name, Key=upload["Key"], UploadId=upload["UploadId"]
                    )
            for page in self._s3.get_paginator("list_objects_v2").paginate(**at):
                for found in page.get("Contents", ()):
                    yield found["Key"].removeprefix(self._prefix), found["Size"]

    def check(self) -> None:
        """Prove that the bucket can be listed, written and read. It changes no entry."""
        with _as_os_error(self._name):
            self._s3.list_multipart_uploads(Bucket=self._name, Prefix=self._prefix)
            self._s3.list_objects_v2(Bucket=self._name, Prefix=self._prefix, MaxKeys=1)
        self.write("check", b"")
        self.has("check")
        self.delete("check")

    def has(self, name: str) -> bool:
        try:
            self._call("head_object", name)
        except FileNotFoundError:
            return False
        return True

    def open(self, name: str, start: int = 0) -> Readable:
        part = {"Range": f"bytes={start}-"} if start else {}
        return _Body(self._name, self._call("get_object", name, **part)["Body"])

    def write(self, name: str, data: bytes) -> None:
        self._call("put_object", name, Body=data)

    def copy_in(self, name: str, file: Path) -> None:
        with self._copying, _as_os_error(self._name):
            self._s3.upload_file(str(file), self._name, self._prefix + name, Config=_PARTS)

    def delete(self, name: str) -> None:
        self._call("delete_object", name)

    def _call(self, method: str, name: str, **more: Any) -> Any:
        with _as_os_error(self._name):
            return getattr(self._s3, method)(Bucket=self._name, Key=self._prefix + name, **more)


class _Body:
    def __init__(self, bucket: str, body: Readable) -> None:
        self._bucket, self._body = bucket, body

    def read(self, count: int, /) -> bytes:
        with _as_os_error(self._bucket):
            return self._body.read(count)

    def close(self) -> None:
        self._body.close()


@contextmanager
def _as_os_error(bucket: str) -> Iterator[None]:
    try:
        yield
    except (BotoCoreError, Boto3Error, ClientError) as error:
        code = error.response["Error"].get("Code") if isinstance(error, ClientError) else ""
        kind = FileNotFoundError if code in ("404", "NoSuchKey") else OSError
        raise kind(f"the bucket {bucket}: {error}") from None
