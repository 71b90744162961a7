"""The tests that every provider passes. Needs pytest, and pytest-asyncio.

    class TestMine(ProviderConformance):
        @pytest.fixture
        def harness(self, tmp_path):
            return Harness(Mine, {"kind": "mine"}, tmp_path)

Where the service under test boots nothing, subclass `Harness` and act as the machine.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

import pytest
import pytest_asyncio

from hostler.adapters import Installation
from hostler.core.reports import MachineRef, Power
from hostler.core.sizes import Size
from hostler.errors import Misconfigured, OutcomeUnknown, Refused, Unavailable
from hostler.providers.port import AnyProvider, Provider
from hostler.testing.provider_harness import AWKWARD, EXITS, SECRET, Harness

__all__ = ["Harness", "ProviderConformance"]


@pytest.mark.asyncio
class ProviderConformance:
    """The suite. Subclass it under a name that begins with Test, and add a `harness` fixture."""

    @pytest_asyncio.fixture
    async def provider(self, harness: Harness) -> AsyncIterator[AnyProvider]:
        yield harness.provider()
        await harness.close()

    async def test_a_new_provider_passes_its_check_and_lists_nothing(
        self, provider: AnyProvider
    ) -> None:
        await provider.check()
        assert not await provider.list()
        traits = provider.traits
        assert min(traits.horizon, traits.list_interval, traits.timeout, traits.concurrency) > 0

    async def test_making_a_provider_needs_no_event_loop(
        self, harness: Harness, provider: AnyProvider
    ) -> None:
        made = await asyncio.to_thread(harness.provider)
        assert not await made.list()

    async def test_its_site_is_text_and_outlasts_a_restart(
        self, harness: Harness, provider: AnyProvider
    ) -> None:
        site = await provider.locate()
        assert all(isinstance(text, str) for pair in site.items() for text in pair)
        assert await (await harness.restart(provider)).locate() == site

    async def test_a_machine_is_listed_from_its_create_to_its_delete(
        self, harness: Harness, provider: AnyProvider
    ) -> None:
        longest_id = f"{provider.installation.prefix}-".ljust(48, "x")
        machine = await harness.running(provider, longest_id)
        assert machine.ref
        seen = (await harness.lists(provider, machine))[machine.id]
        assert (seen.ref, seen.doomed) == (machine.ref, False)
        assert SECRET not in repr(seen)
        with suppress(Refused):  # its config lets no caller in
            info = await provider.connect_info(machine)
            assert (info is None or info.address) and SECRET not in repr(info)
        await harness.remove(provider, machine)
        assert await provider.get(machine) is None
        await harness.lists(provider)
        assert await provider.delete(machine), "a delete may be repeated"

    async def test_a_machine_that_was_never_made_is_gone(
        self, harness: Harness, provider: AnyProvider
    ) -> None:
        machine = MachineRef(harness.request(provider).id, harness.pool.name)
        assert await provider.get(machine) is None
        assert await provider.delete(machine)

    async def test_after_a_restart_a_machine_is_found_and_deleted_by_its_id_alone(
        self, harness: Harness, provider: AnyProvider
    ) -> None:
        machine = await harness.running(provider)
        provider = await harness.restart(provider)
        reply_lost = MachineRef(machine.id, machine.pool)
        assert (await harness.reaches(provider, reply_lost, Power.RUNNING)).ref == machine.ref
        await harness.remove(provider, reply_lost)
        assert await provider.get(machine) is None

    async def test_a_leak_is_deleted_by_what_the_list_says_of_it(
        self, harness: Harness, provider: AnyProvider
    ) -> None:
        machine = await harness.create(harness.provider())
        seen = (await harness.lists(provider, machine))[machine.id]
        await harness.remove(provider, MachineRef(seen.id, ref=seen.ref))
        await harness.lists(provider)

    async def test_machines_made_at_once_are_told_apart_even_by_ids_that_begin_alike(
        self, harness: Harness, provider: AnyProvider
    ) -> None:
        ids = [f"{provider.installation.prefix}-{end}" for end in ("1", "10", "1-1")]
        short, *others = await asyncio.gather(*(harness.running(provider, id) for id in ids))
        assert len({machine.ref for machine in (short, *others)}) == 3
        await harness.remove(provider, MachineRef(short.id, short.pool))
        assert await provider.get(MachineRef(short.id, short.pool)) is None
        await harness.lists(provider, *others)
        for machine in others:
            await harness.reaches(provider, machine, Power.RUNNING)

    async def test_other_providers_and_installations_machines_are_not_listed(
        self, harness: Harness, provider: AnyProvider
    ) -> None:
        ours = harness.installation
        foreign = Installation(f"{ours.name}-x", "bbbbbb", ours.data_dir)
        neighbours = [harness.provider("box2"), harness.provider(installation=foreign)]
        for neighbour in neighbours:
            await harness.lists(neighbour, await harness.create(neighbour))
        assert not await provider.list()

    async def test_machines_of_a_lost_state_are_listed(
        self, harness: Harness, provider: AnyProvider
    ) -> None:
        ours = harness.installation
        earlier = harness.provider(installation=Installation(ours.name, "cccccc", ours.data_dir))
        await harness.lists(provider, await harness.create(earlier))

    async def test_the_boot_script_runs_unchanged(
        self, harness: Harness, provider: AnyProvider
    ) -> None:
        if not harness.runs_scripts or type(provider).console is Provider.console:
            pytest.skip("this provider shows no output here")
        machine = await harness.running(provider)

        async def greeted() -> bool:
            return AWKWARD in await provider.console(machine)

        await harness.until(greeted, "the script's output on the console")
        assert SECRET not in await provider.console(machine)

    async def test_a_machine_whose_script_ends_stops_and_is_not_started_again(
        self, harness: Harness, provider: AnyProvider
    ) -> None:
        if not harness.tells_exit:
            pytest.skip("this provider cannot tell that a script has ended")
        machine = await harness.create(provider, EXITS)

        async def ended() -> bool:  # some services remove a machine when it halts
            seen = await provider.get(machine)
            return seen is None or seen.power in (Power.STOPPED, Power.DELETING)

        await harness.until(ended, "the machine to stop")
        assert await ended()
        await harness.remove(provider, machine)
        await harness.lists(provider)

    async def test_watch_names_a_machine_that_stops(
        self, harness: Harness, provider: AnyProvider
    ) -> None:
        if type(provider).watch is Provider.watch:
            pytest.skip("this provider has no watch")
        named: list[str] = []
        watching = asyncio.create_task(provider.watch(named.append))
        try:
            await provider.list()
            machine = await harness.create(provider, EXITS)

            async def heard() -> bool:
                assert not watching.done(), f"watch ended: {watching.exception()!r}"
                return machine.id in named

            await harness.until(heard, "watch to name the machine")
        finally:
            watching.cancel()
            await asyncio.gather(watching, return_exceptions=True)

    async def test_suspend_and_resume_may_be_repeated_or_are_refused(
        self, harness: Harness, provider: AnyProvider
    ) -> None:
        machine = await harness.running(provider)
        if not provider.traits.can_suspend:
            with pytest.raises(Misconfigured):
                await provider.suspend(machine)
            return
        asleep = (Power.SUSPENDED, Power.STOPPED)
        for change, powers in ((provider.suspend, asleep), (provider.resume, (Power.RUNNING,))):
            for _ in range(2):
                await change(machine)
                await harness.reaches(provider, machine, *powers)
        await provider.suspend(machine)
        await harness.reaches(provider, machine, *asleep)
        await harness.lists(provider, machine)
        await harness.remove(provider, machine)
        assert await provider.get(machine) is None

    async def test_a_machine_is_made_to_a_size_that_the_catalogue_offers(
        self, harness: Harness, provider: AnyProvider
    ) -> None:
        if not (keys := provider.traits.shape_keys):
            pytest.skip("this provider takes no shapes")
        catalog = await provider.catalog(harness.pool.name)
        assert bool(catalog.types) != bool(catalog.limits), "it has either types or limits"
        default = catalog.default
        assert default.cpu <= catalog.host_cpu and default.ram <= catalog.host_ram
        offers = [s for s in catalog.types or catalog.limits if default.arch in ("", s.arch)]
        assert offers, "a shape that names no architecture gets the default's"
        if catalog.types:
            assert all(each.name and each.cpu and each.ram for each in catalog.types)
            others = [each for each in offers if each.name != default.name] or offers
            size = min(others, key=lambda each: (each.spot, each.cpu, each.ram))._replace(disk=0)
        else:
            size = Size(cpu=1 if "cpu" in keys else 0, ram=0.25 if "ram" in keys else 0)
            assert size.cpu <= offers[0].cpu and size.ram <= offers[0].ram
        machine, made = await harness.shaped(provider, size)
        await harness.reaches(provider, machine, Power.RUNNING)
        if made:
            assert made.name == size.name
            assert (made.cpu, made.ram) == (size.cpu or default.cpu, size.ram or default.ram)

    async def test_a_saved_image_outlives_its_machine_and_makes_others_until_it_is_deleted(
        self, harness: Harness, provider: AnyProvider
    ) -> None:
        if not provider.traits.saves_images:
            pytest.skip("this provider saves no images")
        ours = harness.installation
        baker = harness.provider(
            installation=Installation(f"{ours.name}-b", ours.id, ours.data_dir)
        )
        builder = await harness.create(baker, EXITS, for_image=True)
        await harness.reaches(baker, builder, Power.STOPPED)
        name = f"{baker.installation.prefix}-".ljust(48, "i")
        image = await baker.save_image(builder, name)
        await harness.remove(baker, builder)
        await harness.lists(baker)
        baker = await harness.restart(baker)
        assert (image.name, list(await baker.list_images())) == (name, [image])
        assert not await provider.list_images()
        machine = await harness.create(provider, image=image.id)
        await harness.reaches(provider, machine, Power.RUNNING)
        await harness.lists(baker)
        await baker.delete_image(image)
        await harness.reaches(provider, machine, Power.RUNNING)
        await harness.remove(provider, machine)
        for _ in range(2):
            await harness.until(lambda: baker.delete_image(image), "the image to go")
        assert not await baker.list_images()

    async def test_a_service_that_is_down_is_an_error_and_never_an_absence(
        self, harness: Harness, provider: AnyProvider
    ) -> None:
        keys = harness.unreachable()
        if keys is None:
            pytest.skip("this provider has no service that could be down")
        harness.config = {**harness.config, **keys}
        cut_off = harness.provider()
        request = harness.request(provider)
        machine = MachineRef(request.id, request.pool)
        for read in (cut_off.list, lambda: cut_off.get(machine)):
            with pytest.raises(Unavailable):
                await read()
        for write in (lambda: cut_off.create(request), lambda: cut_off.delete(machine)):
            with pytest.raises((Unavailable, OutcomeUnknown)) as raised:
                await write()
            assert SECRET not in str(raised.value)
