"""Read clouds.yaml and log in, through openstacksdk. Every function here blocks."""

import re
import threading
import time
from pathlib import Path
from typing import Any

import yaml
from keystoneauth1 import exceptions
from keystoneauth1.session import TCPKeepAliveAdapter
from openstack.config import OpenStackConfig as Loader
from openstack.exceptions import SDKException

from hostler.core.spec import Site
from hostler.errors import AdapterError, Misconfigured, Unavailable
from hostler.providers.clouds import without_login
from hostler.providers.openstack import errors
from hostler.providers.openstack.config import OpenStackConfig

# Catalogs give some endpoints with a version, some without, and some with an older one.
VERSIONS = {"compute": "v2.1", "image": "v2", "network": "v2.0", "block-storage": "v3"}
# Calls that come together share one refusal, since Keystone may lock an account after a few.
REFUSAL_STANDS = 5.0


class Login:
    def __init__(self, config: OpenStackConfig, connections: int) -> None:
        self._config = config
        self._connections = connections
        self._lock = threading.Lock()
        self._region: Any = None
        self._failure: tuple[float, AdapterError] | None = None

    def prepare(self, service: str) -> tuple[Any, str, dict[str, str]]:
        """Return the session, the service's URL, and headers that hold a fresh token."""
        asked_at = time.monotonic()
        with self._lock:
            if self._failure and asked_at < self._failure[0]:
                raise self._failure[1].with_traceback(None)
            try:
                self._region = self._region or self._load()
                session = self._region.get_session()
                headers = session.get_auth_headers() or {}
                return session, self._url(service), dict(headers)
            except exceptions.ClientException as error:
                failure = _login_failure(error)
            except OSError as error:
                failure = Misconfigured(f"cannot log in: {errors.plain(error)}")
            lasts = REFUSAL_STANDS if isinstance(failure, Misconfigured) else 0.0
            self._failure = time.monotonic() + lasts, failure
            self._region = None  # so that a fixed clouds.yaml is read
            raise failure

    def site(self, service: str) -> Site:
        session, url, _ = self.prepare(service)
        region = self._region  # another thread's failure may clear it
        try:
            project = session.get_project_id()
        except exceptions.ClientException as error:
            raise _login_failure(error) from None
        return {
            f"{service} endpoint": without_login(url),
            "region": (region and region.get_region_name(service)) or "",
            "project": project or "",
        }

    def close(self) -> None:
        if region := self._region:
            region.get_session().session.close()

    def _load(self) -> Any:
        place = self._config.clouds_file or "clouds.yaml"
        try:
            region = _read_cloud(self._config)
            region.config["api_timeout"] = self._config.timeout
            session = region.get_session()
        except (SDKException, exceptions.AuthPluginException) as error:
            raise Misconfigured(f"cannot log in by {place}: {errors.plain(error)}") from None
        except (yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError):
            raise Misconfigured(f"{place} is not laid out as a clouds.yaml") from None
        for scheme in ("http://", "https://"):
            session.session.mount(scheme, TCPKeepAliveAdapter(pool_maxsize=self._connections))
        return region

    def _url(self, service: str) -> str:
        region = self._region
        session = region.get_session()
        if not (url := region.get_endpoint(service)):
            where = region.get_region_name(service) or None
            try:
                url = session.auth.get_access(session).service_catalog.url_for(
                    service_type=service,
                    interface=region.get_interface(service) or "public",
                    region_name=where,
                )
            except exceptions.CatalogException:
                raise Misconfigured(
                    f"the catalog has no {service} service in {where or 'any region'}"
                ) from None
        if "project_id)s" in url:
            url = re.sub(r"[%$]\(project_id\)s", session.get_project_id(), url)
        return versioned(url, VERSIONS[service])


def versioned(url: str, version: str) -> str:
    """Return an endpoint's URL with this API version, in place of any that it has."""
    url, found = re.subn(r"(?<!/)/v\d(\.\d)?(?=/|$)", f"/{version}", url.rstrip("/"), count=1)
    return url if found else f"{url}/{version}"


def _read_cloud(config: OpenStackConfig) -> Any:
    keys: dict[str, Any] = {"region_name": config.region} if config.region else {}
    if config.ca_file:
        keys["cacert"] = str(config.ca_file)
    if secret := config.application_credential_secret:
        auth = {
            "auth_url": config.auth_url,
            "application_credential_id": config.application_credential_id,
            "application_credential_secret": secret.get_secret_value(),
        }
        loader = Loader(load_yaml_config=False, load_envvars=False, app_name="hostler")
        return loader.get_one(auth_type="v3applicationcredential", auth=auth, **keys)
    if path := config.clouds_file:
        beside = [str(path.with_name(name)) for name in ("secure.yaml", "secure.yml")]
        for file in (path, *filter(Path.exists, map(Path, beside))):
            _check_readable(file)
        loader = Loader([str(path)], secure_files=beside, load_envvars=False, app_name="hostler")
    else:
        loader = Loader(app_name="hostler")
    clouds = ", ".join(sorted(set(loader.get_cloud_names()) - {"defaults"}))
    source = path or loader.config_filename or "clouds.yaml"
    if not clouds:
        raise Misconfigured(
            f"{path} has no clouds"
            if path
            else "found no clouds.yaml and no OS_ variables; set `clouds_file` or `auth_url`"
        )
    if (config.cloud or loader.default_cloud) not in loader.get_cloud_names():
        raise Misconfigured(f"set `cloud` to one of those in {source}: {clouds}")
    return loader.get_one(config.cloud, **keys)


def _check_readable(path: Path) -> None:
    """Raise for a file that cannot be read or parsed, which the SDK's loader would pass over."""
    try:
        yaml.safe_load(path.read_text("utf-8"))
    except OSError as error:
        raise Misconfigured(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise Misconfigured(f"{path} is not UTF-8 text") from None
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)  # the error's own text may quote a secret
        where = f" at line {mark.line + 1}" if mark else ""
        raise Misconfigured(f"{path} is not valid YAML{where}") from None


def _login_failure(error: Any) -> AdapterError:
    if isinstance(error, exceptions.SSLError):
        return Misconfigured(f"cannot trust Keystone (see `ca_file`): {errors.plain(error)}")
    if isinstance(error, exceptions.ConnectionError | exceptions.DiscoveryFailure):
        return Unavailable(f"cannot reach Keystone: {errors.plain(error)}")
    status = getattr(error, "http_status", 0)
    if status in (400, 401, 403, 404):  # an unknown application credential is a 404
        return Misconfigured(f"Keystone refuses the credentials ({status})")
    if status and error.response is not None:
        return errors.refusal("Keystone", status, error.response.headers, "", writes=False)
    if isinstance(error, exceptions.AuthPluginException | exceptions.AuthorizationFailure):
        return Misconfigured(f"cannot log in: {errors.plain(error)}")
    return Unavailable(f"cannot log in: {errors.plain(error)}")
