"""List and delete the launch templates and security groups that hostler has made."""

from functools import partial

from hostler.adapters import Resource
from hostler.errors import AdapterError
from hostler.providers.ec2.api import Api, filters, tag_of
from hostler.providers.ec2.config import INSTALLATION_TAG
from hostler.providers.ec2.faults import code_of

# Each kind, with the key of its list and the start of the keys of its id and name.
_KINDS = {
    "launch template": ("LaunchTemplates", "LaunchTemplate"),
    "security group": ("SecurityGroups", "Group"),
}


async def made_for(api: Api, installation: str) -> list[Resource]:
    found, ours = [], filters({f"tag:{INSTALLATION_TAG}": [installation]})
    for kind, (key, field) in _KINDS.items():
        noun = kind.replace(" ", "_")
        for each in await api.pages(f"describe_{noun}s", key, Filters=ours):
            if tag_of(each, INSTALLATION_TAG) == installation:
                delete = partial(_delete, api, f"delete_{noun}", f"{field}Id", each[f"{field}Id"])
                found.append(Resource(kind, each[f"{field}Name"], delete))
    return found


async def _delete(api: Api, operation: str, key: str, ref: str) -> bool:
    try:
        await api.call(operation, "ec2", **{key: ref})
    except AdapterError as error:
        if code_of(error) == "DependencyViolation":
            return False
        if "NotFound" not in code_of(error):
            raise
    return True
