"""Make the security group for instances whose config names none."""

from collections.abc import Mapping, Sequence

from hostler.errors import Misconfigured, Unavailable
from hostler.providers import access
from hostler.providers.ec2.api import Api, Json, filters, tag_list
from hostler.providers.ec2.config import INSTALLATION_TAG
from hostler.providers.ec2.faults import code_of

_OWN = "name a group of your own in `security_groups`"


async def vpc_of(api: Api, subnets: Sequence[str]) -> str:
    """Return the VPC of these subnets or, with none, the default VPC."""
    default = {"Filters": filters({"default-for-az": ["true"]})}
    which: Json = {"SubnetIds": [*subnets]} if subnets else {**default}
    vpcs = {each["VpcId"] for each in (await api.call("describe_subnets", **which))["Subnets"]}
    if not vpcs:
        raise Misconfigured("the region has no default VPC; set `subnets`")
    if len(vpcs) > 1:
        raise Misconfigured("`subnets` are of several VPCs; give each VPC a provider of its own")
    return str(vpcs.pop())


async def closed_group(
    api: Api, vpc: str, ssh_from: Sequence[str], owner_tags: Mapping[str, str], *, dry_run: bool
) -> str:
    """Find or create a group that admits only SSH from `ssh_from`, and return its id.

    A dry run changes nothing, and may return "". Names are unique within a VPC and each step may be
    repeated, so a race or a crash does no harm.
    """
    name = access.firewall_name(owner_tags[INSTALLATION_TAG], ssh_from)
    if not (group := await _find(api, vpc, name)):
        await _change(
            api,
            "create_security_group",
            "CreateSecurityGroup",
            GroupName=name,
            Description="Machines of hostler, which dial out",
            VpcId=vpc,
            TagSpecifications=[{"ResourceType": "security-group", "Tags": tag_list(owner_tags)}],
            **({"DryRun": True} if dry_run else {}),
        )
        if dry_run:
            return ""
        if not (group := await _find(api, vpc, name)):
            raise Unavailable(f'EC2 does not show the new security group "{name}" yet')
    admitted = {source for rule in group["IpPermissions"] for source in _ssh_sources(rule)}
    if admitted - set(ssh_from):
        raise access.opened("security group", name, "security_groups")
    for source in (source for source in ssh_from if source not in admitted):
        await _change(
            api,
            "authorize_security_group_ingress",
            "AuthorizeSecurityGroupIngress",
            GroupId=group["GroupId"],
            IpPermissions=[_ssh_rule(source)],
            **({"DryRun": True} if dry_run else {}),
        )
    return str(group["GroupId"])


async def _find(api: Api, vpc: str, name: str) -> Json | None:
    wanted = filters({"vpc-id": [vpc], "group-name": [name]})
    found = await api.pages("describe_security_groups", "SecurityGroups", Filters=wanted)
    return next(iter(found), None)


async def _change(api: Api, operation: str, action: str, **parameters: object) -> None:
    try:
        await api.call(operation, "ec2", **parameters)
    except Misconfigured as error:
        code = code_of(error)
        if code == "InvalidGroup.NotFound":  # it is too new
            raise Unavailable(str(error)) from None
        if code == "UnauthorizedOperation":
            raise Misconfigured(
                f"hostler needs the permission ec2:{action} for a security group of its own; "
                f"add it to the policy as the manual shows, or {_OWN}"
            ) from None
        if not code.endswith((".Duplicate", "DryRunOperation")):
            raise


def _ssh_rule(source: str) -> Json:
    rule = {"IpProtocol": "tcp", "FromPort": access.SSH_PORT, "ToPort": access.SSH_PORT}
    if ":" in source:
        return rule | {"Ipv6Ranges": [{"CidrIpv6": source}]}
    return rule | {"IpRanges": [{"CidrIp": source}]}


def _ssh_sources(rule: Json) -> list[str]:
    """Return the ranges from which a rule admits SSH, or [""] if it admits anything else."""
    ports = rule["IpProtocol"], rule.get("FromPort"), rule.get("ToPort")
    by_name = rule.get("UserIdGroupPairs") or rule.get("PrefixListIds")
    if by_name or ports != ("tcp", access.SSH_PORT, access.SSH_PORT):
        return [""]
    return [
        *(each["CidrIp"] for each in rule.get("IpRanges", ())),
        *(each["CidrIpv6"] for each in rule.get("Ipv6Ranges", ())),
    ]
