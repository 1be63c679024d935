"""Turns a market's prices, at any spacing, into one close a day, and gives each a z-score."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import dropwhile, groupby, takewhile
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from swm_jax.corpus.store import Corpus, Market
from swm_jax.method.sampling import z_score
from swm_jax.support.times import DAY, HOUR

# An empty order book shows a price of 0.5, and one with only token orders shows nearly that.
PLACEHOLDER, NEARLY = 0.5, 0.011
LONGEST_PLACEHOLDER = 7 * DAY  # A longer run near 0.5 is taken for real prices.
FAR = 0.15  # The prices on either side of a placeholder are further than this from 0.5.
SAME = 0.05  # Two prices this close together count as the same level.
CERTAIN = 0.4  # A price further than this from 0.5 shows that the outcome is nearly certain.
NEAR = 2 * HOUR  # A close this near to a target's time is its price, as clocks change in spring.
LAST_SILENCE = 3 * DAY  # Prices may stop this long before a market closes, with none missing.
# The paper's z-score uses up to 30 earlier changes, and needs at least 10.
Z_CHANGES, Z_FEWEST = 30, 10


class Close(NamedTuple):
    day: int  # Counted in days since 1970.
    t: int  # The time of the price itself, which need not be midnight.
    p: float
    filled: bool = False  # True if the day had no price, and this repeats the previous close.


def known_prices(corpus: Corpus, market: Market, now: float = math.inf) -> dict[int, float]:
    """Returns the market's traded prices up to its close, as far as they were known at `now`.

    Later prices are cut first, or they would show which earlier ones were placeholders.
    """
    return traded_in(market, corpus.prices(market.market_id, now))


def traded_in(market: Market, prices: Iterable[tuple[int, float]]) -> dict[int, float]:
    """Returns those of a market's prices that were traded, and are from before it closed."""
    end = market.closed_at or math.inf
    return traded((price for price in prices if price[0] <= end), market.platform)


def traded(prices: Iterable[tuple[int, float]], platform: str = "") -> dict[int, float]:
    """Returns the prices in time order, without the placeholders and any final 0 or 1.

    Nobody traded at those. A leap to one tick from 0 or 1 is a real move, and stays.
    """

    def is_near_half(price: tuple[int, float]) -> bool:
        return abs(price[1] - PLACEHOLDER) <= NEARLY

    kept: dict[int, float] = {}
    runs = [list(run) for _, run in groupby(sorted(prices), is_near_half)]
    for i, run in enumerate(runs):
        before = runs[i - 1][-1][1] if i else None
        after = runs[i + 1][0][1] if i + 1 < len(runs) else None
        if not (is_near_half(run[0]) and _is_placeholder(run, before, after)):
            kept.update(run)
    times = list(kept)
    # Polymarket's order books open empty, and can stay empty for any length of time.
    if platform == "polymarket":
        times = list(dropwhile(lambda t: kept[t] == PLACEHOLDER, times))
    while times and kept[times[-1]] in (0, 1):
        times.pop()
    return {t: kept[t] for t in times}


def _is_placeholder(
    run: Sequence[tuple[int, float]], before: float | None, after: float | None
) -> bool:
    """Returns whether a run of prices near 0.5 comes from an empty order book.

    Such a run is short, and the prices before and after it are far from 0.5 on the same side.
    """
    gaps = [p - PLACEHOLDER for p in (before, after) if p is not None]
    if not gaps or min(map(abs, gaps)) <= FAR or run[-1][0] - run[0][0] >= LONGEST_PLACEHOLDER:
        return False
    is_exact = all(p == PLACEHOLDER for _, p in run)
    if after is None:  # No later price can confirm it, so only a leap from near certainty counts.
        return is_exact and abs(gaps[0]) > CERTAIN
    return gaps[0] * gaps[-1] > 0 if is_exact else abs(gaps[0] - gaps[-1]) <= SAME


def daily_closes(prices: Iterable[tuple[int, float]], fill_days: int = 0) -> list[Close]:
    """Returns the price nearest to the end of each UTC day. `prices` must be in time order.

    A day runs from 01:00 to 01:00, because exchanges record the daily price just after midnight.
    Gaps of up to `fill_days` days are filled with the close before the gap.
    """
    days: defaultdict[int, list[tuple[float, int, float]]] = defaultdict(list)
    for t, p in prices:
        day = close_day(t)
        days[day].append((abs(t - (day + 1) * DAY), t, p))
    closes: list[Close] = []
    last_day = max(days, default=None)
    for day, options in days.items():
        if closes and day == last_day:
            options = [x for x in options if _is_finished(Close(day, *x[1:]), closes[-1])]
        if not options:
            break
        close = Close(day, *min(options)[1:])
        if closes and 0 < (missing := day - closes[-1].day - 1) <= fill_days:
            day, t, p, _ = closes[-1]
            closes += [Close(day + i, t + i * DAY, p, True) for i in range(1, missing + 1)]
        closes.append(close)
    return closes


def ended_at(corpus: Corpus, market: Market, now: float) -> float:
    """Returns when trading ended, or infinity. A final 0 or 1 shows it, if no source says so."""
    stored = reversed(corpus.prices(market.market_id, now))
    ends = [t for t, _ in takewhile(lambda price: price[1] in (0, 1), stored)]
    return min([*ends, market.closed_at or 0 if market.has_closed(now) else math.inf])


def pays_from(end: float, last_price_at: float) -> float:
    """Returns the time from which a holder gets the payout, as there is no price to sell at."""
    return min(end, max(end - LAST_SILENCE, last_price_at + NEAR))


def payouts(
    corpus: Corpus, market: Market, last: Close, days: int, now: float = math.inf
) -> list[Close]:
    """Returns the payout as a close, for each of the next `days` that it stands for."""
    if (payout := market.paid(now)) is None:
        return []
    start = pays_from(ended_at(corpus, market, now), last.t)
    later = (Close(last.day + i, last.t + i * DAY, payout) for i in range(1, days + 1))
    return [close for close in later if close.t >= start]


def close_day(t: float) -> int:
    """Returns the day, counted from 1970, that a price at this time may close."""
    return int((t - HOUR) // DAY)


def after_last_gap(closes: Sequence[Close]) -> list[Close]:
    """Returns the final run of consecutive days, since a model assumes that prices are daily."""
    return [c for i, c in enumerate(closes, 1) if closes[-1].day - c.day == len(closes) - i]


def _from_midnight(close: Close) -> int:
    return abs(close.t - (close.day + 1) * DAY)


def _is_finished(close: Close, before: Close) -> bool:
    """Returns whether a price on the last day is that day's close.

    A download often ends in the middle of a day. The price counts if it is near midnight, or if the
    series closes at another time of day and this price is at that time. An hour's difference is
    allowed, for daylight saving time.
    """
    on_time = abs(close.t - before.t - (close.day - before.day) * DAY) <= HOUR
    return _from_midnight(close) < HOUR or (on_time and _from_midnight(before) >= HOUR)


def z_scores(closes: Sequence[Close]) -> np.ndarray:
    """Returns each close's z-score: how unusual the size of its change is among earlier changes.

    The score is 0 for a close that follows a gap, or that has too few earlier changes.
    """
    scores = np.zeros(len(closes))
    (days,) = (np.diff([close.day for close in closes]) == 1).nonzero()
    changes = np.abs(np.diff([close.p for close in closes]))[days]
    if len(changes) > Z_FEWEST:
        padded = np.concatenate([np.full(Z_CHANGES, np.nan), changes[:-1]])
        earlier = sliding_window_view(padded, Z_CHANGES)[Z_FEWEST:]
        scores[days[Z_FEWEST:] + 1] = z_score(changes[Z_FEWEST:], earlier)
    return scores.round(4) + 0.0  # Adding 0.0 turns -0.0 into 0.0.
