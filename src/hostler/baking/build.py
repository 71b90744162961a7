"""One build: from the pool's own image to a baked one that a trial machine has passed."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from hostler.adapters import Installation
from hostler.config import Config, Setup
from hostler.config.assembly import make_provider
from hostler.errors import HostlerError
from hostler.providers.port import AnyProvider, SavedImage
from hostler.trials.machine import Say, TrialMachine
from hostler.trials.reports import Callback

SAVE_TIMEOUT = 3600.0


class BuildFailed(HostlerError):
    """No image came of a build."""


def baking_as(installation: Installation) -> Installation:
    """Return the identity of builds. It outlasts a restart, so their leftovers can be found."""
    return replace(installation, name=f"{installation.name[:25].rstrip('-')}-bake")


def new_image_name(installation: Installation) -> str:
    return f"{installation.prefix}-{secrets.token_hex(5)}"


@asynccontextmanager
async def adapter(config: Config, name: str, us: Installation) -> AsyncIterator[AnyProvider]:
    """Make the provider's adapter for builds. It knows no forges, so it starts no cache server."""
    provider = make_provider(config, name, us)
    try:
        yield provider
    finally:
        await provider.close()


async def build(
    setup: Setup, pool: str, provider: AnyProvider, name: str, callback: Callback, say: Say
) -> SavedImage:
    """Return the image, or raise `HostlerError`. After a failure the caller deletes the image."""
    async with TrialMachine(setup, pool, provider, callback, say, for_image=True) as builder:
        say(f"preparing machine {builder.ref.id}")
        if problems := (await builder.run()).problems():
            raise BuildFailed(f"the machine for the image failed: {'; '.join(problems)}")
        for warning in builder.outcome.warnings:
            say(warning, warning=True)
        await builder.halted()
        say("saving its disk")
        try:
            async with asyncio.timeout(SAVE_TIMEOUT):
                image = await provider.save_image(builder.ref, name)
        except TimeoutError:
            raise BuildFailed(f"the image was not saved in {SAVE_TIMEOUT:g}s") from None
    async with TrialMachine(setup, pool, provider, callback, say, image=image.id) as trial:
        say(f"trying the image on machine {trial.ref.id}")
        if problems := (await trial.run()).problems():
            raise BuildFailed(f"a machine from the new image failed: {'; '.join(problems)}")
    return image
