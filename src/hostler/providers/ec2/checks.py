"""Try a pool's launch as a dry run, for `check`."""

import asyncio
from collections.abc import Mapping

from hostler.errors import Misconfigured, NoCapacity
from hostler.providers.checking import unknown
from hostler.providers.ec2.api import Api, Json
from hostler.providers.ec2.faults import code_of, is_unknown_template
from hostler.providers.ec2.launch import Plan
from hostler.providers.port import MachineRequest

_PAUSES = (0.5, 1.0, 2.0, 4.0)  # until all of EC2 knows a new launch template


async def names(api: Api, plan: Plan) -> None:
    """Look up what a launch template may name without existing."""
    if groups := plan.options.security_groups:
        await api.call("describe_security_groups", GroupIds=[*groups])
    if key := plan.template.get("KeyName"):
        try:
            await api.call("describe_key_pairs", KeyNames=[key])
        except Misconfigured as error:
            if code_of(error) == "InvalidKeyPair.NotFound":
                raise unknown("key pair", key) from None
            if code_of(error) != "UnauthorizedOperation":  # only this check needs the permission
                raise


async def launch(api: Api, plan: Plan, trial: MachineRequest, tags: Mapping[str, str]) -> None:
    """Raise unless EC2 would accept the pool's fleets. Its launch template must exist."""
    markets = {"on-demand": [False], "spot-first": [False, True], "spot-only": [True]}
    fleets = [plan.fleet(trial, tags, spot=spot) for spot in markets[plan.options.market]]
    for fleet in fleets:
        await _dry_run(api, "create_fleet", fleet)
    if "IamInstanceProfile" in plan.template:
        await _role(api, plan, fleets[0])


async def _role(api: Api, plan: Plan, fleet: Json) -> None:
    """Try the instance profile, which a fleet's dry run does not look at."""
    choice = fleet["LaunchTemplateConfigs"][0]["Overrides"][0]
    request = {key: choice[key] for key in ("ImageId", "InstanceType", "SubnetId") if key in choice}
    if interfaces := plan.template.get("NetworkInterfaces"):
        subnet = {"SubnetId": request.pop("SubnetId")} if "SubnetId" in request else {}
        request["NetworkInterfaces"] = [each | subnet for each in interfaces]
    request |= {
        "LaunchTemplate": {"LaunchTemplateName": plan.template_name, "Version": "1"},
        "MinCount": 1,
        "MaxCount": 1,
        "TagSpecifications": [
            t for t in fleet["TagSpecifications"] if t["ResourceType"] != "fleet"
        ],
    }
    try:
        await _dry_run(api, "run_instances", request)
    except Misconfigured as error:
        # hostler never sends this request, so its other faults say nothing of a fleet.
        if "PassRole" in str(error) or "iaminstanceprofile" in str(error).lower():
            raise


async def _dry_run(api: Api, operation: str, request: Json) -> None:
    for pause in (*_PAUSES, None):
        try:
            await api.call(operation, DryRun=True, **request)
        except NoCapacity:
            return
        except Misconfigured as error:
            if code_of(error) == "DryRunOperation":
                return
            if pause is None or not is_unknown_template(error):
                raise
            await asyncio.sleep(pause)
        else:
            return
