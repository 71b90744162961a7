"""Find, create, change and delete scale sets at the Actions service."""

from collections.abc import Collection, Iterable
from typing import Any

from pydantic import Field

from hostler.errors import Misconfigured, OutcomeUnknown, Unavailable
from hostler.forges.github.payloads import Part, Text, folded
from hostler.forges.github.service import Service, decode

SETS = "runtime/runnerscalesets"


class Statistics(Part):
    available: int = Field(default=0, alias="totalavailablejobs")
    assigned: int = Field(default=0, alias="totalassignedjobs")
    running: int = Field(default=0, alias="totalrunningjobs")
    runners: int = Field(default=0, alias="totalregisteredrunners")


class Label(Part):
    name: Text


class ScaleSet(Part):
    id: int
    name: Text = ""
    group: int = Field(default=0, alias="runnergroupid")
    group_name: Text = Field(default="", alias="runnergroupname")
    labels: list[Label] = Field(default_factory=list)
    statistics: Statistics | None = None

    def has_labels(self, labels: Iterable[str]) -> bool:
        """Return whether the set has these labels and no others."""
        return folded(label.name for label in self.labels) == folded(labels)


class Found(Part):
    value: list[ScaleSet] = Field(default_factory=list)  # or groups, or runners: all have an id


class ScaleSets:
    def __init__(self, service: Service) -> None:
        self.service = service

    async def search(self, path: str, **query: str | int) -> list[ScaleSet]:
        return decode(await self.service.call("GET", path, params=query), Found).value

    async def listed(self) -> list[ScaleSet]:
        return await self.search(SETS)

    async def named(self, group: int, name: str) -> ScaleSet | None:
        return next(iter(await self.search(SETS, runnerGroupId=group, name=name)), None)

    async def read(self, number: int) -> ScaleSet | None:
        reply = await self.service.call("GET", f"{SETS}/{number}", allow=(404,))
        return None if reply.status == 404 else decode(reply, ScaleSet)

    async def create(self, group: int, name: str, labels: Collection[str]) -> ScaleSet:
        described = {
            "name": name,
            "runnerGroupId": group,
            "labels": [{"type": "System", "name": label} for label in labels],
            # A one-job runner would update itself again on every machine.
            "RunnerSetting": {"disableUpdate": True},
        }
        try:
            return await self._write("POST", SETS, described)
        except Misconfigured:
            # A call from before a reload or a restart may have made it meanwhile.
            made = await self.named(group, name)
            if made is None or not made.has_labels(labels):
                raise
            return made

    async def move(self, number: int, group: int, name: str) -> ScaleSet:
        """Change a set's runner group and name. GitHub cannot change its labels."""
        wanted = {"name": name, "runnerGroupId": group, "RunnerSetting": {"disableUpdate": True}}
        return await self._write("PATCH", f"{SETS}/{number}", wanted)

    async def delete(self, number: int) -> None:
        """Delete a set. A runner that is left in it would listen for ever, so drain it first."""
        await self.service.call("DELETE", f"{SETS}/{number}", allow=(404,))

    async def _write(self, method: str, path: str, body: dict[str, Any]) -> ScaleSet:
        try:
            return decode(await self.service.call(method, path, json=body), ScaleSet)
        except OutcomeUnknown as error:  # no runner was made, and the next search settles it
            raise Unavailable(str(error)) from None
