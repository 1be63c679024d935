"""pandas in and out: prices from a Series, news from a frame, and results as frames.

pandas is imported only when it is needed, because a what-if should not have to wait for it.
"""

import logging
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from swm_jax.support.errors import SwmError
from swm_jax.support.times import DAY, bare_day, day_of, midnight, parse_published

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

# The names that a column or a key may have for each field of a news item. The field's own name
# comes first, and wins over the others.
NEWS_COLUMNS = {
    "title": ("title", "headline", "headlines", "news"),
    "description": ("description", "summary"),
    "published_at": ("published_at", "publishedat", "published", "date", "time", "timestamp"),
    "url": ("url", "link"),
    "source": ("source",),
}
_CLOSE = (
    r"(?i)(?!.*prev)(.*[\W_])?(adj)?clos(e|ing)(share)?(price)?(\b|_)"
    # An outcome may be called "Finishes last" or "Last of Us", so this must be the whole name.
    r"|((yes|px)[\W_]?)?last[\W_]?((traded?|sale)[\W_]?)?(price.*|\(.*)?$"
)
_ZONE = r"(?i)time.?zone(.?(name|id))?|tz(.?(name|id))?|(utc|gmt|tz|time.?zone).?offset"
_MIDNIGHT = r"\s*(\d{4}-\d\d-\d\d)[T ]00:00(:00(\.0+)?)? ?(Z|UTC|[+-][\d:]+)?\s*"


def is_close(name: Any) -> bool:
    """Tells whether prices of this name, such as "Adj Close" or "Last", end their day."""
    return bool(re.match(_CLOSE, str(name)))


def is_zone(name: Any) -> bool:
    """Tells whether a column of this name gives the time zone of each row's time."""
    return bool(re.fullmatch(_ZONE, str(name).strip()))


def is_pandas(value: Any) -> bool:
    """Tells whether this is a Series or a DataFrame, without importing pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.Series | pandas.DataFrame)


def is_numbered(index: "pd.Index") -> bool:
    """Tells whether an index only counts rows.

    Large numbers may be times, such as 20260131, or under a name, a spreadsheet's day 46053.
    """
    return index.dtype.kind in "iu" and not any(index.dropna() >= (30_000 if index.name else 10**7))


def has_rows(news: Any) -> bool:
    """Tells a frame or a Series of headlines from anything else, such as one row of a frame."""
    names = {name for spellings in NEWS_COLUMNS.values() for name in spellings}
    return is_pandas(news) and (news.ndim > 1 or names.isdisjoint(map(_spelling, news.index)))


def daily_prices(
    series: "pd.Series | pd.DataFrame", end_of_day: bool
) -> list[tuple["pd.Timestamp", Any]]:
    """Returns the last price of each day in a Series that is indexed by time, oldest first."""
    import pandas as pd

    if isinstance(series, pd.DataFrame) and len(series.columns) == 1:
        series = series.iloc[:, 0]
    if not isinstance(series, pd.Series):
        raise SwmError(
            "Give the prices as a pandas Series that is indexed by date, such as "
            "frame.set_index('date')['price'].",
            field="prices",
        )
    if (times := _as_times(series.index)) is None or times.hasnans:
        raise SwmError(
            "Each price needs its date in the index. Convert the index with pandas.to_datetime, "
            "or give a plain list to State.daily.",
            field="prices",
        )
    if any(times.year < 1980):
        raise SwmError(
            f"{times.min().date()} is too far off. If the index was made from Unix seconds, give "
            "pandas.to_datetime unit='s'.",
            field="prices",
        )
    is_daily = times.equals(times.normalize())
    if end_of_day and not is_daily:
        raise SwmError("These prices have times of day, so leave this out.", field="end_of_day")
    if is_daily and (end_of_day or is_close(series.name)):
        times += pd.DateOffset(days=1)
    if missing := int(series.isna().sum()):
        log.warning("Missing prices left out of the series: %d.", missing)
    prices = series.set_axis(times).dropna().sort_index()
    times = pd.DatetimeIndex(prices.index)
    latest = times.to_series().groupby(times.date).transform("max")
    closes = prices[times == latest.array]
    return list(zip(closes.index, closes.tolist(), strict=True))


def news_rows(news: Any, timed: bool) -> list[Any]:
    """Turns a frame, a Series, dicts or strings into strings and the fields of news items.

    With `timed`, a frame must say when its items were published.
    """
    if has_rows(news):
        news = _frame_rows(news, timed)
    elif is_pandas(news):
        news = news.to_dict()
    if isinstance(news, str | Mapping | BaseModel):
        news = [news]
    if not isinstance(news, Iterable):
        raise SwmError(
            f"Give headlines, dicts or a DataFrame, not {type(news).__name__}.", field="news"
        )
    return [_fields(item, timed) if isinstance(item, Mapping) else item for item in news]


def _fields(item: Mapping[Any, Any], timed: bool) -> dict[str, Any]:
    fields = {field: item[key] for field, key in _news_columns(list(item), timed).items()}
    if isinstance(source := fields.get("source"), Mapping):  # This is how GNews and NewsAPI say it.
        fields["source"] = source.get("name")
    # Programs write a date with no time as its midnight, and the item may be from any hour of it.
    time = fields.get("published_at")
    _check_zone(time, {name: zone for name, zone in item.items() if is_zone(name)})
    if isinstance(time, str) and (match := re.fullmatch(_MIDNIGHT, time)):
        fields["published_at"] = match[1]
    elif isinstance(time, int | float) and 1e8 <= time < 1e10 and time % DAY == 0:
        fields["published_at"] = day_of(time)
    return fields


def _check_zone(time: Any, zones: Mapping[Any, Any]) -> None:
    """Refuses to take a time of day for UTC if its row states another zone."""
    if not re.search(r"\d[T ]\d\d?:[\d:.]+$", str(time).strip()) or re.fullmatch(
        _MIDNIGHT, str(time)
    ):
        return
    for name, zone in zones.items():
        if not re.fullmatch(r"(?i)(etc/)?utc|gmt|z|[-+0:.]*|none|nan|<na>", str(zone).strip()):
            raise SwmError(
                f"The time {time} has no zone, but {name!r} says {zone!s:.40}. Put the zone in the "
                "times, as pandas' tz_localize does, or import the news into a corpus.",
                field="news",
            )


def _frame_rows(news: "pd.Series | pd.DataFrame", timed: bool) -> list[Any]:
    import pandas as pd

    if isinstance(news, pd.Series):
        if not timed or is_numbered(news.index):
            return [{"title": None} if gap else x for x, gap in zip(news, news.isna(), strict=True)]
        news = news.to_frame("title")
    columns = _news_columns(list(news.columns), timed)
    columns |= {
        name: name for name in news.columns[~news.columns.duplicated(False)] if is_zone(name)
    }
    frame = pd.DataFrame({field: news[name].array for field, name in columns.items()})
    in_index = news.index.name == "published_at" and "published_at" not in news
    if timed and (in_index or "published_at" not in columns) and len(news):
        if (times := _as_times(news.index)) is None:
            raise SwmError(
                "It is not clear when this news was published, so late news could not be kept "
                "out. Give a column named published_at or an index made by pandas.to_datetime, "
                "or give the headlines as a list of strings.",
                field="news",
            )
        # Text is passed on as it is, because a midnight would be lost in the change to UTC.
        frame["published_at"] = times if isinstance(news.index, pd.PeriodIndex) else news.index
    return frame.to_dict("records")


def _news_columns(names: Sequence[Any], timed: bool = True) -> dict[str, Any]:
    """Finds the column for each field of a news item, and refuses to choose between two."""
    found = {}
    for field, spellings in NEWS_COLUMNS.items():
        if field == "published_at" and not timed:
            continue
        matches = [name for name in names if _spelling(name) in spellings]
        matches = [name for name in matches if name == field] or matches
        if len(matches) > 1:
            raise SwmError(
                f"Both {matches[0]!r} and {matches[1]!r} could be the {field}. Give that name to "
                "just one of them.",
                field="news",
            )
        if matches:
            found[field] = matches[0]
    if not {"title", "description"} & set(found):
        raise SwmError(
            f"None of {', '.join(map(repr, names[:10])) or 'the columns'} is known to hold "
            "headlines. Rename the one that does to 'title'.",
            field="news",
        )
    return found


def _spelling(name: Any) -> str:
    return str(name).strip().lower().replace(" ", "_")


def _as_times(index: "pd.Index") -> "pd.DatetimeIndex | None":
    """Text counts only in ISO 8601, because pandas would guess the order of day and month."""
    import pandas as pd

    if isinstance(index, pd.PeriodIndex):
        # A day counts as a date. What happened in a week or an hour is known only at its end.
        return index.to_timestamp(how="start" if index.freqstr == "D" else "end").floor("s")
    if isinstance(index, pd.DatetimeIndex):
        return index
    if not all(isinstance(label, str | date) for label in index.dropna()):
        return None
    try:
        return pd.DatetimeIndex(pd.to_datetime(index, format="ISO8601", utc=True))
    except ValueError:
        return None


def as_frame(
    rows: Iterable[Mapping[str, Any]], columns: Sequence[str], notes: Iterable[str] = ()
) -> "pd.DataFrame":
    """Builds a result's frame, which has `columns` even with no rows, and its notes in `attrs`."""
    import pandas as pd

    frame = pd.DataFrame(list(rows))
    frame = frame.reindex(columns=list(dict.fromkeys([*columns, *frame.columns])))
    frame.attrs["notes"] = list(dict.fromkeys(notes))
    return frame


def timestamp(t: float) -> "pd.Timestamp":
    import pandas as pd

    return pd.Timestamp(round(t * 1e6), unit="us", tz="UTC")


def published_timestamp(text: str | None) -> Any:
    """Shows a date with no time as its midnight, which is read back as that date."""
    import pandas as pd

    if not (text and text.strip()):
        return pd.NaT
    return timestamp(midnight(day) if (day := bare_day(text)) else parse_published(text))
