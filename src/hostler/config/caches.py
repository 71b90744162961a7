"""The model of a [caches.NAME] table."""

import re
from importlib.util import find_spec
from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from hostler.caching import protocol
from hostler.config.values import Listen, split_listen
from hostler.core.sizes import GB
from hostler.settings import Duration, FilePath, Secret, Settings, Size, Url

MAX_ENTRY = 10 * GB
_BUCKET = re.compile(r"s3://([A-Za-z0-9][A-Za-z0-9._-]{1,254})(?:/+(\S{0,500}?))?/*", re.IGNORECASE)


class CacheConfig(Settings):
    path: FilePath | None = None
    """The directory for the entries. With a `bucket`, it holds only uploads on their way there.
    Default: `caches/NAME` in `server.data_dir`."""
    bucket: str | None = None
    """An S3 bucket for the entries, as `"s3://NAME"` or `"s3://NAME/PREFIX"`. It needs the extra
    `s3`."""
    endpoint: Url | None = None
    """The URL of the bucket's server. Default: AWS."""
    region: str | None = Field(default=None, pattern=r"^[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?$")
    """The bucket's region. Default: as the AWS SDK finds it."""
    access_key: Secret | None = None
    """The id of the bucket's key. Default: the credentials that the AWS SDK finds."""
    secret_key: Secret | None = None
    """The secret of `access_key`."""
    size: Size = 20 * GB
    """The most that the entries and the uploads may take together. Default: `"20g"`."""
    max_entry: Size | None = None
    """The size of the largest entry. Default: half of `size`, and at most 10 GB."""
    max_age: Duration = Field(default=7 * 86400.0, gt=0)
    """An entry that no job has used for so long is removed."""
    external: bool = False
    """You run the service, with `hostler cache serve`. Otherwise hostler runs it beside itself."""
    listen: Listen | None = None
    """The address and port that the service listens on. Default: hostler's address for machines,
    and the next port after hostler's."""
    url: Url | None = None
    """The URL at which machines reach the service, with no path. Default: the host by which they
    know hostler, and the port of `listen`."""
    tls_cert: FilePath | None = None
    """The path of a PEM certificate chain that jobs trust. With it, the service speaks only HTTPS.
    Default: `server.tls_cert`, unless the cache is `external`."""
    tls_key: FilePath | None = None
    """The path of the private key for `tls_cert`."""
    plain_http: bool = False
    """Allow `http://` across a network, to the service and to `endpoint`. Whoever can watch that
    network can then read entries, and poison them."""

    @field_validator("bucket")
    @classmethod
    def _is_a_bucket(cls, bucket: str | None) -> str | None:
        if bucket is not None and not _BUCKET.fullmatch(bucket.strip()):
            raise ValueError('must be like "s3://NAME" or "s3://NAME/PREFIX"')
        return bucket and bucket.strip()

    @field_validator("size", "max_entry")
    @classmethod
    def _has_a_unit(cls, size: int | None) -> int | None:
        if size is not None and size < 2**20:
            raise ValueError('must be at least 1MiB; write a unit, as in "50g"')
        return size

    @field_validator("url")
    @classmethod
    def _is_an_origin(cls, url: str | None) -> str | None:
        if url and (urlsplit(url).path or "@" in url):
            raise ValueError("can have no path and no login, since the clients drop them")
        return url

    @model_validator(mode="after")
    def _keys_go_together(self) -> Self:
        for first, second in (("access_key", "secret_key"), ("tls_cert", "tls_key")):
            if bool(getattr(self, first)) != bool(getattr(self, second)):
                raise ValueError(f"`{first}` and `{second}` go together")
        if not self.bucket and (self.endpoint or self.region or self.access_key):
            raise ValueError("has the keys of a bucket, but no `bucket`")
        if self.bucket and not self.external and not find_spec("boto3"):
            raise ValueError("a bucket needs boto3: pip install 'hostler[s3]'")
        if (self.max_entry or 0) > self.size:
            raise ValueError("has a `max_entry` above its `size`")
        if self.external and not self.url:
            raise ValueError("is `external`, and so needs the `url` at which machines reach it")
        return self

    def settings(self) -> protocol.Settings:
        """Return what the service is told. The loader has filled in `path` and `listen`."""
        bucket = None
        if match := _BUCKET.fullmatch(self.bucket or ""):
            keys = (
                key.get_secret_value() if key else None
                for key in (self.access_key, self.secret_key)
            )
            prefix = f"{match[2]}/" if match[2] else ""
            bucket = protocol.Bucket(match[1], prefix, self.endpoint, self.region, *keys)
        return protocol.Settings(
            str(self.path),
            self.size,
            self.max_entry or min(MAX_ENTRY, self.size // 2),
            self.max_age,
            *split_listen(self.listen),
            bucket,
            str(self.tls_cert or ""),
            str(self.tls_key or ""),
            beside_hostler=not self.external,
        )
