"""A market's history as it stood on a day, or as it stands now in the middle of one."""

import math
from datetime import date

from swm_jax.corpus.closes import Close, close_day, known_prices, traded_in
from swm_jax.corpus.horizons import SLACK
from swm_jax.corpus.selection import Selection, recent_closes
from swm_jax.corpus.store import Corpus, Market
from swm_jax.support.times import DAY, HOUR, midnight


def history_on(corpus: Corpus, market: Market, day: date) -> list[Close]:
    """Returns the recent closes up to that day's, or none if the day has no close."""
    start, end = midnight(day), midnight(day) + DAY - 1
    # A price with only a date belongs to that date, wherever in the world its day was.
    for t, known_at in corpus.known_times(market.market_id).items():
        if -14 * HOUR < t - midnight(day) <= 10 * HOUR:
            start, end = min(start, t), max(end, known_at)
    closes = recent_closes(known_prices(corpus, market, end).items(), Selection())
    return closes if closes and closes[-1].t >= start else []


def latest_traded(corpus: Corpus, market: Market, now: float) -> tuple[int, float] | None:
    """Returns the time and the value of the last price or quote that was known at `now`."""
    known = dict(corpus.prices(market.market_id, now) + corpus.quotes(market.market_id, now))
    return max(traded_in(market, known.items()).items(), default=None)


def current_history(corpus: Corpus, market: Market, now: float = math.inf) -> list[Close]:
    """Returns the recent closes, with any later price in place of the last, as a brief has it."""
    if not (latest := latest_traded(corpus, market, now)):
        return []
    t, p = latest
    earlier = recent_closes(known_prices(corpus, market, now).items(), Selection())[:-1]
    if len(earlier) == 1 and t - earlier[0].t > SLACK * DAY:
        earlier = []  # With no other step to go by, a model would not take these for daily prices.
    return [*earlier, Close(close_day(t), t, p)]
