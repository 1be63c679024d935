"""From a market's prices, at any spacing, to one close a day and its z-score."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from swm_jax.records.sampling import Z_FLOOR
from swm_jax.records.times import DAY, HOUR

PLACEHOLDER = 0.5  # What Polymarket shows for an empty book.
Z_CHANGES, Z_FEWEST = 30, 10  # The most and the fewest earlier changes in the paper's z-score.


class Close(NamedTuple):
    day: int  # Since 1970.
    t: int  # The price's own time.
    p: float
    filled: bool = False  # The day had no price, so this repeats the one before.


def traded_span(prices: Mapping[int, float]) -> dict[int, float]:
    """Polymarket's prices without the placeholders that open them or the payout that ends them."""
    times = sorted(prices)
    first = next((i for i, t in enumerate(times) if prices[t] != PLACEHOLDER), len(times))
    while len(times) > first and prices[times[-1]] in (0, 1):
        times.pop()
    return {t: prices[t] for t in times[first:]}


def daily_closes(prices: Iterable[tuple[int, float]], fill_days: int = 0) -> list[Close]:
    """Each UTC day's price nearest to its end. `prices` are in time order.

    A day runs from 01:00, because exchanges sample it just after midnight.
    """
    dated = (Close((t - HOUR) // DAY, t, p) for t, p in prices)
    days = [list(group) for _, group in groupby(dated, lambda close: close.day)]
    closes: list[Close] = []
    for options in days:
        if closes and options is days[-1]:
            options = [close for close in options if _is_finished(close, closes[-1])]
        if not options:
            break
        close = min(options, key=_from_midnight)
        if closes and (missing := close.day - closes[-1].day - 1) <= fill_days:
            day, t, p, _ = closes[-1]
            closes += [Close(day + i, t + i * DAY, p, True) for i in range(1, missing + 1)]
        closes.append(close)
    return closes


def after_last_gap(closes: Sequence[Close]) -> list[Close]:
    """A model takes a history of any length, but takes its prices for daily ones."""
    return [c for i, c in enumerate(closes, 1) if closes[-1].day - c.day == len(closes) - i]


def _from_midnight(close: Close) -> int:
    return abs(close.t - (close.day + 1) * DAY)


def _is_finished(close: Close, before: Close) -> bool:
    """A download often ends in the middle of a day. Clock changes move a close by an hour."""
    on_time = abs(close.t - before.t - (close.day - before.day) * DAY) <= HOUR
    return _from_midnight(close) < HOUR or (on_time and _from_midnight(before) >= HOUR)


def z_scores(closes: Sequence[Close]) -> np.ndarray:
    """How unusual each day's absolute change is, among earlier ones. None spans a gap."""
    scores = np.zeros(len(closes))
    (days,) = (np.diff([close.day for close in closes]) == 1).nonzero()
    changes = np.abs(np.diff([close.p for close in closes]))[days]
    if len(changes) > Z_FEWEST:
        padded = np.concatenate([np.full(Z_CHANGES, np.nan), changes[:-1]])
        earlier = sliding_window_view(padded, Z_CHANGES)[Z_FEWEST:]
        deviation = np.maximum(np.nanstd(earlier, axis=1), Z_FLOOR)
        scores[days[Z_FEWEST:] + 1] = (changes[Z_FEWEST:] - np.nanmean(earlier, axis=1)) / deviation
    return scores.round(4) + 0.0  # Never -0.0.
