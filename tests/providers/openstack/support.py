import pytest
import yaml

from hostler.providers.openstack import OpenStack
from tests.providers.keyed import ChangingHarness

QUIET_SDK = pytest.mark.filterwarnings("ignore:Support for InfluxDB")


def clouds_file(directory, credential, name="clouds.yaml", **keys):
    cloud = {"auth_type": "v3applicationcredential", "auth": credential, **keys}
    path = directory / name
    path.write_text(yaml.safe_dump({"clouds": {"test": cloud}}))
    return path


def provider_keys(path, **keys):
    names = {"image": "debian", "flavor": "small", "networks": ["builds"]}
    return {"kind": "openstack", "clouds_file": path, **names, **keys}


class OpenStackHarness(ChangingHarness):
    runs_scripts = False

    def __init__(self, directory, credential):
        super().__init__(OpenStack, provider_keys(clouds_file(directory, credential)), directory)
