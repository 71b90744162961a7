"""Adds each forge's private CA to its pools' `ca_bundle`, so that their runners can connect."""

from collections.abc import Mapping

from pydantic import ValidationError

from hostler.config.machine_profile import MachineProfileConfig
from hostler.config.models import PoolConfig
from hostler.config.problems import Problems
from hostler.forges.port import ForgeConfig
from hostler.util.http_client import first_reason

_END = "-----END CERTIFICATE-----\n"


def trusting_forges(
    pools: Mapping[str, PoolConfig], forges: Mapping[str, ForgeConfig], problems: Problems
) -> dict[str, PoolConfig]:
    bundles = {name: _bundle(name, forge, problems) for name, forge in forges.items()}
    trusting = {}
    for name, pool in pools.items():
        joined = pool.ca_bundle + "".join(bundles.get(forge, "") for forge in pool.forges)
        bundle = "".join(each + _END for each in dict.fromkeys(joined.split(_END)[:-1]))
        trusting[name] = pool.model_copy(update={"ca_bundle": bundle}) if bundle else pool
    return trusting


def _bundle(name: str, forge: ForgeConfig, problems: Problems) -> str:
    if forge.ca_file is None:
        return ""
    try:
        return MachineProfileConfig.model_validate({"ca_bundle": forge.ca_file}).ca_bundle
    except ValidationError as error:
        problems.error(("forges", name, "ca_file"), first_reason(error))
        return ""
