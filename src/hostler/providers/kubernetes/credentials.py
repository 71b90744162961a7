"""Find the cluster and its credentials, in a kubeconfig or a service account, with lightkube."""

import hashlib
import ssl
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import httpx2
import msgspec
from lightkube import ConfigError, KubeConfig
from lightkube.config.client_adapter import ConnectionParams
from lightkube.config.kubeconfig import SERVICE_ACCOUNT, SingleConfig
from lightkube.config.models import Cluster, Context, User

from hostler.core.spec import FINGERPRINT, Site
from hostler.errors import Misconfigured
from hostler.providers.clouds import without_login
from hostler.providers.kubernetes.config import KubernetesConfig
from hostler.providers.kubernetes.template import Json, read_yaml

MAX_KUBECONFIG_BYTES = 4 * 1024 * 1024
_EXEC_API = "client.authentication.k8s.io"


class Connection(NamedTuple):
    client: httpx2.AsyncClient
    namespace: str
    server_name: str | None  # that its certificate is for, if it is not the URL's
    site: Site


def connect(config: KubernetesConfig, timeout: float) -> Connection:
    """Return a client for the cluster. This reads files, and makes no request."""
    try:
        chosen, cluster = _from_file(config) if config.kubeconfig else (_from_our_pod(), {})
        nearby = urlsplit(chosen.cluster.server).hostname in ("localhost", "127.0.0.1", "::1")
        parameters = ConnectionParams(
            timeout=httpx2.Timeout(timeout),
            trust_env=bool(config.kubeconfig) and not nearby,
            proxy=cluster.get("proxy-url"),
        )
        namespace = config.namespace or chosen.namespace.strip()
        # The caller bounds its calls, and the client's own bound of 100 would time them out.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=config.concurrency)
        options = parameters.httpx_params(chosen)
        # Python 3.13 sets this, and so refuses CAs that kubectl accepts, such as MicroK8s's.
        options["verify"].verify_flags &= ~ssl.VERIFY_X509_STRICT
        client = httpx2.AsyncClient(**options, limits=limits)
        site = {"API server": without_login(chosen.cluster.server), "namespace": namespace}
        site[FINGERPRINT] = _authority(chosen)
        return Connection(client, namespace, cluster.get("tls-server-name"), site)
    except (ConfigError, ValueError, ImportError, httpx2.InvalidURL) as error:
        raise Misconfigured(f"{config.kubeconfig or 'the service account'}: {error}") from None
    except OSError as error:
        raise Misconfigured(
            f"{config.kubeconfig or 'the service account'}: cannot load a certificate or key"
            f" that it names: {error.strerror or error}"
        ) from None


def _authority(chosen: SingleConfig) -> str:
    """Return a digest of the cluster's CA.

    It tells apart clusters that have the same address, as they do from a pod or through a tunnel.
    """
    data, file = (
        (chosen.cluster.certificate_auth_data or "").encode(),
        chosen.cluster.certificate_auth,
    )
    if file and not data and not chosen.cluster.insecure:
        data = Path(chosen.abs_file(file)).read_bytes()
    return hashlib.sha256(data).hexdigest()[:12] if data else ""


def _from_our_pod() -> SingleConfig:
    try:
        chosen = KubeConfig.from_service_account(SERVICE_ACCOUNT).get()
    except (ConfigError, KeyError):
        # kubectl's own default follows whichever cluster its user last switched to.
        raise Misconfigured(
            'not in a pod with a service account; set `kubeconfig`, such as to "~/.kube/config"'
        ) from None
    assert chosen
    return chosen


def _from_file(config: KubernetesConfig) -> tuple[SingleConfig, Json]:
    assert config.kubeconfig
    document = read_yaml(config.kubeconfig, MAX_KUBECONFIG_BYTES)
    names = [str(entry.get("name")) for entry in _entries(document, "context")]
    if not config.context and len(names) > 1:  # kubectl switches the current one
        raise ValueError(
            f"has several contexts; set the provider's `context` to one of: {', '.join(names)}"
        )
    if not (name := config.context or document.get("current-context")):
        raise ValueError("has no current-context; set the provider's `context`")
    context = _entry(document, "context", name)
    cluster = _entry(document, "cluster", context.get("cluster"))
    user = _entry(document, "user", context.get("user"))
    if not str(cluster.get("server")).startswith(("https://", "http://")):
        raise ValueError(f'the cluster of context "{name}" needs a `server` URL')
    if impersonated := [key for key in user if key == "as" or str(key).startswith("as-")]:
        raise ValueError(f"impersonation (`{impersonated[0]}`) is not supported")
    if isinstance(user.get("tokenFile"), str):
        user["tokenFile"] = str(config.kubeconfig.parent / user["tokenFile"])
    if isinstance(plugin := user.get("exec"), dict):
        _adapt_plugin(plugin, config)
    try:
        parts = msgspec.convert((context, cluster, user), tuple[Context, Cluster, User])
    except msgspec.ValidationError as error:
        raise ValueError(f'context "{name}" is not as kubectl writes it: {error}') from None
    return SingleConfig(name, *parts, config.kubeconfig), cluster


def _entries(document: Json, kind: str) -> list[Json]:
    listed = document.get(f"{kind}s")
    return [e for e in listed if isinstance(e, dict)] if isinstance(listed, list) else []


def _entry(document: Json, kind: str, name: Any) -> Json:
    entries = _entries(document, kind)
    for entry in entries:
        if entry.get("name") == name and isinstance(entry.get(kind), dict):
            return {key: value for key, value in entry[kind].items() if value not in (None, "")}
    known = ", ".join(str(entry.get("name")) for entry in entries) or "none"
    raise ValueError(f'has no {kind} "{name}"; it has {known}')


def _adapt_plugin(plugin: Json, config: KubernetesConfig) -> None:
    """Change a credential plugin's entry so that lightkube runs it as kubectl would.

    lightkube knows only v1beta1, which has the same fields as v1.
    """
    assert config.kubeconfig
    call = (
        f'{{"apiVersion":"{plugin.get("apiVersion")}","kind":"ExecCredential",'
        '"spec":{"interactive":false}}'
    )
    if isinstance(env := plugin.get("env") or [], list):
        plugin["env"] = [*env, {"name": "KUBERNETES_EXEC_INFO", "value": call}]
    if plugin.get("apiVersion") == f"{_EXEC_API}/v1":
        plugin["apiVersion"] = f"{_EXEC_API}/v1beta1"
    if "/" in str(plugin.get("command")):
        plugin["command"] = str(config.kubeconfig.parent / str(plugin["command"]))
