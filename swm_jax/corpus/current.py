"""A market's history as it stands now, which may be in the middle of a day."""

import math

from swm_jax.corpus.closes import Close, close_day, known_prices, traded
from swm_jax.corpus.selection import Selection, recent_closes
from swm_jax.corpus.store import Corpus, Market
from swm_jax.method.ranges import SLACK
from swm_jax.support.times import DAY


def latest_traded(corpus: Corpus, market: Market, now: float) -> tuple[int, float] | None:
    """Returns the time and the value of the last price or quote that was known at `now`."""
    known = dict(corpus.prices(market.market_id, now) + corpus.quotes(market.market_id, now))
    in_time = (x for x in known.items() if x[0] <= (market.closed_at or math.inf))
    return max(traded(in_time, market.platform).items(), default=None)


def current_history(corpus: Corpus, market: Market, now: float = math.inf) -> list[Close]:
    """Returns the recent closes, with any later price in place of the last, as a brief has it."""
    if not (latest := latest_traded(corpus, market, now)):
        return []
    t, p = latest
    earlier = recent_closes(known_prices(corpus, market, now).items(), Selection())[:-1]
    if len(earlier) == 1 and t - earlier[0].t > SLACK * DAY:
        earlier = []  # With no other step to go by, a model would not take these for daily prices.
    return [*earlier, Close(close_day(t), t, p)]
