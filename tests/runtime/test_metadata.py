"""The core hears of a booted machine only once its metadata service is off."""

import asyncio
from types import SimpleNamespace

import pytest

from hostler.core.events import GuestFailed, GuestLost, GuestSeen
from hostler.core.model.records import Machine, MachineState
from hostler.errors import Throttled, Unavailable
from hostler.providers.port import ProviderTraits
from hostler.runtime.logs.logger import Logger
from hostler.runtime.metadata import MetadataGate
from hostler.util.redaction import Redactor

pytestmark = pytest.mark.looptime


def gate_with(answers):
    """Each answer is an error, or the seconds that a call takes to succeed."""

    async def close_metadata(machine):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        await asyncio.sleep(answer)

    box = SimpleNamespace(
        traits=ProviderTraits(closes_metadata=True), close_metadata=close_metadata
    )
    machine = Machine("m", "small", "box", MachineState.BOOTING, 0, "", 0)
    core = SimpleNamespace(queries=SimpleNamespace(machines={"m": machine}))
    setup, heard = SimpleNamespace(providers={"box": box}), []
    return MetadataGate(core, lambda: setup, heard.append, Logger(Redactor(()))), heard


async def test_a_guest_waits_while_the_provider_is_throttled_or_hangs():
    gate, heard = gate_with([Throttled("slow"), 3600, 1])
    gate.post(GuestSeen("m"))
    await asyncio.sleep(ProviderTraits().timeout)
    assert heard == []
    await asyncio.sleep(60)
    assert heard == [GuestSeen("m")]


async def test_a_machine_whose_metadata_service_stays_on_fails_with_the_cause():
    gate, heard = gate_with([Unavailable("no answer")] * 20)
    gate.post(GuestSeen("m"))
    await asyncio.sleep(600)
    assert heard == [GuestFailed("m", "its metadata service could not be turned off: no answer")]


async def test_a_guest_that_is_lost_meanwhile_is_not_reported_as_seen():
    gate, heard = gate_with([10])
    gate.post(GuestSeen("m"))
    await asyncio.sleep(1)
    gate.post(GuestLost("m"))
    await asyncio.sleep(60)
    assert heard == [GuestLost("m")]
