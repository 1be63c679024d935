"""Reads one cell as a time or a number. The order of day and month is never guessed."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from dateutil import parser, tz

from swm_jax.support.errors import SwmError
from swm_jax.support.times import DAY, HOUR, bare_day, midnight

ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
# Dates with each separator are commonly written in these orders.
USUAL_ORDERS = {".": ["dmy"], "/": ["dmy", "mdy"], "-": ["dmy", "mdy", "ymd"]}
NUMERIC_DATE = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)\.?(.*)")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = re.compile(
    r"(?i)\d{1,4}[-/.] ?\d\d?[-/.] ?\d\d|[12]\d{9}(\d{3})?([.,]\d+)?$"
    r"|(19|20)\d\d[01]\d[0-3]\d($|T\d{4})"
    rf"|(\d\d?\w{{0,2}}[-. ]+{_MONTH}|{_MONTH} \d\d?\w{{0,2}})[-, ]+\d\d"
)
_HOURS = dict(EST=-5, EDT=-4, CDT=-5, MST=-7, MDT=-6, PST=-8, PDT=-7, CET=1, CEST=2)  # noqa: C408
ZONES: dict[str, tzinfo | None] = {name: tz.tzoffset(name, h * HOUR) for name, h in _HOURS.items()}
ZONES |= {"ET": tz.gettz("America/New_York"), "PT": tz.gettz("America/Los_Angeles")}
ZONES |= dict.fromkeys(("UTC", "GMT", "UT", "Z"), tz.UTC)
HUNDREDTHS, MONEY = "%|¢|c", r"\$|us\$|usd|€|£"  # These signs give the unit of a number.
# A heading such as "Price (%)" gives a unit, but "Above 4%" names an outcome.
UNIT_IN_NAME = r"(?i)(?<![\d.,])(?<!\d )(%|¢)|(?<![a-z])(percent|pct|cents)"
_SIGN = rf"\s*(?:{HUNDREDTHS}|{MONEY})?\s*"
NUMBER = re.compile(rf"(?i)'?{_SIGN}([-+−]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?){_SIGN}")
_MISSING = {"", "-", "--", "–", "—", ".", "?", "na", "n/a", "n.a.", "#n/a", "nan", "null", "none"}
TRUTHS = dict.fromkeys(["true", "yes", "y", "t", "1", "1.0"], True)
TRUTHS |= dict.fromkeys(["false", "no", "n", "f", "0", "0.0"], False)
_UNPAID = r"open|active|pending|unresolved|tbd|void(ed)?|invalid|annulled|ambiguous|cancel(l?ed)?"


def read_truth(cell: str) -> bool | None:
    if cell and cell.casefold() not in TRUTHS:
        raise SwmError(f"Cannot read {cell[:40]!r}. Write true or false, or leave it empty.")
    return TRUTHS.get(cell.casefold())


def is_payout(cell: str) -> bool:
    return cell.casefold() in TRUTHS or bool(NUMBER.fullmatch(cell))


def read_payout(cell: str) -> float | None:
    """Returns what one Yes share paid, or None for a market that is open or was called off."""
    if (text := cell.casefold()) in TRUTHS:
        return float(TRUTHS[text])
    if text in _MISSING or re.fullmatch(_UNPAID, text):
        return None
    share = read_number(text) if NUMBER.fullmatch(text) else math.nan
    if not 0 <= (share := share / (100 if re.search(HUNDREDTHS, text) else 1)) <= 1:
        raise SwmError(
            f"Cannot read {cell[:40]!r} as what a Yes share paid. Write yes, no, a fraction such "
            "as 0.5, or nothing. Or leave this out with --ignore-column."
        )
    return share


def read_number(cell: str) -> float:
    """Returns NaN for a missing price. No price has thousands, so a comma is a decimal point."""
    if cell.casefold() in _MISSING:
        return math.nan
    if not (match := NUMBER.fullmatch(cell)):
        raise SwmError(f"Cannot read {cell[:40]!r} as a price. Write 0.45, 45% or nothing.")
    return float(match[1].replace(",", ".").replace("−", "-"))


def tidied(cell: str) -> str:
    """Drops a weekday, and the comma that joins a day to a time of day from another column."""
    text = re.sub(r"( 00:00:00)?, (?=\d\d?:)", " ", " ".join(cell.split()).lstrip("'"))
    return re.sub(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ", "", text)


def looks_like_time(cell: str) -> bool:
    return len(cell) < 48 and bool(_TIME.match(tidied(cell)))


def numeric_days(match: re.Match[str], orders: Sequence[str]) -> dict[str, date]:
    """Returns the day that a date such as 03/04/25 means in each of the orders that fit it."""
    days = {}
    for order in orders or USUAL_ORDERS[match[2]]:
        parts = dict(zip(order, match.group(1, 3, 4), strict=True))
        year = {2: "20" if parts["y"] < "70" else "19", 4: ""}.get(len(parts["y"]), "?")
        with suppress(ValueError):
            days[order] = date(int(year + parts["y"]), int(parts["m"]), int(parts["d"]))
    return days


def read_time(cell: str, orders: Sequence[str] = ()) -> date:
    """Returns a date if the cell has no time of day, or else a datetime, with any zone it names."""
    text, remedy = tidied(cell), "Write it as 2025-11-30T14:05:00Z or 2025-11-30."
    if match := NUMERIC_DATE.fullmatch(text):
        days = numeric_days(match, orders)
        ways = " or the ".join(ORDERS[o] for o in days or orders or USUAL_ORDERS[match[2]])
        if len(set(days.values())) != 1:
            fault = "may have" if days else "is not a date with"
            raise SwmError(f"{cell[:40]!r} {fault} the {ways}. Give --date-order dmy, mdy or ymd.")
        text = f"{min(days.values())}{match[5]}"
    with suppress(ValueError, OverflowError, OSError):
        if len(text) <= 64 and 1971 <= (value := _parse(text)).year < 2200:
            # Spreadsheets write a day as its midnight, with no zone.
            is_day = isinstance(value, datetime) and not value.tzinfo and value.time() == time()
            return date(value.year, value.month, value.day) if is_day else value
    if re.fullmatch(r"(?i)[\d.,]+E\+\d+", cell):
        remedy = "A spreadsheet has rounded it. Name another column with --time-column."
    raise SwmError(f"Cannot read {cell[:40]!r} as a time. {remedy}")


def _parse(text: str) -> date:
    if number := re.fullmatch(r"(\d+)([.,]\d+)?", text):
        value, digits = float(text.replace(",", ".")), len(number[1])
        if digits == 5 and value > 30_000:  # Spreadsheets count days from the end of 1899.
            return datetime(1899, 12, 30) + timedelta(seconds=round(value * DAY))  # noqa: DTZ001
        # Unix time is counted in seconds or in fractions, but 202602011200 is probably a date.
        if digits in (9, 10, 12, 13, 16, 19) and not text.startswith("20"):
            return datetime.fromtimestamp(value / 1000 ** ((digits - 8) // 3), UTC)
        return date.fromisoformat(text)
    with suppress(ValueError):
        return bare_day(text) or datetime.fromisoformat(text)
    if not re.match(rf"(?i)\d{{4}}|.*{_MONTH}", text):  # dateutil would guess the order.
        raise ValueError
    text = re.sub(r"(?i)(GMT|UTC) ?(?=[+-]\d)", "", text)  # It reads GMT+2 as two hours behind.
    # It fills missing parts from a default, so two different defaults show which are missing.
    defaults = datetime(2000, 1, 1, 1), datetime(2004, 3, 3, 3)  # noqa: DTZ001
    a, b = (parser.parse(text, default=default, tzinfos=_zone) for default in defaults)
    if a.date() != b.date():
        raise ValueError
    return a if a == b else a.date()


def _zone(name: str | None, offset: int | None) -> tzinfo | int | None:
    """Rejects impossible offsets, and names such as CST and IST that stand for several zones."""
    if abs(offset or 0) >= DAY or (offset is None and name and name not in ZONES):
        raise ValueError
    return ZONES.get(name or "") if offset is None else offset


def seconds(t: date) -> float:
    return t.replace(tzinfo=t.tzinfo or UTC).timestamp() if isinstance(t, datetime) else midnight(t)
