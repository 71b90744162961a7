"""Make the security group for servers whose config names none.

Neutron allows duplicate names. So if several callers make the group at once, all use the oldest,
and each deletes its own duplicate.
"""

import asyncio
from collections.abc import Sequence
from functools import partial

from hostler.adapters import Resource
from hostler.errors import Misconfigured, OutcomeUnknown, Unavailable
from hostler.providers import access
from hostler.providers.openstack.api import NEUTRON, Api, Json
from hostler.providers.openstack.config import ServerOptions

DEFAULT_GROUP = 'security_groups = ["default"]'
DESCRIPTION = "Machines of hostler, which dial out"
_GROUPS, _RULES = "/security-groups", "/security-group-rules"


def ssh_sources(options: ServerOptions) -> tuple[str, ...]:
    if options.ssh_from is not None:
        return options.ssh_from
    has_key = options.key_name or options.create_options.get("key_name")
    return access.PRIVATE if has_key else ()


def gets_our_group(options: ServerOptions) -> bool:
    named = options.security_groups or "security_groups" in options.create_options
    return not named and options.create_options.get("networks") != "none"


class Groups:
    def __init__(self, api: Api, installation: str) -> None:
        self._api = api
        self._installation = installation
        self._making = asyncio.Lock()

    async def ensure(self, sources: Sequence[str]) -> str:
        """Find or create a group that admits only SSH from `sources`, and return its id."""
        name = access.firewall_name(self._installation, sources)
        try:
            async with self._making:
                group = await self._oldest(name) or await self._make(name)
                admitted = _admitted(group, sources)
                for source in (source for source in sources if source not in admitted):
                    await self._admit(group["id"], source)
        except OutcomeUnknown as error:  # no server was asked for, and the next try finds the rest
            raise Unavailable(str(error)) from None
        return str(group["id"])

    async def check(self, sources: Sequence[str]) -> None:
        """Raise if hostler's group exists and has been opened. Makes nothing."""
        if group := await self._oldest(access.firewall_name(self._installation, sources)):
            _admitted(group, sources)

    async def resources(self) -> list[Resource]:
        wanted = {"description": DESCRIPTION, "project_id": await self._api.project()}
        return [
            Resource("security group", group["name"], partial(self._delete, group["id"]))
            for group in await self._api.pages(NEUTRON, _GROUPS, "security_groups", **wanted)
            if wanted.items() <= group.items()
            and access.is_firewall_of(self._installation, group["name"])
        ]

    async def _delete(self, group: str) -> bool:
        reply = await self._api.send(NEUTRON, "DELETE", f"{_GROUPS}/{group}")
        if reply.status not in (204, 404, 409):
            raise reply.error()
        return reply.status != 409

    async def _oldest(self, name: str) -> Json | None:
        # Another project may share a group of this name with ours, and add rules to it later.
        wanted = {"name": name, "project_id": await self._api.project()}
        found = await self._api.pages(NEUTRON, _GROUPS, "security_groups", **wanted)
        ours = [group for group in found if wanted.items() <= group.items()]
        return min(ours, key=lambda each: (each.get("created_at", ""), each["id"]), default=None)

    async def _make(self, name: str) -> Json:
        form = {"name": name, "description": DESCRIPTION}
        made = await self._add(_GROUPS, "security_group", form)
        for rule in _inbound(made):  # a cloud may give every new group some
            await self._api.send(NEUTRON, "DELETE", f"{_RULES}/{rule['id']}")
        if not (oldest := await self._oldest(name)):
            raise Unavailable(f'Neutron does not show the new security group "{name}" yet')
        if oldest["id"] != made["id"]:
            await self._api.send(NEUTRON, "DELETE", f"{_GROUPS}/{made['id']}")
        return oldest

    async def _admit(self, group: str, source: str) -> None:
        rule = {
            "security_group_id": group,
            "direction": "ingress",
            "ethertype": "IPv6" if ":" in source else "IPv4",
            "protocol": "tcp",
            "port_range_min": access.SSH_PORT,
            "port_range_max": access.SSH_PORT,
            "remote_ip_prefix": source,
        }
        await self._add(_RULES, "security_group_rule", rule)

    async def _add(self, path: str, kind: str, form: Json) -> Json:
        reply = await self._api.send(NEUTRON, "POST", path, {kind: form})
        if reply.status == 409 and "SecurityGroupRuleExists" in str(reply.body):
            return {}
        if reply.status in (403, 404):
            raise Misconfigured(
                f"hostler needs Neutron's permission create_{kind} for a security group of its "
                f"own; allow it, or name a group, as in {DEFAULT_GROUP}: {reply.error()}"
            )
        return dict(reply.read(kind))


def _inbound(group: Json) -> list[Json]:
    return [rule for rule in group["security_group_rules"] if rule["direction"] == "ingress"]


def _admitted(group: Json, sources: Sequence[str]) -> set[str]:
    """Return the sources that the group has a rule for. Raise if it admits anything else."""
    for rule in _inbound(group):
        ports = rule["protocol"], rule["port_range_min"], rule["port_range_max"]
        ssh = ports == ("tcp", access.SSH_PORT, access.SSH_PORT)
        if not (ssh and rule["remote_ip_prefix"] in sources):
            raise access.opened("security group", group["name"], "security_groups")
    return {rule["remote_ip_prefix"] for rule in _inbound(group)}
