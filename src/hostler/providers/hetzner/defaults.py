"""Make the firewall and the SSH key for servers whose config names none.

Names are unique within a project, so concurrent callers all end up with the same one.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from hostler.adapters import Installation, Resource
from hostler.errors import OutcomeUnknown, Unavailable
from hostler.providers import access
from hostler.providers.hetzner import wire
from hostler.providers.hetzner.api import Api
from hostler.providers.hetzner.config import OUR_LABELS, ServerOptions

N = TypeVar("N", bound=wire.Named)


def ssh_sources(options: ServerOptions) -> tuple[str, ...]:
    if options.ssh_from is not None:
        return options.ssh_from
    has_key = options.ssh_keys or options.create_options.get("ssh_keys")
    return access.ANYWHERE if has_key else ()


def gets_our_firewall(options: ServerOptions) -> bool:
    """Return whether hostler adds its firewall. Hetzner refuses one without a public address."""
    public = {"enable_ipv4": options.ipv4, "enable_ipv6": options.ipv6}
    if isinstance(given := options.create_options.get("public_net"), dict):
        public = {key: given.get(key, value) for key, value in public.items()}
    named = options.firewalls or "firewalls" in options.create_options
    return any(public.values()) and not named


class Defaults:
    def __init__(self, api: Api, installation: Installation) -> None:
        self._api = api
        self._name = installation.name

    async def attachments(self, options: ServerOptions) -> dict[str, Any]:
        """Find or make the firewall and the key, and return them as keys of a create."""
        keys: dict[str, Any] = {}
        if gets_our_firewall(options):
            sources = ssh_sources(options)
            name = access.firewall_name(self._name, sources)
            firewall = await self._ensure(wire.Firewall, "firewall", name, lambda: _rules(sources))
            _require_closed(firewall, sources)
            keys["firewalls"] = [{"firewall": firewall.id}]
        if not (options.ssh_keys or options.create_options.get("ssh_keys")):
            # With no key, Hetzner mails a root password and expires it, so that PAM refuses root.
            key = await self._ensure(wire.Named, "ssh_key", f"{self._name}-no-login", _unusable_key)
            keys["ssh_keys"] = [key.name]
        return keys

    async def check(self, options: ServerOptions) -> None:
        """Raise if hostler's firewall exists and has been opened. Makes nothing."""
        if gets_our_firewall(options):
            name = access.firewall_name(self._name, ssh_sources(options))
            if firewall := await self._find(wire.Firewall, "firewall", name):
                _require_closed(firewall, ssh_sources(options))

    async def resources(self) -> list[Resource]:
        async def delete(kind: str, number: int) -> bool:
            await self._api.delete(kind, number)
            return True

        ours = f"{OUR_LABELS}name={self._name}"
        return [
            Resource(noun, each.name, partial(delete, kind, each.id))
            for kind, noun in (("firewall", "firewall"), ("ssh_key", "SSH key"))
            for each in await self._api.every(wire.Named, f"/{kind}s", label_selector=ours)
        ]

    async def _ensure(
        self, model: type[N], kind: str, name: str, content: Callable[[], dict[str, Any]]
    ) -> N:
        if found := await self._find(model, kind, name):
            return found
        labels = {f"{OUR_LABELS}name": self._name}
        with suppress(OutcomeUnknown):  # a lost reply, or the name has just been taken
            await self._api.add(kind, {"name": name, "labels": labels, **content()})
        if found := await self._find(model, kind, name):
            return found
        raise Unavailable(f'Hetzner has not made the {kind.replace("_", " ")} "{name}"')

    async def _find(self, model: type[N], kind: str, name: str) -> N | None:
        found = await self._api.every(model, f"/{kind}s", name=name)
        return next((each for each in found if each.name == name), None)


def _rules(sources: Sequence[str]) -> dict[str, Any]:
    """Return the firewall's rules.

    With none, it drops all inbound traffic and no outbound traffic.
    """
    ssh = {"direction": "in", "protocol": "tcp", "port": str(access.SSH_PORT)}
    return {"rules": [{**ssh, "source_ips": [*sources]}] if sources else []}


def _require_closed(firewall: wire.Firewall, sources: Sequence[str]) -> None:
    for rule in (rule for rule in firewall.rules if rule.direction == "in"):
        ssh = (rule.protocol, rule.port) == ("tcp", str(access.SSH_PORT))
        if not (ssh and set(rule.source_ips) <= set(sources)):
            raise access.opened("firewall", firewall.name, "firewalls")


def _unusable_key() -> dict[str, Any]:
    """Return a public key whose private half is thrown away."""
    public = Ed25519PrivateKey.generate().public_key()
    return {"public_key": public.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()}
