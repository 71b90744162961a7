"""Check options against the SDK's own description of the EC2 API."""

from difflib import get_close_matches
from functools import cache
from typing import Any

from botocore.loaders import Loader
from botocore.model import ServiceModel
from botocore.validate import ParamValidator

FLEET = "CreateFleetRequest"
TEMPLATE = "RequestLaunchTemplateData"
OVERRIDE = "FleetLaunchTemplateOverridesRequest"
# It keeps what it has read. EC2's description is large, so every client shares this one.
LOADER = Loader()


@cache
def _model() -> Any:
    return ServiceModel(LOADER.load_service_model("ec2", "service-2"))


def check(options: dict[str, Any], shape_name: str) -> None:
    """Raise a `ValueError` for an unknown key or a value of the wrong type."""
    shape = _model().shape_for(shape_name)
    for key, value in options.items():
        if key not in shape.members:
            close = get_close_matches(key, shape.members, 1)
            hint = f'; did you mean "{close[0]}"?' if close else ""
            raise ValueError(f'EC2 has no option "{key}" here{hint}')
        report = ParamValidator().validate(value, shape.members[key])
        if report.has_errors():
            raise ValueError(f"{key}: {report.generate_report().splitlines()[0][:300]}")


def as_request(fields: dict[str, Any], shape_name: str) -> dict[str, Any]:
    """Return the fields that such a request takes, without others, as those that EC2 writes."""
    return dict(_pruned(fields, _model().shape_for(shape_name)))


def _pruned(value: Any, shape: Any) -> Any:
    if shape.type_name == "structure":
        return {k: _pruned(v, shape.members[k]) for k, v in value.items() if k in shape.members}
    if shape.type_name == "list":
        return [_pruned(item, shape.member) for item in value]
    return value
