"""Chooses a provider from a gitlab-runner's executor, fleeting plugin or machine driver."""

import re

from hostler.onboarding.config_builder import Key
from hostler.onboarding.importers import common
from hostler.onboarding.importers.placeholders import FILL_IN
from hostler.onboarding.importers.result import Result
from hostler.onboarding.importers.source import Source

EXECUTORS = ("shell", "docker", "kubernetes", "instance", "docker-autoscaler", "docker+machine")
_NO_IMAGES = (
    "jobs run in the pool's image, and those with `image:` or `services:` fail until the pool has "
    'an engine and executor = "docker"'
)


def provider(
    runner: Source, scaler: Source, machine: Source, executor: str, pool: Key, result: Result
) -> Key:
    if executor in ("shell", "docker"):
        kind = "local" if executor == "shell" else "docker"
        table, _ = result.shared("providers", kind, kind)
        result.builder.put((*table, "kind"), kind, "no isolation" if kind == "local" else "")
        return table
    if executor == "kubernetes":
        result.change(runner, "executor", _NO_IMAGES)
        return _kubernetes(runner.table("kubernetes"), pool, result)
    if executor == "docker+machine":
        name, settings = machine.text("MachineDriver") or "", _options(machine)
        machine.skip("MachineName")
        result.copy(pool, settings, registry_mirror="engine_registry_mirror")
    else:
        name, settings = scaler.text("plugin") or "", scaler.table("plugin_config")
    cloud = re.sub(r".*/|fleeting-plugin-|:[^/]*$", "", name.lower())
    table = result.new("providers", {"amazonec2": "aws"}.get(cloud, cloud))
    if cloud in ("aws", "amazonec2"):
        _ec2(settings, table, pool, cloud == "aws", result)
    elif cloud == "hetzner":
        _hetzner(settings, table, pool, result)
    elif cloud == "openstack":
        _openstack(settings, table, pool, result)
    else:
        result.leave_whole(settings, "hostler reaches this cloud through one of GARM's providers")
        common.garm_provider(result, table, "gcp" if cloud.startswith("google") else table[1])
        _image_and_size(pool, None, None, result)
    return table


def _options(machine: Source) -> Source:
    """Parse MachineOptions: "amazonec2-vpc-id=x" sets "vpc_id". Repeats are joined by commas."""
    options: dict[str, str] = {}
    entries = machine.value("MachineOptions") or []
    for entry in entries if isinstance(entries, list) else [entries]:
        flag, equals, value = re.split(r"(=|\s|$)", str(entry).strip().lstrip("-"), maxsplit=1)
        key = re.sub(r"^(amazonec2|hetzner|openstack)-", "", flag).replace("-", "_")
        options[key] = f"{options[key]},{value}" if key in options else value if equals else "true"
    return machine.adopt(machine.inner(options, "MachineOptions"))


def _image_and_size(pool: Key, image: str | None, size: str | None, result: Result) -> None:
    result.put_or_guess((*pool, "image"), image, FILL_IN, "the machines' image")
    result.put_or_guess((*pool, "size"), size, FILL_IN, "the machines' type")


def _ec2(settings: Source, table: Key, pool: Key, in_a_group: bool, result: Result) -> None:
    result.builder.put((*table, "kind"), "ec2")
    result.copy(table, settings, region="region", profile="profile")
    if in_a_group:
        result.leave(
            settings, "name", "hostler launches instances itself, with no Auto Scaling group"
        )
        what = "the launch template of the Auto Scaling group; also set `subnets`"
        result.guess((*table, "launch_template"), FILL_IN, what)
        return
    _image_and_size(pool, settings.text("ami"), settings.text("instance_type"), result)
    result.put((*table, "subnets"), settings.words("subnet_id"), settings.place("subnet_id"))
    result.copy(
        table,
        settings,
        instance_profile="iam_instance_profile",
        key_name="keypair_name",
        kms_key="volume_kms_key",
        endpoint="endpoint",
    )
    if settings.text("iam_instance_profile"):  # its jobs had the role
        result.builder.put((*table, "metadata_for_jobs"), True)
    result.leave(settings, "security_group", "give the groups' ids in `security_groups`")
    if settings.raw("secret_key") or settings.raw("access_key"):
        settings.skip("access_key")
        result.secret((*table, "access_key_id"), "AWS_ACCESS_KEY_ID", "the AWS key's id")
        result.secret((*table, "secret_access_key"), "AWS_SECRET_ACCESS_KEY", "the AWS key")
    result.put((*table, "market"), "spot-only" if settings.flag("request_spot_instance") else None)
    result.put((*table, "public_ip"), False if settings.flag("private_address_only") else None)
    size = settings.count("root_size")
    result.put((*table, "disk_size"), size and f"{size}GiB", settings.place("root_size"))
    words = [word.strip() for word in (settings.text("tags") or "").split(",")]  # a value may be ""
    tags = dict(zip(words[::2], words[1::2], strict=False))
    result.put((*table, "tags"), tags, settings.place("tags"))


def _hetzner(settings: Source, table: Key, pool: Key, result: Result) -> None:
    result.builder.put((*table, "kind"), "hetzner")
    settings.skip("token", "api_token", "name")
    result.secret((*table, "token"), "HCLOUD_TOKEN", "the Hetzner project's API token")
    result.put_or_guess((*pool, "image"), settings.text("image"), FILL_IN, "the machines' image")
    types = settings.words("server_type")
    result.put_or_guess((*table, "server_types"), types, [FILL_IN], "the machines' type")
    result.put(
        (*table, "locations"), settings.words("location") + settings.words("server_location")
    )
    networks = settings.words("private_networks") + settings.words("networks")
    result.put((*table, "networks"), networks)
    result.copy(table, settings, labels="labels", endpoint="endpoint")
    result.copy(table, settings, placement_group="placement_group")
    result.put((*table, "firewalls"), settings.words("firewalls"), settings.place("firewalls"))
    for ours, *theirs in (
        ("ipv4", "public_ipv4_disabled", "disable_public_ipv4", "disable_public"),
        ("ipv6", "public_ipv6_disabled", "disable_public_ipv6", "disable_public"),
    ):
        for key in filter(settings.flag, theirs):
            result.put((*table, ours), False, settings.place(key))
    reason = "hostler makes no Hetzner volumes; choose `server_types` with a larger disk"
    result.leave(settings, "volume_size", reason)


def _openstack(settings: Source, table: Key, pool: Key, result: Result) -> None:
    result.builder.put((*table, "kind"), "openstack")
    settings.skip("name")
    what = "the cloud's name in clouds.yaml"
    result.put_or_guess((*table, "cloud"), settings.text("cloud"), FILL_IN, what)
    result.copy(table, settings, clouds_file="clouds_config", region="region")
    spec = settings.table("server_spec") if "server_spec" in settings else settings
    image = next(filter(None, map(spec.text, ("imageRef", "image_name", "image_id"))), None)
    size = next(filter(None, map(spec.text, ("flavorRef", "flavor_name", "flavor_id"))), None)
    _image_and_size(pool, image, size, result)
    networks = [each.text("uuid") for each in spec.tables("networks")]
    networks += spec.words("net_id") + spec.words("net_name") + spec.words("network_names")
    result.put((*table, "networks"), list(filter(None, networks)))
    groups = spec.words("security_groups") + spec.words("sec_groups")
    result.put((*table, "security_groups"), groups)
    result.copy(table, spec, zone="availability_zone")
    result.copy(table, spec, key_name="keypair_name" if "keypair_name" in spec else "key_name")
    for holder in (settings, spec):
        disk = holder.count("volume_size")
        result.put((*table, "volume_size"), disk and f"{disk}GiB", holder.place("volume_size"))
        result.copy(table, holder, volume_type="volume_type")
    if result.builder.get(*table, "volume_size"):
        settings.skip("boot_from_volume")


def _kubernetes(settings: Source, pool: Key, result: Result) -> Key:
    table = result.new("providers", "cluster")
    result.builder.put((*table, "kind"), "kubernetes", "outside a pod, set `kubeconfig`")
    result.copy(table, settings, namespace="namespace")
    result.copy(pool, settings, image="image")
    resources = {
        f"{bound}s": amounts
        for bound in ("request", "limit")
        if (amounts := {k: v for k in ("cpu", "memory") if (v := settings.text(f"{k}_{bound}"))})
    }
    spec = {
        "containers": resources and [{"name": "runner", "resources": resources}],
        "nodeSelector": settings.value("node_selector"),
        "serviceAccountName": settings.text("service_account"),
        "imagePullSecrets": [{"name": name} for name in settings.words("image_pull_secrets")],
    }
    given = {key: value for key, value in spec.items() if value}
    marks = {k: v for k in ("labels", "annotations") if (v := settings.value(f"pod_{k}"))}
    template = {key: part for key, part in (("metadata", marks), ("spec", given)) if part}
    result.put((*table, "template"), template, settings.place())
    return table
