"""The times in a label table, as attack schedules write them."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from dateutil import parser, tz

from ids_daemon.capture.records import SECOND

_EPOCH_SECONDS = re.compile(r"\d{9,11}([.,]\d+)?")
_OFFSET = re.compile(r"(?:UTC|GMT)?\s*([+-])(\d\d?)(?::?(\d\d))?", re.IGNORECASE)
_NAME_BEFORE_OFFSET = re.compile(r"(UTC|GMT)\s*(?=[+-])", re.IGNORECASE)  # dateutil reads UTC-3 as POSIX does: +3.
_HALF_OF_DAY = re.compile(r"\d\s*[ap]\.?m\b", re.IGNORECASE)
_AFTERNOON_HOURS = range(1, 8)


def time_span(row: dict[str, str], capture_start: Callable[[], int]) -> tuple[float, float]:
    """A row's start and end in microseconds since 1970. An end without seconds includes its whole minute."""
    if not row.get("start") and not row.get("end"):
        return -float("inf"), float("inf")
    zone, clock = _zone(row.get("timezone", "")), row.get("clock", "").lower().removesuffix("h").strip()
    if clock not in ("", "12", "24"):
        raise ValueError(f"the clock is {clock!r}; write 12 or 24")
    day = datetime.fromtimestamp(capture_start() // SECOND, zone).replace(hour=0, minute=0, second=0)
    start = _time(row["start"], day, clock == "12") if row.get("start") else -float("inf")
    end = _time(row["end"], day + timedelta(1, microseconds=-1), clock == "12") if row.get("end") else float("inf")
    if end < start:
        raise ValueError("the end is before the start; give both dates, or write 12 in a column named clock")
    return start, end


def _zone(cell: str) -> tzinfo:
    if cell.upper() in ("", "Z", "UTC", "GMT"):
        return UTC
    if offset := _OFFSET.fullmatch(cell):
        return tz.tzoffset(None, int(offset[1] + "60") * (60 * int(offset[2]) + int(offset[3] or 0)))
    try:
        return ZoneInfo(cell)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise ValueError(f"{cell!r} is no known time zone; write it as America/Halifax or -03:00") from error


def _time(cell: str, default: datetime, twelve_hours: bool) -> float:
    """What the cell leaves out is taken from `default`."""
    if _EPOCH_SECONDS.fullmatch(cell):
        return float(cell.replace(",", ".")) * SECOND
    if not re.search(r"\d[-:/]\d|\d\.\d+\.\d|\dT\d|[A-Za-z]{2}", cell):
        raise ValueError(f"{cell!r} is not a time; write it as 2017-07-05 14:30")

    def named_zone(name: str | None, offset: int | None) -> tzinfo | int | None:
        return offset if offset is not None else _zone(name) if name else default.tzinfo

    text = _NAME_BEFORE_OFFSET.sub("", cell)
    orders = [False] if re.match(r"\d{4}", text) else [True] if re.match(r"\d+\.\d+\.", text) else [False, True]
    try:
        readings = {parser.parse(text, default=default, dayfirst=order, tzinfos=named_zone) for order in orders}
    except (parser.ParserError, OverflowError) as error:
        raise ValueError(f"{cell!r} is not a time; write it as 2017-07-05 14:30") from error
    if len(readings) > 1:
        raise ValueError(f"in {cell!r} the day and the month could be swapped; write the date as 2017-07-05")
    moment = readings.pop()
    if twelve_hours and moment.hour in _AFTERNOON_HOURS and not _HALF_OF_DAY.search(cell):
        moment += timedelta(hours=12)
    return round(moment.timestamp() * SECOND)
