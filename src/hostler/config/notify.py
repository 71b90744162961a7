"""The model of a [notify.NAME] table."""

import logging
from typing import TYPE_CHECKING, Literal, get_args

from pydantic import Field, SecretStr, field_validator

from hostler.settings import Duration, Secret, Settings

if TYPE_CHECKING:
    from apprise import Apprise

Event = Literal["problem", "problem.over", "job.lost", "config.refused"]


class NotifyConfig(Settings):
    url: Secret
    """Where to send, as an Apprise URL: `slack://...`, `mailtos://...`, or `json://HOST:PORT/PATH`
    for a webhook."""
    events: tuple[Event, ...] = Field(default=get_args(Event), min_length=1)
    """What to send, out of `"problem"`, `"problem.over"`, `"job.lost"` and `"config.refused"`.
    Default: all four."""
    after: Duration = 10.0
    """How long a problem must last before it is sent, and stay away before its end is."""

    @field_validator("url")
    @classmethod
    def _is_a_service(cls, url: SecretStr) -> SecretStr:
        if not len(_service(url)):
            raise ValueError(
                "is not the URL of a service that Apprise knows, or lacks a part that it needs; "
                "for a webhook of your own, write json://HOST/PATH, or jsons:// for HTTPS"
            )
        return url

    def service(self) -> "Apprise":
        return _service(self.url)


def _service(url: SecretStr) -> "Apprise":
    from apprise import Apprise, AppriseAsset, OverflowMode  # it is slow to load

    logging.getLogger("apprise").propagate = False  # its lines quote parts of the URL
    asset = AppriseAsset(app_id="hostler", app_desc="hostler", app_url="")
    asset.image_url_mask = asset.image_url_logo = ""
    service = Apprise(asset=asset)
    service.add([url.get_secret_value()])
    for each in service:  # or a service that refuses a long message would be asked for ever
        if each.overflow_mode is OverflowMode.UPSTREAM:
            each.overflow_mode = OverflowMode.TRUNCATE
    return service
