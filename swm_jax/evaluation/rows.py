"""Prediction rows as DataFrames, with one row for each forecast."""

from collections.abc import Iterable
from functools import lru_cache
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from swm_jax.corpus.records import Locations, file_list
from swm_jax.evaluation.attribution import weighing_of
from swm_jax.inference.ledger_index import QUANTILE_COLUMNS
from swm_jax.inference.predictions import Prediction
from swm_jax.method.intervals import Bootstrap
from swm_jax.support.chunks import chunks
from swm_jax.support.jsonl import read_jsonl
from swm_jax.support.times import day_of

Rows = pd.DataFrame | Iterable[Prediction]

_KEY = ["market_id", "t"]

# The keys of a row that become columns. Each has its type, in case no row gives it a value.
_COLUMNS: dict[str, Any] = {
    **dict.fromkeys(["method", "market_id", "event_id", "question"], "str"),
    **dict.fromkeys(["t", "before_price", "pred_price", "true_price"], float),
    **dict.fromkeys(["pred_delta", "true_delta", "raw_delta", "no_news_delta"], float),
    "following_delta": float,
    **dict.fromkeys(["null_weight", "unread_weight"], float),
    **dict.fromkeys(["drift", "mean_price", "median_price"], float),
    **dict.fromkeys(["level", "lower", "upper", "rise_probability"], float),
    **dict.fromkeys(["point", "task", "news_cutoff", "records", "platform", "model_date"], "str"),
    **dict.fromkeys(["fitted_until", "categories", "notes"], object),
    **dict.fromkeys(["unreadable", "invented", "unlearned"], bool),
    "attributed": "boolean",
    "quantiles": object,
    **dict.fromkeys(["model", "model_id", "model_recipe", "model_seed"], "str"),
}
_FOR_SCORING: dict[str, Any] = {
    "named_task": "str",
    "is_fitted": bool,
    "last_delta": float,
    "days": float,
    "volatility": float,
    "day": "str",
    "first_day": "str",
    "weighing": object,
    "has_news_and_prices": bool,
}


def read_predictions(files: Locations) -> pd.DataFrame:
    """Reads a file of prediction rows, or a list of files, as a DataFrame of forecasts.

    There is one row for each forecast, and the columns are the keys of the file's rows, such as
    `method`, `market_id`, `before_price`, `pred_delta` and `true_delta`. `t`, the time of the
    target, and `fitted_until` are Timestamps in UTC. A value that a row lacks is missing, never 0.
    The nested keys `news`, `news_dropped` and `history` are left out. A row that is not valid
    raises `SwmError`, which names its line.
    """
    rows = (row for file in file_list(files) for _, row in read_jsonl(file, Prediction))
    records = [
        {key: getattr(row, key) for key in _COLUMNS} | (row.model_extra or {}) for row in rows
    ]
    columns = list(dict.fromkeys([*_COLUMNS, *(key for record in records for key in record)]))
    frame = _frame((map(record.get, columns) for record in records), columns).astype(_COLUMNS)
    return frame.infer_objects().assign(
        t=pd.to_datetime((frame["t"] * 1e6).round().astype("int64"), unit="us", utc=True),
        fitted_until=pd.to_datetime(frame["fitted_until"], utc=True),
    )


def scoring_frame(rows: Rows) -> pd.DataFrame:
    """Keeps only what the scores need from each row. A frame that it made before passes through.

    Most of a row is its news and its prices, so the frame takes far less memory than the rows.
    """
    if isinstance(rows, pd.DataFrame):
        return rows
    fields = attrgetter(*_COLUMNS, "named_task", "is_fitted", "last_delta", "days", "volatility")
    values = (
        (
            *fields(row),
            str(day_of(row.t)),
            str(row.first_day),
            weighing_of(row),
            bool(row.news and row.history),
        )
        for row in rows
    )
    # Python's objects are many times as large as typed columns, so few are held at once.
    types = _COLUMNS | _FOR_SCORING
    parts = [_frame(some, list(types)).astype(types) for some in chunks(values, 4096)]
    frame = pd.concat(parts or [_frame([], list(types)).astype(types)], ignore_index=True)
    levels = [x or [None] * len(QUANTILE_COLUMNS) for x in frame.pop("quantiles")]
    return frame.join(pd.DataFrame(levels, columns=QUANTILE_COLUMNS, dtype=float))


def key_of(*frames: pd.DataFrame) -> list[str]:
    """Returns the columns that identify a transition. Others' rows may not tell their horizon."""
    return [*_KEY, "days"] if all(frame["days"].notna().all() for frame in frames) else _KEY


def bootstrap_of(rows: pd.DataFrame) -> Bootstrap:
    return Bootstrap(rows["true_delta"].to_numpy(), events_of(rows))


def events_of(rows: pd.DataFrame) -> np.ndarray:
    """Numbers the rows' events. A market that names no event is an event of its own."""
    events = rows["event_id"]
    events = events.fillna(rows["market_id"]) if events.hasnans else events
    return pd.factorize(events, sort=True)[0]


def _frame(rows: Iterable[Iterable[Any]], columns: list[str]) -> pd.DataFrame:
    return pd.DataFrame([tuple(map(_storable, row)) for row in rows], columns=columns, dtype=object)


def _storable(value: Any) -> Any:
    """pandas stores text as UTF-8, which cannot hold half of an emoji, so that half is escaped."""
    if type(value) is str and not value.isascii():
        return value.encode(errors="backslashreplace").decode()
    return _shared(value) if type(value) is tuple else value


@lru_cache(256)
def _shared(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """Most rows have the same notes and categories, so they share one copy."""
    return tuple(map(_storable, values))
