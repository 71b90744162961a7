"""Try every forge and provider at once, with no state."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from hostler.config.adapter_checks import trial_installation
from hostler.config.assembly import assemble
from hostler.config.models import Config
from hostler.config.problems import dotted
from hostler.errors import AdapterError, Misconfigured, Throttled
from hostler.forges.port import AnyForge
from hostler.providers.port import AnyProvider
from hostler.text import printable

_CLOSE_TIMEOUT = 5.0


@dataclass(frozen=True, slots=True)
class Finding:
    place: str
    problem: str | None


async def check_live(config: Config) -> list[Finding]:
    # Whatever an adapter writes must not land beside a state that may belong to another user.
    with TemporaryDirectory(prefix="hostler-check-") as scratch:
        setup = assemble(config, replace(trial_installation(config), data_dir=Path(scratch)))
        adapters: dict[str, AnyForge | AnyProvider] = {
            **{dotted(("forges", name)): forge for name, forge in setup.forges.items()},
            **{dotted(("providers", name)): each for name, each in setup.providers.items()},
        }
        problems = await asyncio.gather(*map(_try, adapters.values()))
    # Striking out a shorter one would mangle ordinary words.
    for secret in (secret for secret in config.secrets() if len(secret) >= 6):
        problems = [problem and problem.replace(secret, "[secret]") for problem in problems]
    return [Finding(at, p and printable(p)) for at, p in zip(adapters, problems, strict=True)]


async def _try(adapter: AnyForge | AnyProvider) -> str | None:
    timeout = adapter.traits.timeout
    try:
        await asyncio.wait_for(adapter.check(), timeout)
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
