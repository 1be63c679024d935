"""Field types that records and prediction rows share, each with its check."""

import math
from datetime import UTC, date, datetime, time
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, TypeAdapter

from swm_jax.support.errors import SwmError, located
from swm_jax.support.text import plain
from swm_jax.support.times import (
    DAY,
    bare_day,
    check_seconds,
    iso_time,
    midnight,
    parse_day,
    parse_published,
)

# Outside these, adding a history or a horizon to a time could leave the calendar.
FIRST_DAY, END_DAY = date(1980, 1, 1), date(2900, 1, 1)
_YEAR_1 = midnight(date.min)


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"Should be a number, but is {str(value).lower()}.")
    return value


def _finite(value: float) -> float:
    if not math.isfinite(value):
        raise ValueError(f"{value} is not a finite number. Correct it, or remove the entry.")
    return value


def _price(p: float) -> float:
    if not 0 <= p <= 1:
        remedy = "For cents or percent, divide by 100." if 1 < p <= 100 else "Correct it."
        raise ValueError(f"A price lies between 0 and 1, but this is {p:g}. {remedy}")
    return p


def _missing_as_none(value: Any) -> Any:
    """pandas marks an empty cell with NaN, NaT or NA."""
    return None if not isinstance(value, str) and str(value) in ("nan", "NaT", "<NA>") else value


def _as_day(value: Any) -> Any:
    if isinstance(value, datetime):
        if value.tzinfo and value.time() != time.min:  # A zone's midnight only names its date.
            value = value.astimezone(UTC)
        value = str(value.date() if _missing_as_none(value) else value)
    return parse_day(value) if isinstance(value, str) else value


def _time_as_text(value: Any) -> Any:
    value = _missing_as_none(value)
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    if isinstance(value, datetime) and value.time() == time.min:
        # pandas reads a date with no time as midnight, and the item may be from any hour that day.
        value = value.date()
    if isinstance(value, date):
        return value.isoformat()
    # Some crawlers give Unix seconds. A smaller number, such as a year, is not taken for a time.
    if type(value) in (int, float) and value >= 1e8:
        return iso_time(math.ceil(check_seconds(value)))
    return value


def _score(score: float | None) -> float | None:
    if score is None or math.isnan(score):
        return None
    if not 0 <= score <= 1:
        remedy = "For scores out of 100, divide by 100." if 1 < score <= 100 else "Correct it."
        raise ValueError(f"A score lies between 0 and 1, but this is {score:g}. {remedy}")
    return score


def _not_blank(text: str) -> str:
    if not plain(text):
        raise ValueError("This field is empty. Fill it in.")
    return text


def _readable_time(text: str | None) -> str | None:
    if text and text.strip() and parse_published(text) < _YEAR_1:
        raise ValueError(f"{text[:40]} is too far off. Check the year.")
    return text


def _digits_as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _as_text(value: Any) -> Any:
    return value if value is None else str(value)


Number = Annotated[float, BeforeValidator(_not_boolean), AfterValidator(_finite)]
Probability = Annotated[Number, AfterValidator(_price)]
Score = Annotated[float | None, BeforeValidator(_not_boolean), AfterValidator(_score)]
Weight = Annotated[Number, Field(ge=0, le=1)]
Index = Annotated[int, BeforeValidator(_not_boolean)]
Seconds = Annotated[
    Number,
    AfterValidator(check_seconds),
    PlainSerializer(lambda t: int(t) if t == int(t) else t),
]
Day = Annotated[date, BeforeValidator(_as_day)]
Published = Annotated[str | None, BeforeValidator(_time_as_text), AfterValidator(_readable_time)]
OptionalText = Annotated[str | None, BeforeValidator(_missing_as_none)]
Label = Annotated[str | None, BeforeValidator(_as_text)]  # Others' files may hold any value here.
Text = Annotated[str, AfterValidator(_not_blank)]
Id = Annotated[Text, BeforeValidator(_digits_as_text)]


def checked_day(day: Any) -> date:
    """Reads a day that was given as a date, a Timestamp or ISO text."""
    try:
        with located():
            day = TypeAdapter(Day).validate_python(day)
    except SwmError as error:
        raise SwmError(error.message, field="day") from None
    if not FIRST_DAY <= day < END_DAY:
        raise SwmError(f"{day} is too far off. Check the year.", field="date")
    return day


def checked_now(now: Any) -> int:
    """Reads a moment to treat as the present. A day alone means its end, in UTC."""
    try:
        text = str(now).strip()
        if isinstance(now, int | float) or (text.isdecimal() and len(text) == 10):
            t = check_seconds(float(now))
        else:
            t = midnight(day) + DAY - 1 if (day := bare_day(text)) else parse_published(text)
        if not midnight(FIRST_DAY) <= t < midnight(END_DAY):
            raise ValueError(f"{text[:40]} is too far off. Check the year.")
        return int(t)
    except ValueError as error:
        raise SwmError(str(error), field="now") from None


def checked_time(t: Any) -> float:
    """Reads a forecast's time. A day alone means 00:00 UTC, when daily prices are taken."""
    try:
        if isinstance(t, str | date | np.datetime64):
            moment = datetime.fromisoformat(str(t))
            t = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        return check_seconds(float(t))
    except (TypeError, ValueError):
        raise SwmError("Give a Timestamp, an ISO time or Unix seconds.", field="t") from None
