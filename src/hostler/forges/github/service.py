"""A client of the Actions service, which has the scale sets. It follows actions/scaleset."""

import asyncio
import codecs
import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import jwt
from pydantic import Field, ValidationError

from hostler.errors import Misconfigured, Throttled, Unavailable
from hostler.forges.github.auth import Api
from hostler.forges.github.payloads import Part
from hostler.util.http_client import Http, M, Reply, first_problem

API_VERSION = "6.0-preview"
RENEW_EARLY = 120.0


class Tenant(Part):
    """The service's URL for one scope, and an admin token for it."""

    url: str = Field(pattern="^https?://")
    token: str = Field(min_length=1, repr=False)


def decode(reply: Reply, model: type[M], text: str | None = None) -> M:
    """Parse a reply of the service.

    Nulls are dropped, and keys are lower-cased, as their case varies.
    """

    def lower(fields: dict[str, Any]) -> dict[str, Any]:
        return {key.lower(): value for key, value in fields.items() if value is not None}

    try:
        return model.model_validate(json.loads(text or reply.body, object_hook=lower))
    except ValidationError as error:
        raise reply.garbled(first_problem(error)) from None
    except (ValueError, RecursionError):
        raise reply.garbled("it is not JSON") from None


def raised(reply: Reply, exception: str) -> bool:
    """Return whether the reply names this .NET exception. The status of each error varies."""
    return reply.status >= 400 and f"{exception}Exception".encode() in reply.body


class Service:
    def __init__(self, api: Api) -> None:
        self._api, self.scope = api, api.scope
        # Each scale set holds a connection for its long poll, and a menu may make many sets.
        self._http = Http(api.config.url, ca_file=str(api.config.ca_file or ""), max_connections=0)
        self._tenant: Tenant | None = None
        self._renew_at = self._expires_at = 0.0
        self._connecting = asyncio.Lock()

    async def call(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, str | int] | None = None,
        token: str = "",
        allow: Collection[int] = (),
        **options: Any,
    ) -> Reply:
        """Call the service with the admin token, renewed once if refused, or with `token`."""
        query = {**(params or {}), "api-version": API_VERSION}
        for _ in range(2):
            tenant = await self.connect()
            url = f"{tenant.url.rstrip('/')}/_apis/{path}"
            reply = await self.send(
                method, url, token or tenant.token, params=query, allow=(*allow, 401), **options
            )
            if reply.status != 401 or token:
                return reply
            if self._tenant is tenant:
                self._tenant = None
        raise Unavailable(f"{reply.summary}, to a token that GitHub has just issued")

    async def send(
        self,
        method: str,
        url: str,
        token: str,
        headers: Mapping[str, str] | None = None,
        **options: Any,
    ) -> Reply:
        sent = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        reply = await self._http.call(method, url, headers={**sent, **(headers or {})}, **options)
        return replace(reply, body=reply.body.removeprefix(codecs.BOM_UTF8))

    async def connect(self) -> Tenant:
        """Return the scope's tenant, signing in again shortly before its token expires."""
        async with self._connecting:
            now = self._api.clock()
            if self._tenant is None or now >= self._renew_at:
                try:
                    self._tenant = await self._sign_in()
                except (Unavailable, Throttled):
                    if self._tenant is None or now >= self._expires_at:
                        raise
            return self._tenant

    async def _sign_in(self) -> Tenant:
        api = self._api
        reply = await api.http.call(
            "POST",
            "/actions/runner-registration",
            headers={"Authorization": f"RemoteAuth {await api.registration_token()}"},
            json={"url": api.config.url + api.scope.page, "runner_event": "register"},
            allow=(401, 403, 404),
            write=False,
        )
        if reply.status == 404:
            raise Misconfigured(f'{reply.summary}; if it has no scale sets, set mode = "webhook"')
        if reply.status >= 400:  # a new registration token takes a moment to be known
            raise Unavailable(reply.summary)
        tenant = decode(reply, Tenant)
        try:
            expiry = float(jwt.decode(tenant.token, options={"verify_signature": False})["exp"])
        except (jwt.PyJWTError, KeyError, TypeError, ValueError):
            raise reply.garbled("its token has no expiry") from None
        now = api.clock()
        self._renew_at = max(expiry - RENEW_EARLY, (now + expiry) / 2)
        self._expires_at = expiry
        return tenant

    async def close(self) -> None:
        await self._http.close()
