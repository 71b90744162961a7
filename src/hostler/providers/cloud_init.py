"""Build a virtual machine's user data: the user's own cloud-init data, and then the boot script.

hostler's part is a script and not a cloud-config, so it cannot replace a list in the user's.
"""

import base64
import email
import gzip
import hashlib
import io
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from email.message import Message
from functools import lru_cache
from typing import Annotated

import yaml
from pydantic import BeforeValidator, ValidationInfo

from hostler.errors import Misconfigured
from hostler.guest import scripts
from hostler.settings import decode_text, resolve_path

HALT = "poweroff"  # the guest runs as root
MAX_OWN_BYTES = 1024 * 1024

# cloud-init runs scripts in the order of their names, so this one follows `runcmd` and the user's.
_OUR_NAME = "zzzz-hostler"
# It runs once for each instance, and leaves a starter for the boots after a stop. The boot script
# lies in the instance's own directory, so a machine made from an image of this one starts afresh.
# With its metadata service off, cloud-init knows an instance only as "iid-datasource-none".
# The guest is detached, since a job may wait for cloud-init to finish.
_INSTALLER = """\
#!/bin/sh
set -e
script=$(readlink -f /var/lib/cloud/instance)/hostler-boot
(umask 077; cat >"$script") <<'{end}'
{script}{end}
starter=/var/lib/cloud/scripts/per-boot/{name}
mkdir -p "${{starter%/*}}"
printf '#!/bin/sh\\nscript="%s"\\n' "$script" >"$starter"
cat >>"$starter" <<'END'
case $(readlink -f /var/lib/cloud/instance) in
"${{script%/*}}" | */iid-datasource-none) ;;
*) exit 0 ;;
esac
export HOME="${{HOME:-/root}}" HOSTLER_BOOT="$script" HOSTLER_GRACE=90
{shutdown}console=/dev/console
true 2>/dev/null >"$console" || console=/dev/null
setsid sh -c 'sh "$0" 2>&1 | tee -a /var/log/hostler.log' "$script" </dev/null >"$console" 2>&1 &
END
chmod 700 "$starter"
sync "$starter" "$script" 2>/dev/null || true
exec "$starter"
"""
# How cloud-init tells data that has no MIME header. The first match counts.
_TYPES = {
    "#cloud-config-archive": "text/cloud-config-archive",
    "#cloud-config-jsonp": "text/cloud-config-jsonp",
    "#cloud-config": "text/cloud-config",
    "#cloud-boothook": "text/cloud-boothook",
    "#include-once": "text/x-include-once-url",
    "#include": "text/x-include-url",
    "#part-handler": "text/part-handler",
    "## template: jinja": "text/jinja2",
    "#!": "text/x-shellscript",
}
_MIME = re.compile(r"(content-type|mime-version):|from ", re.IGNORECASE)
_OWN_HEADERS = ("content-type", "content-transfer-encoding", "mime-version")


@dataclass(frozen=True, slots=True)
class _Part:
    type: str
    body: bytes
    headers: str = ""

    def __str__(self) -> str:
        # cloud-init garbles any byte beyond ASCII in a part that is not encoded.
        if self.body.isascii() and not re.search(rb"[\0\r]", self.body):
            encoding, text = "7bit", self.body.decode()
        else:
            encoding, text = "base64", base64.encodebytes(self.body).decode()
        charset = "; charset=utf-8" if self.type.startswith("text/") else ""
        return (
            f"Content-Type: {self.type}{charset}\nContent-Transfer-Encoding: {encoding}\n"
            f"{self.headers}\n{text}"
        )


def user_data(boot_script: str, own: str | None, metadata_for_jobs: bool | None = False) -> bytes:
    """Return a MIME document in ASCII. It runs the boot script as root on each boot, after `own`.

    Without `metadata_for_jobs`, it first blocks the metadata service and deletes the boot data.
    """
    script = boot_script.removesuffix("\n") + "\n"
    if not metadata_for_jobs:
        script = f"(\n{scripts.part('close')}) || exec {HALT}\n{script}"
    end, shutdown = f"END_{_digest(script)}", scripts.part("shutdown")
    installer = _INSTALLER.format(script=script, end=end, name=_OUR_NAME, shutdown=shutdown)
    name = f'Content-Disposition: attachment; filename="{_OUR_NAME}"\n'
    try:
        parts = [*_parts(own or ""), _Part("text/x-shellscript", installer.encode(), name)]
    except ValueError as error:
        raise Misconfigured(f"user_data {error}") from None
    texts = [str(part) for part in parts]
    boundary = _digest("".join(texts))
    return (
        f'Content-Type: multipart/mixed; boundary="{boundary}"\nMIME-Version: 1.0\n'
        + "".join(f"\n--{boundary}\n{text}" for text in texts)
        + f"\n--{boundary}--\n"
    ).encode()


def within(limit: int, data: bytes, *, may_compress: bool = False) -> bytes:
    """Return `data`, gzipped only if it must be.

    Raise `Misconfigured` if it is over `limit` bytes.
    """
    if len(data) > limit and may_compress:
        data = _gzipped(data)
    if len(data) > limit:
        how = " when compressed" if may_compress else ""
        raise Misconfigured(
            f"the boot data takes {len(data)} bytes{how}, and {limit} fit; "
            "move some of `user_data` into the image, or behind an #include"
        )
    return data


def _gzipped(data: bytes) -> bytes:
    """Compress each long run of base64, such as a credential, in a block with codes of its own."""
    packer = zlib.compressobj(9, wbits=zlib.MAX_WBITS + 16)
    pieces = re.split(rb"([A-Za-z0-9+/=]{500,})", data)
    blocks = b"".join(packer.compress(piece) + packer.flush(zlib.Z_BLOCK) for piece in pieces)
    return blocks + packer.flush()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:20]  # no text can hold its own digest


@lru_cache(maxsize=64)
def _parts(own: str) -> tuple[_Part, ...]:
    """Split user data into MIME parts, or raise `ValueError` if cloud-init would ignore it."""
    text = own.lstrip("\ufeff \t\r\n").replace("\r\n", "\n")
    if not text:
        return ()
    if _MIME.match(text):
        parts = tuple(_mime_parts(email.message_from_bytes(text.encode())))
    elif kind := next((_TYPES[start] for start in _TYPES if text.lower().startswith(start)), None):
        parts = (_Part(kind, text.encode()),)
    else:
        raise ValueError(
            'must begin with "#cloud-config", "#!", "#include" or another of cloud-init\'s '
            'first lines, or be a MIME document; for a file, write "file:PATH"'
        )
    for part in parts:
        if part.type == "text/cloud-config" and not part.body.startswith(b"## template"):
            _check_yaml(part.body)
    return parts


def _mime_parts(message: Message) -> Iterator[_Part]:
    for part in message.walk():
        body = part.get_payload(decode=True)
        if part.get_content_maintype() == "multipart" and not part.is_multipart():
            raise ValueError("is a MIME document whose boundary is missing")
        if isinstance(body, bytes):
            kept = (f"{k}: {v}\n" for k, v in part.items() if k.lower() not in _OWN_HEADERS)
            headers = "".join(kept).encode("ascii", "replace").decode()
            yield _Part(part.get_content_type(), body, headers)


def _check_yaml(body: bytes) -> None:
    """Refuse an invalid cloud-config.

    cloud-init would skip it, and leave the machine unprepared.
    """
    try:
        document = yaml.compose(body, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)  # the error's own text quotes the line
        place = f" at line {mark.line + 1}" if mark else ""
        raise ValueError(f"is a cloud-config that is not valid YAML{place}") from None
    if document is not None and not isinstance(document, yaml.MappingNode):
        raise ValueError("is a cloud-config that is not a mapping of keys")


def as_text(data: bytes) -> str:
    """Decode and check user data, which may be gzipped. A `ValueError` says what is wrong."""
    try:
        if data.startswith(b"\x1f\x8b"):
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_OWN_BYTES + 1)
        if len(data) > MAX_OWN_BYTES:
            raise ValueError("is over 1 MiB")
        text = decode_text(data)
    except (UnicodeError, EOFError, zlib.error, gzip.BadGzipFile):
        raise ValueError("is neither text nor gzipped text") from None
    _parts(text)
    return text


def _read(value: object, info: ValidationInfo) -> str:
    if not isinstance(value, str):
        raise ValueError('must be cloud-init data in quotes, or "file:PATH"')
    scheme, _, rest = value.partition(":")
    if scheme.strip().lower() != "file":
        return as_text(value.encode())
    path = resolve_path(rest.strip(), info)
    try:
        with path.open("rb") as file:
            return as_text(file.read(MAX_OWN_BYTES + 1))
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise ValueError(f"{path} {error}") from None


UserData = Annotated[str, BeforeValidator(_read)]  # the data itself, or file:PATH
