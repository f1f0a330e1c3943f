"""Times as people type them. The results are microseconds since 1970."""

import re
import time
from datetime import UTC, datetime, timedelta

from ids_daemon.text import moment

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
NEVER = "never"


def now() -> int:
    return time.time_ns() // 1_000


def past_time(text: str) -> int:
    return _parsed(text, -1, "give a time such as 2026-03-01T14:00+01:00, or an age such as 90m, 12h or 7d")


def expiry(text: str) -> int | None:
    advice = f"give a length such as 12h or 7d, a later time such as 2031-03-01T14:00, or {NEVER}"
    if text == NEVER:
        return None
    if not now() < (found := _parsed(text, 1, advice)) < now() + timedelta(days=36_500) // timedelta(microseconds=1):
        raise ValueError(advice)
    return found


def _parsed(text: str, direction: int, advice: str) -> int:
    """A time without a zone is UTC."""
    try:
        if length := re.fullmatch(r"(\d+) ?([smhdw])", text):
            when = datetime.now(UTC) + direction * timedelta(**{_UNITS[length[2]]: int(length[1])})
        else:
            when = datetime.fromisoformat(text.removesuffix(" UTC"))
        in_utc = when.replace(tzinfo=when.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ValueError(advice) from None
    return (in_utc - moment(0)) // timedelta(microseconds=1)
