"""Recover webhooks that never reached hostler. GitHub lists them, but does not send them again."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from cachetools import FIFOCache
from pydantic import AwareDatetime, RootModel, ValidationError

from hostler.forges.github.auth import Api
from hostler.forges.github.client import Client, Denied, Query
from hostler.forges.github.payloads import JobEvent, Part
from hostler.forges.github.rate_limits import ApiQuota

EVERY = 60.0  # between reads of a delivery list
OVERLAP = 45.0  # an attempt is listed only once it has ended, which can take 30 s
SEARCH_EVERY = 900.0  # between searches for our webhooks
RECENT = 900.0
MAX_QUEUE_TIME = 86400.0
MAX_REMEMBERED = 50_000

Tell = Callable[[JobEvent], Awaitable[None]]


class WebhookConfig(Part):
    url: str = ""


class Webhook(Part):
    id: int
    active: bool
    events: list[str]
    config: WebhookConfig


class Attempt(Part):
    id: int
    guid: str
    delivered_at: AwareDatetime
    status_code: int
    event: str
    action: str | None = None
    installation_id: int | None = None

    @property
    def arrived(self) -> bool:
        return 200 <= self.status_code < 300


class Sent(Part):
    payload: dict[str, Any] | None = None


class Delivery(Part):
    request: Sent


class Webhooks(RootModel[list[Webhook]]):
    pass


class Attempts(RootModel[list[Attempt]]):
    pass


@dataclass(eq=False)
class DeliveryLog:
    """The progress through one webhook's list of deliveries, which is read from the newest back."""

    client: Client
    path: str
    read_up_to: float | None = None
    newest: float = 0.0
    resume: Query | None = None  # the next page of a walk that is under way
    due_at: float = 0.0
    missed: dict[str, int] = field(default_factory=dict)  # the oldest last


class MissedWebhooks:
    """Finds our webhooks, reads their delivery lists, and fetches each failed `queued` event."""

    def __init__(self, api: Api, forge: str, quota: ApiQuota) -> None:
        self._api, self._forge, self._quota = api, forge, quota
        self._logs: dict[str, DeliveryLog] = {}
        self._search_at = 0.0
        self._settled: FIFOCache[str, None] = FIFOCache(MAX_REMEMBERED)
        self.problem = ""

    async def recover(self, tell: Tell, may: Callable[[], bool]) -> bool:
        """Pass each missed `queued` event to `tell`, while `may` allows.

        False if nothing was due.
        """
        worked, now = False, self._api.clock()
        if now >= self._search_at and may():
            await self._search()
            self._search_at, worked = now + SEARCH_EVERY, True
        for log in list(self._logs.values()):
            try:
                while (log.missed or log.resume or now >= log.due_at) and may():
                    await (self._fetch(log, tell) if log.missed else self._turn_page(log))
                    worked = True
            except Denied:
                del self._logs[log.path]  # the webhook is gone, or the App has none
        return worked

    async def _search(self) -> None:
        api, wanted = self._api, dict[str, Client]()
        if api.app:
            wanted["/app/hook/deliveries"] = api.app
        why = f"{api.scope} has no webhook for workflow_job whose URL ends in /hooks/{self._forge}"
        try:
            if api.scope.kind != "enterprise":  # which has no API for its webhooks
                pages = await api.pages(f"{api.scope.path}/hooks", Webhooks, self._quota)
                for webhook in self._ours([webhook for page in pages for webhook in page.root]):
                    wanted[f"{api.scope.path}/hooks/{webhook.id}/deliveries"] = api
        except Denied as denied:
            why = str(denied)
        self._logs = {
            path: self._logs.get(path) or DeliveryLog(c, path) for path, c in wanted.items()
        }
        fine = wanted or api.scope.kind == "enterprise"
        self.problem = "" if fine else f"missed webhooks are found only by slow polling: {why}"

    def _ours(self, webhooks: list[Webhook]) -> list[Webhook]:
        """Pick our webhooks by URL or, as a proxy may rewrite that, the only one for job events."""
        able = [h for h in webhooks if h.active and {"workflow_job", "*"} & set(h.events)]
        named = [h for h in able if h.config.url.rstrip("/").endswith(f"/hooks/{self._forge}")]
        return named or (able if len(able) == 1 else [])

    async def _turn_page(self, log: DeliveryLog) -> None:
        # The `status` filter would hide the attempts that timed out.
        query = log.resume or {"per_page": 100}
        page = await log.client.page(log.path, Attempts, query, self._quota)
        attempts, now = page.content.root, self._api.clock()
        for attempt in attempts:
            if attempt.event == "workflow_job" and attempt.action == "queued":
                self._note(log, attempt)
        times = [attempt.delivered_at.timestamp() for attempt in attempts]
        log.newest, oldest = max([log.newest, *times]), min(times, default=0.0)
        if log.read_up_to is not None:
            enough = oldest < log.read_up_to - OVERLAP
        else:  # we have just started: go back to when deliveries last arrived
            healthy = oldest < now - RECENT and all(a.arrived for a in attempts[-10:])
            enough = healthy or oldest < now - MAX_QUEUE_TIME
        log.resume = None if enough else page.following
        if log.resume is None:
            log.read_up_to, log.due_at = log.newest, now + EVERY

    def _note(self, log: DeliveryLog, attempt: Attempt) -> None:
        app = self._api.app
        foreign = log.client is app and app and attempt.installation_id != app.installation
        expired = attempt.delivered_at.timestamp() < self._api.clock() - MAX_QUEUE_TIME
        if attempt.arrived:
            self._settle(log, attempt.guid)
        elif not (foreign or expired or attempt.guid in self._settled):
            log.missed[attempt.guid] = attempt.id

    async def _fetch(self, log: DeliveryLog, tell: Tell) -> None:
        guid, number = next(reversed(log.missed.items()))
        try:
            delivery = await log.client.get(f"{log.path}/{number}", Delivery, self._quota)
            await tell(JobEvent.model_validate(delivery.request.payload))
        except (Denied, ValidationError):
            pass  # GitHub no longer has it, which leaves the job to polling
        self._settle(log, guid)

    def _settle(self, log: DeliveryLog, guid: str) -> None:
        """Record that a delivery has arrived or been recovered."""
        log.missed.pop(guid, None)
        self._settled[guid] = None
