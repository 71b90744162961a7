"""Deletes the images that no pool uses, and the machines that builds have left."""

import time
from collections.abc import Callable
from math import inf

from hostler.adapters import Installation
from hostler.baking.build import SAVE_TIMEOUT
from hostler.baking.records import Record, Records
from hostler.core import images
from hostler.core.reports import MachineRef, Sighting
from hostler.providers.port import AnyProvider

HALTED_FOR = 2 * SAVE_TIMEOUT  # by then no build needs its machine


class Cleaner:
    """`report` takes a log event's kind, its message, and whether it is a warning."""

    def __init__(
        self, records: Records, us: Installation, report: Callable[[str, str, bool], None]
    ) -> None:
        self.building_on = ""  # a provider, whose machines must stay
        self.spared: dict[str, float] = {}  # by name: until when an unused image must stay
        self.missing: set[str] = set()  # names of images that their provider's list lacks
        self._records = records
        self._prefix = f"{us.prefix}-"
        self._report = report
        self._foreign: dict[str, float] = {}  # by name: since when another's machine is halted

    def spare_none_before(self, moment: float) -> None:
        self.spared = {name: until for name, until in self.spared.items() if until > moment}

    async def clean(self, provider: AnyProvider) -> None:
        """Delete what is left on one provider. With nothing left, drop its records of no image."""
        records = [r for r in self._records.of.values() if r.provider == provider.name]
        machines_gone = await self._delete_machines(provider)
        images_gone = await self._delete_images(provider, records)
        if machines_gone and images_gone and self.building_on != provider.name:
            for record in (r for r in records if not (r.image or _has_recent_failure(r))):
                self._records.of.pop((record.pool, record.provider), None)

    async def _delete_machines(self, provider: AnyProvider) -> bool:
        all_gone = True
        for seen in await provider.list():
            is_ours = seen.id.startswith(self._prefix)
            if self.building_on != provider.name if is_ours else self._is_abandoned(seen):
                all_gone &= await provider.delete(MachineRef(seen.id, ref=seen.ref))
        return all_gone

    async def _delete_images(self, provider: AnyProvider, records: list[Record]) -> bool:
        expected, all_gone = {record.image.name for record in records if record.image}, True
        listed = await provider.list_images()
        missing = expected - {image.name for image in listed}
        for name in sorted(missing - self.missing):
            advice = "if hostler has moved, delete it where it was"
            self._report("image.missing", f"{provider.name}: {name} has gone; {advice}", True)
        self.missing = self.missing - expected | missing
        for image in listed:
            # Read afresh each time, since a build may end meanwhile.
            in_use = {record.image.name for record in self._records.of.values() if record.image}
            if not image.name.startswith(self._prefix):
                self._report_foreign(image.name)
            elif image.name in in_use:
                continue
            elif image.name not in self.spared and await provider.delete_image(image):
                self._report("image.deleted", f"{provider.name}: deleted {image.id}", False)
            else:
                all_gone = False
        return all_gone

    def _is_abandoned(self, seen: Sighting) -> bool:
        """Whether another state's build has left this machine halted, and still billed."""
        self._report_foreign(seen.id)
        since = min(self._foreign[seen.id], time.time()) if seen.final else inf
        self._foreign[seen.id] = since
        return time.time() - since >= HALTED_FOR

    def _report_foreign(self, name: str) -> None:
        if name not in self._foreign:
            self._foreign[name] = inf
            advice = "if its state is lost, delete it"
            self._report("image.foreign", f"{name} is of another hostler; {advice}", True)


def _has_recent_failure(record: Record) -> bool:
    """Whether a backoff still needs the record. A list may lag behind its build, too."""
    return bool(record.failures and time.time() < record.failures.at + 2 * images.MAX_RETRY)
