"""Save stopped instances as AMIs, and delete those with their snapshots."""

import asyncio
from collections.abc import Mapping, Sequence

from hostler.errors import Misconfigured, Throttled, Unavailable
from hostler.providers.ec2.api import Api, Json, filters, tag_list, tag_of
from hostler.providers.ec2.config import IMAGE_TAG
from hostler.providers.ec2.faults import code_of
from hostler.providers.port import SavedImage
from hostler.util.retries import delays

_USED = "InvalidSnapshot.InUse"
_GONE = ("InvalidAMIID.NotFound", "InvalidAMIID.Unavailable", "InvalidSnapshot.NotFound")


class SavedImages:
    def __init__(self, api: Api, owner_tags: Mapping[str, str]) -> None:
        self._api = api
        self._owner_tags = owner_tags

    async def save(self, instance: str, name: str, tags: Mapping[str, str]) -> SavedImage:
        """Make an AMI, unless an earlier call has, and wait for it with no limit of its own."""
        if not await self._images(name):
            all_tags = tag_list({**tags, "Name": name, **self._owner_tags, IMAGE_TAG: name})
            kinds = [{"ResourceType": kind, "Tags": all_tags} for kind in ("image", "snapshot")]
            await self._api.call(
                "create_image", InstanceId=instance, Name=name, TagSpecifications=kinds
            )
        shown, pauses = False, delays(0.5, 15.0)
        while True:
            try:
                found = await self._images(name)
            except (Throttled, Unavailable):  # one bad read is no reason to start again
                found = [{"State": "pending"}] if shown else []
            if found and found[0]["State"] == "available":
                return SavedImage(found[0]["ImageId"], name)
            if found and found[0]["State"] != "pending":
                cause = found[0].get("StateReason", {}).get("Message", found[0]["State"])
                raise Unavailable(f"EC2 could not make the image {name}: {cause}")
            if shown and not found:
                raise Unavailable(f"the image {name} was deregistered before it was ready")
            shown = bool(found)
            await asyncio.sleep(next(pauses))

    async def list(self) -> Sequence[SavedImage]:
        """Return the AMIs, and the snapshots that have outlasted theirs.

        Such a snapshot gets a name of its own, or its image would seem to exist.
        """
        snapshots = await self._snapshots()  # first, so that none seems to lack a new AMI
        images = {tag_of(each, IMAGE_TAG): each["ImageId"] for each in await self._images()}
        left = (
            SavedImage(each["SnapshotId"], f"{name}-{each['SnapshotId']}")
            for each in snapshots
            if (name := tag_of(each, IMAGE_TAG)) not in images and each["State"] != "pending"
        )
        return [*(SavedImage(ami, name) for name, ami in images.items()), *left]

    async def delete(self, image: SavedImage) -> bool:
        name = image.name.removesuffix(f"-{image.id}")
        if name == image.name:
            for each in await self._images(name):
                await self._remove("deregister_image", ImageId=each["ImageId"])
        removed = [
            await self._remove("delete_snapshot", SnapshotId=each["SnapshotId"])
            for each in await self._snapshots(name)
        ]
        return all(removed)

    async def _remove(self, operation: str, **which: str) -> bool:
        try:
            await self._api.call(operation, "ec2", **which)
        except Misconfigured as error:
            if code_of(error) == _USED:  # parts of EC2 still know its AMI
                return False
            if code_of(error) not in _GONE:
                raise
        return True

    async def _images(self, name: str = "") -> Sequence[Json]:
        ours = self._filters(name)
        return await self._api.pages("describe_images", "Images", Owners=["self"], Filters=ours)

    async def _snapshots(self, name: str = "") -> Sequence[Json]:
        return await self._api.pages(
            "describe_snapshots", "Snapshots", OwnerIds=["self"], Filters=self._filters(name)
        )

    def _filters(self, name: str) -> Sequence[Json]:
        tags = {**self._owner_tags, IMAGE_TAG: name or "*"}
        return filters({f"tag:{key}": [value] for key, value in tags.items()})
