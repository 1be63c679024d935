"""Times are Unix seconds in UTC. An uncertain time is read as the latest that it could be."""

import math
import re
from contextlib import suppress
from datetime import UTC, date, datetime
from email.utils import parsedate_to_datetime
from functools import lru_cache

HOUR = 3600
DAY = 24 * HOUR
_YEAR_3000 = 32_503_680_000


def check_seconds(t: float) -> float:
    if not math.isfinite(t) or t < 0:
        raise ValueError(f"{t} is not a time. Give Unix seconds.")
    if t > _YEAR_3000:
        raise ValueError(
            f"{t:.0f} is too large for Unix seconds. If it is in milliseconds, divide by 1000."
        )
    return t


def midnight(day: date) -> float:
    return datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp()


@lru_cache(4096)  # The same items recur in many records and rows.
def parse_published(text: str) -> float:
    """Reads an ISO 8601 or RSS date, and returns the time by which the item was surely public."""
    text = text.strip()
    if day := bare_day(text):  # A day ends last in UTC-12, 36 hours after it starts in UTC.
        return midnight(day) + 36 * HOUR
    with suppress(ValueError):
        moment = datetime.fromisoformat(_as_iso(text))
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    with suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(text.replace("-0000", "+0000"))
        if moment.tzinfo:  # Without a zone, the parser may have skipped a word such as "PM".
            return moment.timestamp()
    raise ValueError(
        f"Cannot read {text[:40]!r} as a time. Write it as 2025-11-30T14:05:00Z or 2025-11-30."
    )


def parse_day(text: str) -> date:
    try:
        return date.fromisoformat(text.strip())
    except ValueError:
        raise ValueError(f"Cannot read {text[:40]!r}. Write a day as 2025-11-30.") from None


def bare_day(text: str) -> date | None:
    """Returns the day if the text is a date with no time of day, and otherwise None."""
    with suppress(ValueError):
        return date.fromisoformat(re.sub(r"(Z|[+-]\d\d:?\d\d)$", "", _as_iso(text)))
    return None


def _as_iso(text: str) -> str:
    return text.strip().upper().removesuffix("UTC").rstrip()


def iso_time(t: float) -> str:
    return f"{datetime.fromtimestamp(t, UTC):%Y-%m-%dT%H:%M:%SZ}"


def day_of(t: float) -> date:
    return datetime.fromtimestamp(t, UTC).date()
