"""Runs every forge's, provider's and bucket's own check, concurrently and without a state."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from hostler.config.adapter_checks import trial_installation
from hostler.config.assembly import assemble
from hostler.config.models import Config
from hostler.config.problems import dotted
from hostler.errors import AdapterError, Misconfigured, Throttled
from hostler.forges.advice import Advises
from hostler.forges.port import AnyForge
from hostler.providers.port import AnyProvider
from hostler.util.text import printable

_CLOSE_TIMEOUT = 5.0


@dataclass(frozen=True, slots=True)
class Finding:
    """The result of trying one table of the config."""

    place: str
    problem: str | None
    advice: tuple[str, ...] = ()  # on what works, but could work better
    tried: bool = True


def finding(config: Config, place: str, problem: str | None, advice: Iterable[str] = ()) -> Finding:
    """Return a finding that is safe to print: secrets redacted, control characters escaped."""

    def clean(text: str) -> str:
        # Redacting a shorter one would mangle ordinary words.
        for secret in (secret for secret in config.secrets() if len(secret) >= 6):
            text = text.replace(secret, "[secret]")
        return printable(text)

    return Finding(place, problem and clean(problem), tuple(map(clean, advice)))


async def check_live(config: Config, *, providers: bool = True) -> list[Finding]:
    async def check(section: str, adapter: AnyForge | AnyProvider) -> Finding:
        advice: list[str] = []
        problem = await _try(adapter, advice)
        return finding(config, dotted((section, adapter.name)), problem, advice)

    # Whatever an adapter writes must not land beside a state that may belong to another user.
    with TemporaryDirectory(prefix="hostler-check-") as scratch:
        setup = assemble(config, replace(trial_installation(config), data_dir=Path(scratch)))
        return await asyncio.gather(
            *(check("forges", forge) for forge in setup.forges.values()),
            *(check("providers", each) for each in setup.providers.values() if providers),
            *(
                asyncio.to_thread(_check_bucket, config, name)
                for name, cache in config.caches.items()
                if cache.bucket and not cache.external  # whose host may have other credentials
            ),
        )


def _check_bucket(config: Config, name: str) -> Finding:
    from hostler.caching.bucket import BucketStore  # it needs an extra

    place, bucket = dotted(("caches", name)), config.caches[name].settings().bucket
    assert bucket is not None
    try:
        BucketStore(bucket).check()
    except OSError as error:
        return finding(config, place, str(error))
    return finding(config, place, None)


async def _try(adapter: AnyForge | AnyProvider, advice: list[str]) -> str | None:
    timeout = adapter.traits.timeout
    try:
        await asyncio.wait_for(adapter.check(), timeout)
        if isinstance(adapter, Advises):
            advice += await asyncio.wait_for(adapter.advice(), timeout)
    except Misconfigured as error:
        return str(error) or "misconfigured"
    except Throttled as error:
        return f"{error}; try again later"
    except AdapterError as error:
        return f"{error}; check that it is up, and can be reached from here"
    except TimeoutError:
        return f"no answer in {timeout:g}s; check that it is up, and can be reached from here"
    except Exception as error:  # anybody's code, which must not hide the other findings
        return f"its adapter failed: {type(error).__name__}: {error}"
    finally:
        with suppress(Exception):
            await asyncio.wait_for(adapter.close(), _CLOSE_TIMEOUT)
    return None
