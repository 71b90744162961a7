"""Times and durations as spreadsheets and people spell them. What is ambiguous is refused."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, timezone
from typing import Literal

from hostler.settings import parse_duration

DateOrder = Literal["dmy", "mdy"]

MAX_DURATION = 366 * 86400.0
SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC).timestamp()
MONTHS = (
    "january", "february", "march", "april", "may", "june", "july", "august", "september",
    "october", "november", "december",
)  # fmt: skip

_CLOCK = re.compile(
    r"(?:(?<=\d)t|(?<![\d:+-]))(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\s*(?:([ap])\.?m\.?)?"
    r"\s*(?:z\b|utc|gmt)?\s*(?:([+-])(\d\d?):?(\d\d)?)?(?:\s*utc)?"
)
_FILLER = re.compile(
    r"\b(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|at|of)\b|(?<=\d)(?:st|nd|rd|th)\b"
)
_YEAR_LAST = re.compile(r"(?<![\d./:-])(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d:])")
_NUMBER = re.compile(r"\d+(?:[.,]\d+)?(?:e\+?\d\d?)?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,' ])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_SPAN = re.compile(r"(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)")
ROUNDED = re.compile(r"\d[.,]\d{1,7}E\+\d\d", re.IGNORECASE)  # a long number, by a spreadsheet
_NO_TIME = "is not a time; write it like 2026-04-22T21:10:34Z"


def date_order(texts: Iterable[str]) -> DateOrder | None:
    """Whether dates such as 03/04/2026 put the day first, if one of them settles it."""
    for text in texts:
        if found := _YEAR_LAST.search(text[:100]):
            first, second = int(found[1]), int(found[3])
            if first > 12 >= second:
                return "dmy"
            if second > 12 >= first:
                return "mdy"
    return None


def parse_time(text: str, order: DateOrder | None) -> float:
    """Unix time. One with no zone is in UTC."""
    text = " ".join(text.lower().split())
    if ROUNDED.fullmatch(text):
        raise ValueError("was rounded; format the column as text")
    if _NUMBER.fullmatch(text) and not re.fullmatch(r"(19|20)\d{6}", text):
        return _from_number(float(text.replace(",", ".")))
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        moment = _spelled(text, order)
    if not 1970 <= moment.year < 2200:
        raise ValueError("is not between 1970 and 2200")
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _from_number(number: float) -> float:
    if 30_000 <= number < 80_000:  # days, as a spreadsheet counts them
        return float(round(SPREADSHEET_EPOCH + number * 86400))
    for unit in (1, 1000):
        if 3e8 <= number / unit < 7e9:
            return number / unit
    raise ValueError(_NO_TIME)


def _spelled(text: str, order: DateOrder | None) -> datetime:
    clock = _CLOCK.search(text)
    date = text.replace(clock[0], " ") if clock else text
    year, month, day = _date(_FILLER.sub(" ", date).strip(" ,"), order)
    hour, minute, second, half, sign, hours, minutes = clock.groups("") if clock else ("",) * 7
    try:
        ahead = timedelta(hours=int(hours or 0), minutes=int(minutes or 0))
        zone = timezone(-ahead if sign == "-" else ahead)
        of_24 = int(hour) % 12 + 12 * (half == "p") if half and int(hour) <= 12 else int(hour or 0)
        seconds = float(second.replace(",", ".") or 0)
        moment = datetime(year, month, day, of_24, int(minute or 0), int(seconds), tzinfo=zone)
    except (ValueError, OverflowError):
        raise ValueError("is not a real date and time") from None
    return moment + timedelta(seconds=seconds % 1)


def _date(text: str, order: DateOrder | None) -> tuple[int, int, int]:
    numbers, words = re.findall(r"\d{1,9}", text), re.findall(r"[^\W\d]+", text)
    if len(words) == 1 and len(numbers) == 2:
        named = [n for n, name in enumerate(MONTHS, 1) if name.startswith(words[0])]
        if len(named) == 1:
            day, year = reversed(numbers) if len(numbers[0]) == 4 else numbers
            return _year(year), named[0], int(day)
    elif not words and len(numbers) == 3 and len(numbers[0]) == 4:
        return int(numbers[0]), int(numbers[1]), int(numbers[2])
    elif found := _YEAR_LAST.fullmatch(text):
        first, second = int(found[1]), int(found[3])
        if order is None and found[2] == ".":
            order = "dmy"  # nobody puts the month first with dots
        if order is None and first != second and max(first, second) <= 12:
            raise ValueError(
                "is ambiguous: is the day or the month first? Give --date-order dmy or mdy"
            )
        month, day = (first, second) if order == "mdy" else (second, first)
        return _year(found[4]), month, day
    raise ValueError(_NO_TIME)


def _year(digits: str) -> int:
    return int(digits) + 2000 * (len(digits) == 2)


def decimal_mark(texts: Iterable[str]) -> str:
    """The column's decimal mark, if one of its numbers settles it."""
    for text in texts:
        if found := re.fullmatch(r"[\d.,' ]*\d([.,])(\d\d?|\d{4,})|0([.,])\d+", text):
            return found[1] or found[3]
    return ""


def parse_seconds(text: str, mark: str) -> float:
    """From a number, "1:02:03" or "5m". `mark` is the decimal mark, if it is known."""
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
