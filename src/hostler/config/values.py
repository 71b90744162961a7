"""Value types of the server's and the pools' keys. Adapters use those in `hostler.settings`."""

import ipaddress
import os
import re
from datetime import UTC, tzinfo
from functools import cache
from pathlib import Path
from typing import Annotated, Any
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, IPvAnyNetwork

from hostler.config.problems import quoted, suggestion
from hostler.core.schedules import Period
from hostler.settings import parse_duration, split_commas

DEFAULT_PORT = 8470
MAX_NAME = 30  # so that "<name>-<6>-<10>" is at most 48 characters
MAX_COUNT = 1_000_000
NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")  # of a table
NAME_RULE = 'a name is at most 63 letters and digits, with "-", "_" or "." between them'


def split_listen(value: object) -> tuple[str, int]:
    text = str(value).strip().lower().removeprefix("http://").removesuffix("/")
    if text.isdecimal():
        text = f"127.0.0.1:{text}"
    match = re.fullmatch(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9.-]*))(?::([0-9]{1,5}))?", text)
    if not (match and text and type(value) in (str, int)):
        raise ValueError('must be HOST:PORT, such as "127.0.0.1:8470" or "[::1]:8470"')
    host, port = match[1] or match[2] or "0.0.0.0", int(match[3] or DEFAULT_PORT)
    if match[1] or re.fullmatch(r"[\d.-]+", host):
        try:
            ipaddress.ip_address(host)
        except ValueError:
            raise ValueError(f"{quoted(host)} is not an IP address") from None
    if port > 65535:
        raise ValueError("the port must be 0-65535")
    return host, port


def _listen(value: object) -> str:
    host, port = split_listen(value)
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _network(value: object) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
    try:
        if isinstance(value, str):
            return ipaddress.ip_network(value, strict=False)
    except ValueError:
        pass
    raise ValueError('must be an IP address or a range, such as "10.0.0.0/8"')


def _installation_name(value: str) -> str:
    name = value.strip().lower()
    if len(name) > MAX_NAME or not re.fullmatch(r"[a-z]([a-z0-9-]*[a-z0-9])?", name):
        raise ValueError(
            f"must be at most {MAX_NAME} letters, digits and inner hyphens, "
            "and begin with a letter, since machines are named after it"
        )
    return name


def _per_second(value: Any) -> Any:
    if not isinstance(value, str) or "/" not in value:
        return value
    count, _, span = (part.strip() for part in value.partition("/"))
    try:
        return float(count) / parse_duration(f"1{span}" if span.isalpha() else span)
    except (ValueError, ZeroDivisionError):
        raise ValueError('must be a rate, such as "30/min", or a number for each second') from None


def _period(text: str) -> str:
    return Period.parse(text).text


@cache
def _host_zone(setting: str) -> tzinfo:
    """The zone that TZ names, or else the one in /etc/localtime, or else UTC."""
    try:
        if setting and not setting.startswith("/"):
            return ZoneInfo(setting)
        with Path(setting or "/etc/localtime").open("rb") as file:
            return ZoneInfo.from_file(file)
    except (OSError, ValueError, KeyError):
        if setting and not re.fullmatch("(UTC|GMT)0?", setting):
            raise ValueError(f"is needed, since TZ={quoted(setting)} names no time zone") from None
        return UTC


def zone_named(name: str) -> tzinfo:
    if name == "local":
        return _host_zone(os.environ.get("TZ", "").removeprefix(":"))
    return ZoneInfo(name)


def _zone_name(value: str) -> str:
    name = value.strip().replace(" ", "_")
    if name.lower() == "local":
        zone_named("local")
        return "local"
    try:
        return ZoneInfo(name).key
    except (OSError, ValueError, KeyError):
        known = {zone.lower(): zone for zone in sorted(available_timezones())}
    if name.lower() in known:
        return known[name.lower()]
    cities = [zone for folded, zone in known.items() if folded.endswith(f"/{name.lower()}")]
    hint = f'; did you mean "{cities[0]}"?' if cities else suggestion(name, known.values())
    raise ValueError(f"no time zone {quoted(value)}" + (hint or '; write it like "Europe/Berlin"'))


Count = Annotated[int, Field(ge=0, le=MAX_COUNT)]
PositiveCount = Annotated[int, Field(ge=1, le=MAX_COUNT)]
Listen = Annotated[str, BeforeValidator(_listen)]
Networks = Annotated[
    tuple[Annotated[IPvAnyNetwork, BeforeValidator(_network)], ...], BeforeValidator(split_commas)
]
InstallationName = Annotated[str, AfterValidator(_installation_name)]
PerSecond = Annotated[float, Field(gt=0), BeforeValidator(_per_second)]
CronPeriod = Annotated[str, Field(max_length=512), AfterValidator(_period)]
ZoneName = Annotated[str, Field(max_length=100), AfterValidator(_zone_name)]
