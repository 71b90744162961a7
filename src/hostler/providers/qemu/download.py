"""Download a disk image, and check it against a digest."""

import asyncio
import hashlib
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

import aiohttp

from hostler.errors import Misconfigured, Unavailable
from hostler.providers.clouds import without_login
from hostler.providers.qemu import host
from hostler.util.addresses import is_in_clear, is_loopback

CHECKSUM_FILES = {"sha512": "SHA512SUMS", "sha256": "SHA256SUMS"}  # Debian's and Ubuntu's
MAX_CHECKSUMS = 1024 * 1024
MAX_IMAGE = 200 * 1024**3
_DIGEST = re.compile(r"sha256=[0-9a-f]{64}|sha512=[0-9a-f]{128}")
_ADD_DIGEST = 'end the URL with "#sha256=DIGEST"'


def stated_digest(url: str) -> str:
    """Return the "ALGORITHM=HEX" that ends the URL, or "" if its server's checksums may be used."""
    digest = urldefrag(url).fragment.lower()
    if digest and not _DIGEST.fullmatch(digest):
        raise Misconfigured(f'image {shown(url)}: what follows "#" is no digest; {_ADD_DIGEST}')
    if not digest and is_in_clear(url):
        raise Misconfigured(f"image {shown(url)} could be changed on its way; {_ADD_DIGEST}")
    return digest


def shown(url: str) -> str:
    """Return the URL without the parts that may hold a secret."""
    return without_login(re.sub(r"[?#].*", "", url))


async def digest_of(url: str) -> str:
    """Return the digest that the URL states, or else the one in the checksum file beside it."""
    if digest := stated_digest(url):
        return digest
    name = unquote(urlsplit(url).path.rpartition("/")[2])
    for algorithm, file in CHECKSUM_FILES.items():
        async with _get(urljoin(url, file)) as response:
            if not response.ok or is_in_clear(response.url):
                continue
            text = b""
            while len(text) < MAX_CHECKSUMS and (piece := await response.content.readany()):
                text += piece
        for words in map(str.split, text.decode(errors="replace").splitlines()):
            if words[1:] in ([name], [f"*{name}"]):
                return f"{algorithm}={words[0].lower()}"
    files = " or ".join(CHECKSUM_FILES.values())
    raise Misconfigured(f"no {files} beside image {shown(url)} lists it; {_ADD_DIGEST}")


async def download(url: str, digest: str, target: Path) -> None:
    algorithm, _, expected = digest.partition("=")
    hashed = hashlib.new(algorithm)
    async with _get(url) as response:
        if not response.ok:
            raise Misconfigured(f"image {shown(url)}: its server answered {response.status}")
        with target.open("wb") as file:
            async for piece in response.content.iter_chunked(1024 * 1024):
                host.require_disk(target.parent)
                hashed.update(piece)
                await asyncio.to_thread(file.write, piece)
                if file.tell() > MAX_IMAGE:
                    raise Misconfigured(f"image {shown(url)} is over {MAX_IMAGE >> 30} GiB")
    if hashed.hexdigest() != expected:
        raise Misconfigured(
            f"image {shown(url)} has the {algorithm} digest {hashed.hexdigest()}, not {expected}"
        )


@asynccontextmanager
async def _get(url: str) -> AsyncIterator[aiohttp.ClientResponse]:
    timeout = aiohttp.ClientTimeout(sock_connect=20, sock_read=60)
    by_proxy = not is_loopback(urlsplit(url).hostname or "")
    try:
        async with (
            aiohttp.ClientSession(timeout=timeout, trust_env=by_proxy) as session,
            session.get(urldefrag(url).url) as response,
        ):
            if response.status >= 500 or response.status == 429:
                raise Unavailable(f"{shown(url)} answered {response.status}")
            yield response
    except (aiohttp.ClientError, TimeoutError) as error:
        cause = error.os_error if isinstance(error, aiohttp.ClientConnectorError) else ""
        raise Unavailable(f"cannot fetch {shown(url)}: {cause or type(error).__name__}") from None
