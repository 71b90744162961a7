"""Parses a trace's cells as spreadsheets save them, and refuses ambiguous ones."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import partial
from typing import Literal

from dateutil import parser

from hostler.settings import parse_duration

DateOrder = Literal["dmy", "mdy"]

MAX_DURATION = 366 * 86400.0
SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC).timestamp()

_YEAR_LAST = re.compile(r"(?<![\d./:-])(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d:])")
_NUMBER = re.compile(r"\d+(?:[.,]\d+)?(?:e\+?\d\d?)?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,' ])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_SPAN = re.compile(r"(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)")
ROUNDED = re.compile(r"\d[.,]\d{1,7}E\+\d\d", re.IGNORECASE)  # a long number, by a spreadsheet
# What dateutil refuses: a zone's name after its offset, an @, the dot in P.M., and "Tues".
_NOISE = re.compile(r"(?<=[+-]\d{4}) [A-Z]+$| @|(?<=[AP])\.(?=M)|^(TUES|WEDS|THURS?)\b\.?,?")
_DEFAULTS = datetime(2000, 1, 1, tzinfo=UTC), datetime(2004, 3, 3, tzinfo=UTC)
_NO_TIME = "is not a time; write it like 2026-04-22T21:10:34Z"


def date_order(texts: Iterable[str]) -> DateOrder | None:
    """Return the order of dates such as 03/04/2026, if one of the texts settles it."""
    for text in texts:
        if found := _YEAR_LAST.search(text[:100]):
            first, second = int(found[1]), int(found[3])
            if first > 12 >= second:
                return "dmy"
            if second > 12 >= first:
                return "mdy"
    return None


def parse_time(text: str, order: DateOrder | None) -> float:
    """Return Unix time. A time with no zone is in UTC."""
    text = " ".join(text.lower().split())
    if ROUNDED.fullmatch(text):
        raise ValueError("was rounded; format the column as text")
    if _NUMBER.fullmatch(text) and not re.fullmatch(r"(19|20)\d{6}", text):
        return _from_number(float(text.replace(",", ".")))
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        moment = _parse_spelled(text.upper(), order)
    if not 1970 <= moment.year < 2200:
        raise ValueError("is not between 1970 and 2200")
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _from_number(number: float) -> float:
    """Read a bare number as Unix seconds, Unix milliseconds or a spreadsheet's day count."""
    if 30_000 <= number < 80_000:  # days, as a spreadsheet counts them
        return float(round(SPREADSHEET_EPOCH + number * 86400))
    for unit in (1, 1000):
        if 3e8 <= number / unit < 7e9:
            return number / unit
    raise ValueError(_NO_TIME)


def _parse_spelled(text: str, order: DateOrder | None) -> datetime:
    """Parse with dateutil, and refuse wherever it would guess."""
    text = re.sub(r"(UTC|GMT) ?(?=[+-]\d)", "", text)  # dateutil reads GMT+2 as two hours behind
    text = _NOISE.sub("", text)
    day = None
    if numeric := _YEAR_LAST.search(text):
        first, second = int(numeric[1]), int(numeric[3])
        if order is None and numeric[2] == ".":
            order = "dmy"  # nobody puts the month first with dots
        if order is None and first != second and max(first, second) <= 12:
            raise ValueError(
                "is ambiguous: is the day or the month first? Give --date-order dmy or mdy"
            )
        day = second if order == "mdy" else first
    parse = partial(parser.parse, text, dayfirst=bool(day) and order != "mdy", tzinfos=_offset)
    try:
        moment, again = (parse(default=default) for default in _DEFAULTS)
    except (ValueError, ArithmeticError):
        raise ValueError(_NO_TIME) from None
    # The two differ if a part of the date is missing. The day differs if dateutil swapped it.
    if moment != again or day not in (None, moment.day):
        raise ValueError(_NO_TIME)
    return moment


def _offset(name: str | None, seconds: int | None) -> tzinfo:
    """Return the zone for a numeric offset. A bare name, such as CST, can mean several."""
    if name and seconds is None:
        raise ValueError(name)
    return timezone(timedelta(seconds=seconds or 0))


def decimal_mark(texts: Iterable[str]) -> str:
    """Return the column's decimal mark if one of its numbers settles it, else ""."""
    for text in texts:
        if found := re.fullmatch(r"[\d.,' ]*\d([.,])(\d\d?|\d{4,})|0([.,])\d+", text):
            return found[1] or found[3]
    return ""


def parse_seconds(text: str, mark: str) -> float:
    """Parse a number, "1:02:03" or "5m". `mark` is the decimal mark, if it is known."""
    text = " ".join(text.lower().split()).removeprefix("+")
    if re.match(r"[-\N{MINUS SIGN}(] ?[\d.]", text):
        raise ValueError("is negative")
    if span := _SPAN.fullmatch(text):
        seconds = float(span[1]) * 3600 + float(span[2]) * 60 + float(span[3])
    elif grouped := _GROUPED.fullmatch(text):
        seconds = _ungrouped(text, grouped[1], mark)
    elif _NUMBER.fullmatch(text):
        seconds = float(text.replace(",", "."))
    else:
        try:
            seconds = parse_duration(text)
        except ValueError:
            raise ValueError("is not a number of seconds") from None
    if seconds > MAX_DURATION:
        raise ValueError("is longer than a year")
    return seconds


def _ungrouped(text: str, separator: str, mark: str) -> float:
    if separator in ".," and re.fullmatch(r"\d+[.,]\d{3}", text):
        if not mark:
            raise ValueError("is ambiguous: thousands or a fraction? Write it with no separator")
        if separator == mark:
            return float(text.replace(",", "."))
    return float(text.replace(separator, "").replace(",", "."))


def parse_labels(text: str) -> tuple[str, ...]:
    """Parse labels that are joined by semicolons or commas, or are a list as programs print one."""
    if text.startswith(("[", "{")) and text.endswith(("]", "}")):
        with suppress(ValueError, RecursionError):
            if all(isinstance(item, str) for item in json.loads(text)):
                text = f"[{','.join(json.loads(text))}]"
        words = [word.strip().strip("\"'") for word in re.split(r"[;,\n]", text[1:-1])]
    else:
        words = re.split(r"[;,\n]", text)
    return tuple(word.strip() for word in words if word.strip())
