"""Turns an ARC runner's pod into a template for hostler, whose guest and engine replace ARC's."""

import re
from typing import Any

from hostler.onboarding.config_builder import Key
from hostler.onboarding.importers.result import Result
from hostler.onboarding.importers.source import Source
from hostler.providers.kubernetes.manifests import BUILT_IN_SIZE, MAIN_CONTAINER
from hostler.providers.kubernetes.sidecar import NAME as SIDECAR

RUNNER = "runner"  # the container that ARC runs jobs in
NO_HOOKS = 'container hooks are not supported; for jobs with containers, set `docker` to "private"'

_WORK_VOLUME = "hostler-work"
_WORK = re.compile(r".*/_work/?|/runner/?")
# Where a runner and an engine of its own meet.
_OF_THE_ENGINE = re.compile(r"(/var)?/run(/docker|/user/\d+)?/?|/certs.*|.*/externals/?")
_ENGINE_VARIABLES = re.compile(r"DOCKER_(HOST|TLS.*|CERT_PATH)|RUNNER_WAIT_FOR_DOCKER.*")
_HOOK_VARIABLES = re.compile(r"ACTIONS_RUNNER_(CONTAINER_HOOK.*|POD_NAME|REQUIRE_JOB_CONTAINER)")
_USUAL_ARGUMENTS = re.compile(r"dockerd.*|--(host|group|mtu|registry-mirror)=.*|.*entrypoint.sh")
_UNFIT_ENGINE = re.compile(r"rootless|:(1\d|2[0-3])\b|^(docker.io/(library/)?)?docker(:dind)?$")

Json = dict[str, Any]


def cluster(result: Result, namespace: str | None, origin: str) -> Key:
    provider, first = result.shared("providers", "cluster", namespace)
    if first:
        result.builder.put((*provider, "kind"), "kubernetes", "outside a pod, set `kubeconfig`")
        result.put((*provider, "namespace"), namespace, origin)
    return provider


def node_label(template: Source, name: str) -> object:
    """Return what the pod asks of its node's `os` or `arch`."""
    nodes = template.below("spec", "nodeSelector")
    nodes.skip_all()
    return nodes.raw(f"kubernetes.io/{name}") or nodes.raw(f"beta.kubernetes.io/{name}")


def translate(template: Source, image: str, pool: Key, options: Key, result: Result) -> None:
    """Set the pool's image, engine and pod template. `image` is ARC's default."""
    spec = template.table("spec")
    lists = {key: spec.tables(key) for key in ("containers", "initContainers")}
    runner = next((each for each in lists["containers"] if each.raw("name") == RUNNER), None)
    runner = runner or spec.inner({"name": RUNNER})
    others = [each for group in lists.values() for each in group if each is not runner]
    engine = next(filter(_is_engine, others), None)
    result.put((*pool, "image"), runner.text("image") or image, runner.place("image"))
    pod = spec.data | {
        key: [each.data for each in group if each in others and not (engine and _serves(each))]
        for key, group in lists.items()
    }
    main = _runner(runner, bool(engine or result.builder.get(*pool, "docker")), result)
    pod["containers"].insert(0, main)
    if engine:
        pod["initContainers"] += _engine(engine, pool, result)
    _volumes(pod, spec, runner, result)
    _account(pod, spec, result)
    if pod["containers"] == [{"name": RUNNER}]:
        del pod["containers"]
    metadata = template.table("metadata")
    marks = {key: metadata.table(key).data for key in ("labels", "annotations") if key in metadata}
    if len(pod.get("containers", ())) > 1:
        marks["annotations"] = marks.get("annotations", {}) | {MAIN_CONTAINER: RUNNER}
    template.skip_all()
    pod = {key: value for key, value in pod.items() if value != [] and key != "restartPolicy"}
    made = {key: part for key, part in (("metadata", marks), ("spec", pod)) if part}
    result.put((*options, "template"), made, template.place())


def _command(container: Source) -> list[str]:
    parts = (container.raw(key) or [] for key in ("command", "args"))
    return [str(word) for part in parts for word in (part if isinstance(part, list) else [part])]


def _is_engine(container: Source) -> bool:
    command = " ".join(_command(container))
    is_dind = "dind" in str(container.raw("image")) or container.raw("name") in ("dind", "docker")
    return bool(re.search(r"\bdockerd\b", command)) or (
        is_dind and all(word.startswith("-") for word in _command(container))
    )


def _serves(container: Source) -> bool:
    """Whether it is an engine, or copies the runner's `externals` for one."""
    return _is_engine(container) or "/externals" in " ".join(_command(container))


def _mounts(container: Source, with_engine: bool) -> list[Json]:
    def is_replaced(path: str) -> bool:
        return with_engine and bool(_OF_THE_ENGINE.fullmatch(path) or _WORK.fullmatch(path))

    mounts = container.tables("volumeMounts")
    return [each.data for each in mounts if not is_replaced(str(each.raw("mountPath")))]


def _runner(runner: Source, with_engine: bool, result: Result) -> Json:
    if _command(runner) not in ([], ["/home/runner/run.sh"]):
        for key in ("command", "args"):
            result.leave(runner, key, "hostler's guest is the command; put your steps in `setup`")
    variables = []
    for variable in runner.tables("env"):
        if _HOOK_VARIABLES.fullmatch(name := str(variable.raw("name"))):
            result.leave_whole(variable, NO_HOOKS)
        elif not (with_engine and _ENGINE_VARIABLES.fullmatch(name)):
            variables.append(variable.data)
    resources = runner.table("resources")
    named = {key for bound in ("requests", "limits") for key in resources.table(bound).data}
    if unset := [f"{key} {most}" for key, (_, most) in BUILT_IN_SIZE.items() if key not in named]:
        text = f"where it names no amount, a pod is limited to {', '.join(unset)}"
        result.change(runner, "resources", text)
    made = runner.data | {"env": variables, "volumeMounts": _mounts(runner, with_engine)}
    return {k: v for k, v in made.items() if v != [] and k not in ("image", "command", "args")}


def _engine(engine: Source, pool: Key, result: Result) -> list[Json]:
    """Replace the pod's own engine by hostler's. Return what is kept of it, as a container."""
    result.put((*pool, "docker"), "private", engine.place())
    text = (
        "hostler's own privileged sidecar replaces it, and shares the directory that jobs work in"
    )
    result.change(engine, "", text)
    words = _command(engine)
    mirrors = [word.partition("=")[2] for word in words if word.startswith("--registry-mirror=")]
    result.put((*pool, "registry_mirror"), next(iter(mirrors), None), engine.place("args"))
    if not all(map(_USUAL_ARGUMENTS.fullmatch, words)):
        for key in ("command", "args"):
            result.leave(engine, key, "mount an /etc/docker/daemon.json through the `template`")
    image = str(engine.raw("image") or "docker")
    variables = [
        each.data
        for each in engine.tables("env")
        if not re.match(r"DOCKER_(GROUP_GID|TLS_CERTDIR|HOST)", str(each.raw("name")))
    ]
    kept = {
        "image": not _UNFIT_ENGINE.search(image) and image,
        "resources": engine.raw("resources"),
        "env": variables,
        "volumeMounts": _mounts(engine, with_engine=True),
    }
    kept = {key: value for key, value in kept.items() if value}
    return [{"name": SIDECAR} | kept] if kept else []


def _volumes(pod: Json, spec: Source, runner: Source, result: Result) -> None:
    """Keep the volumes that are still mounted. One for each job's files becomes the guest's."""
    containers = (*pod["containers"], *pod["initContainers"])
    mounts = [each.get("volumeMounts") for each in containers]
    mounted = [m for each in mounts if isinstance(each, list) for m in each if isinstance(m, dict)]
    work = [m for m in runner.tables("volumeMounts") if _WORK.fullmatch(str(m.raw("mountPath")))]
    # ARC's chart mounts the volume of this name by itself.
    work_name = work[0].raw("name") if work else "work"
    pod["volumes"] = []
    for volume in spec.tables("volumes"):
        name = volume.raw("name")
        is_mounted = any(each.get("name") == name for each in mounted)
        is_own = volume.raw("ephemeral") or volume.raw("emptyDir")  # and not a plain emptyDir
        if name == work_name and is_own:
            pod["volumes"].append(volume.data | {"name": _WORK_VOLUME})
            for each in (each for each in mounted if each.get("name") == name):
                each["name"] = _WORK_VOLUME
        elif is_mounted:
            pod["volumes"].append(volume.data)
        elif volume.data.keys() - {"name", "emptyDir"}:
            result.leave_whole(volume, "no container that is kept mounts it")
    # ARC's chart adds some volumes by itself, and a RunnerSet's claims are volumes too.
    defined = {_WORK_VOLUME, *(str(volume.get("name")) for volume in pod["volumes"])}
    names = dict.fromkeys(str(each.get("name")) for each in mounted)
    pod["volumes"] += [{"name": name, "emptyDir": {}} for name in names if name not in defined]
    for mount in work:
        if any(mount.data is each for each in mounted):
            result.change(mount, "", "it is still mounted, but jobs work under /hostler")


def _account(pod: Json, spec: Source, result: Result) -> None:
    account = str(pod.get("serviceAccountName", ""))
    if re.search(r"-gha-rs-(no-permission|kube-mode)$", account):  # it goes with ARC's release
        del pod["serviceAccountName"]
    elif account and "automountServiceAccountToken" not in pod:
        pod["automountServiceAccountToken"] = True  # which is not hostler's default
        result.change(spec, "serviceAccountName", "jobs get its token, as they did")
