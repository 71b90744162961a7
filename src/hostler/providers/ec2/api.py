"""Call AWS through boto3. It blocks, so each provider has its own threads."""

import asyncio
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import boto3
from botocore import exceptions as sdk
from botocore.config import Config
from botocore.parsers import ResponseParserError
from botocore.session import Session

from hostler.errors import Misconfigured, OutcomeUnknown, Unavailable
from hostler.providers.ec2 import faults, shapes
from hostler.providers.ec2.config import Ec2Config
from hostler.providers.ec2.rate_limits import limiter_for

Json = dict[str, Any]

CONCURRENCY = 64  # of each kind of call
PAGE = 1000
_SHORT_PAGES = {
    "describe_instance_types": 100,
    "describe_launch_templates": 200,
    "get_products": 100,
}
READ_TIMEOUT = 40
PRICING = "pricing"
# Only a few regions serve the price list, each for all the regions of its partition.
_PRICING_REGIONS = {"aws": "us-east-1", "aws-cn": "cn-northwest-1"}
_THREADS = CONCURRENCY + 16  # only creates are not batched
# Whether a call whose reply was lost may have changed a machine or an image.
_WRITES = {
    "create_fleet",
    "terminate_instances",
    "stop_instances",
    "start_instances",
    "create_image",
    "deregister_image",
    "delete_snapshot",
}
_NEVER_SENT = (
    sdk.EndpointConnectionError,
    sdk.ConnectTimeoutError,
    sdk.ProxyConnectionError,
    sdk.CredentialRetrievalError,
)


class Api:
    def __init__(self, config: Ec2Config) -> None:
        self._config = config
        account = config.endpoint, config.region, config.profile, config.access_key_id
        self.limits = limiter_for(account, config.request_share)
        self._threads: ThreadPoolExecutor | None = None
        self._clients: dict[str, Any] = {}
        self._making = threading.Lock()

    async def call(self, operation: str, service: str = "ec2", **parameters: Any) -> Json:
        await self.limits.take_turn(operation, len(parameters.get("InstanceIds", "1")))
        self._threads = self._threads or ThreadPoolExecutor(_THREADS, "ec2")
        return await asyncio.get_running_loop().run_in_executor(
            self._threads, self._send, service, operation, parameters
        )

    async def pages(
        self, operation: str, key: str, service: str = "ec2", **parameters: Any
    ) -> list[Any]:
        """Return the items of every page. A page may be short or empty without being the last."""
        items: list[Any] = []
        size = _SHORT_PAGES.get(operation, PAGE)
        while True:
            page = await self.call(operation, service, MaxResults=size, **parameters)
            if key not in page:
                raise Unavailable(f"{_title(operation)}: the answer is not EC2's")
            items += page[key]
            if not page.get("NextToken"):
                return items
            parameters["NextToken"] = page["NextToken"]

    @property
    def region(self) -> str:
        """Return the region that the SDK has resolved, or "" before the first call."""
        return str(self._clients["ec2"].meta.region_name) if "ec2" in self._clients else ""

    def close(self) -> None:
        threads, self._threads = self._threads, None
        if threads:
            threads.shutdown(wait=False, cancel_futures=True)
        for client in list(self._clients.values()):
            client.close()

    def _send(self, service: str, operation: str, parameters: Json) -> Json:
        what, write = _title(operation), operation in _WRITES
        try:
            return dict(getattr(self._client(service), operation)(**parameters))
        except sdk.ClientError as error:
            said = error.response.get("Error", {})
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
            # It may be the call that assumes a profile's role.
            ours = error.operation_name == what
            code, message = said.get("Code") or "", said.get("Message") or ""
            refusal = faults.refused(
                error.operation_name, code, message, write=write and ours, status=status
            )
        except _NEVER_SENT as error:
            raise Unavailable(f"{what}: {error}") from None
        except sdk.NoCredentialsError:
            raise Misconfigured(
                "no AWS credentials were found; set `profile`, or `access_key_id` and "
                "`secret_access_key`, or give this host a role"
            ) from None
        except sdk.NoRegionError:
            raise Misconfigured("set `region`") from None
        except sdk.SSLError as error:
            kind = OutcomeUnknown if write else Unavailable
            raise (Misconfigured if "CERTIFICATE" in str(error) else kind)(str(error)) from None
        except (sdk.HTTPClientError, sdk.ConnectionError, ResponseParserError) as error:
            kind = OutcomeUnknown if write else Unavailable
            raise kind(f"{what}: no usable answer ({type(error).__name__})") from None
        except sdk.ParamValidationError as error:
            cause = " ".join(str(error).split())[:200]
            raise Misconfigured(f"{what}: {cause}; is boto3 up to date?") from None
        except sdk.BotoCoreError as error:
            raise Misconfigured(f"{what}: {error}") from None
        raise refusal

    def _client(self, service: str) -> Any:
        with self._making:
            if service not in self._clients:
                self._clients[service] = self._make_client(service)
            return self._clients[service]

    def _make_client(self, service: str) -> Any:
        config = self._config
        key, secret = config.access_key_id, config.secret_access_key
        base = Session()
        base.register_component("data_loader", shapes.LOADER)
        session = boto3.Session(
            botocore_session=base,
            aws_access_key_id=key and key.get_secret_value(),
            aws_secret_access_key=secret and secret.get_secret_value(),
            profile_name=config.profile,
            region_name=config.region,
        )
        # A client made without credentials would never look for them again.
        if session.get_credentials() is None:
            raise sdk.NoCredentialsError
        settings = Config(
            retries={"total_max_attempts": 1},  # the core decides when to try again, and where
            connect_timeout=10,
            read_timeout=READ_TIMEOUT,
            max_pool_connections=_THREADS,
            user_agent_extra="hostler",
        )
        region = session.region_name
        if service == PRICING:
            if not (region := _PRICING_REGIONS.get(session.get_partition_for_region(region))):
                raise Misconfigured("AWS serves no price list for this region")
            # A private network often has no way to it, and an exit waits for every thread.
            settings = settings.merge(Config(connect_timeout=2, read_timeout=10))
        return session.client(service, region, endpoint_url=config.endpoint, config=settings)


def filters(wanted: dict[str, Any]) -> list[Json]:
    return [{"Name": name, "Values": list(values)} for name, values in wanted.items()]


def tag_list(tags: Mapping[str, str]) -> list[Json]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def tag_of(resource: Json, key: str) -> str:
    return next((tag["Value"] for tag in resource.get("Tags", ()) if tag["Key"] == key), "")


def _title(operation: str) -> str:
    return operation.title().replace("_", "")
