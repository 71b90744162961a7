"""Find the region and the account that the config, environment and credentials lead to."""

from contextlib import suppress

from hostler.core.spec import Site
from hostler.errors import AdapterError, Misconfigured
from hostler.providers.ec2.api import Api, filters
from hostler.providers.ec2.faults import code_of


async def look_up(api: Api) -> Site:
    account = await _owner_of_default_groups(api)
    if not account:  # STS comes second, since a private subnet may have no way to it
        with suppress(AdapterError):
            account = (await api.call("get_caller_identity", "sts")).get("Account", "")
    return {"region": api.region, "account": account}


async def _owner_of_default_groups(api: Api) -> str:
    """Return the account's id from its default security groups, which cannot be shared, or ""."""
    named = filters({"group-name": ["default"]})
    try:
        groups = await api.pages("describe_security_groups", "SecurityGroups", Filters=named)
    except Misconfigured as error:
        if code_of(error) != "UnauthorizedOperation":
            raise
        return ""
    owners = {str(group.get("OwnerId", "")) for group in groups}
    return owners.pop() if len(owners) == 1 else ""
