"""Save a stopped container as an image, and list and delete such images."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from hostler.errors import AdapterError
from hostler.providers.docker.engine import Engine, unless_missing
from hostler.providers.port import SavedImage

REPOSITORY = "localhost/hostler-baked"  # no engine asks a registry for it
NAME_LABEL = "hostler.image"


class SavedImages:
    def __init__(self, engine: Engine, owner_labels: Mapping[str, str]) -> None:
        self._engine = engine
        # Containers inherit an image's labels, so these must differ from a machine's.
        self._labels = {f"{key}.image": value for key, value in owner_labels.items()}

    async def save(self, container_id: str, name: str) -> SavedImage:
        client: Any = self._engine.client
        with self._engine.errors(f"save container {container_id} as an image", write=True):
            handle = client.containers.container(container_id)
            made = await handle.show()
            base = (await client.images.inspect(made["Image"]))["Config"]
            changes = _changes(made["Config"], base, self._labels | {NAME_LABEL: name})
            if await self._engine.is_podman():  # whose Docker API splits changes at spaces
                query = {"container": container_id, "repo": REPOSITORY, "tag": name}
                text = urlencode(query | {"format": "docker", "changes": changes}, doseq=True)
                async with client._query(f"libpod/commit?{text}", method="POST") as reply:
                    await reply.read()
            else:
                await handle.commit(repository=REPOSITORY, tag=name, changes=changes)
        return SavedImage(f"{REPOSITORY}:{name}", name)

    async def list(self) -> Sequence[SavedImage]:
        with self._engine.errors("list images"):
            rows = await self._engine.client.images.list()  # Podman misreads a filter of two labels
        found = []
        for row in (row for row in rows if self._labels.items() <= (row["Labels"] or {}).items()):
            name = row["Labels"][NAME_LABEL]
            # An image that someone has built on ours inherits the labels, but not the tag.
            if (tag := f"{REPOSITORY}:{name}") in (row["RepoTags"] or ()):
                found.append(SavedImage(tag, name))
        return found

    async def delete(self, image: SavedImage) -> bool:
        """Return whether the image is gone. The engine refuses while a container uses it."""
        with suppress(AdapterError), self._engine.errors("delete an image"), unless_missing():
            await self._engine.client.images.delete(image.id)
        return image not in await self.list()


def _changes(made: Mapping[str, Any], base: Mapping[str, Any], own: Mapping[str, str]) -> list[str]:
    """Return Dockerfile lines that undo the container's user and labels, and add `own`."""
    labels = {key: "" for key in made["Labels"] if key.startswith("hostler.")} | dict(own)
    lines = (f"LABEL {key}={json.dumps(value)}" for key, value in labels.items())
    return [f"USER {base.get('User') or 0}", *lines]
