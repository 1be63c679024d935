"""A market's history as it stands now, which may be in the middle of a day."""

import math

from swm_jax.corpus.closes import Close, close_day, known_prices
from swm_jax.corpus.selection import Selection, recent_closes
from swm_jax.corpus.store import Corpus, Market
from swm_jax.method.ranges import SLACK
from swm_jax.support.times import DAY


def current_history(corpus: Corpus, market: Market, now: float = math.inf) -> list[Close]:
    """Returns the recent closes, with any later price in place of the last, as a brief has it."""
    prices = known_prices(corpus, market, now)
    closes = recent_closes(prices.items(), Selection())
    if not prices:
        return []
    t = max(prices)
    earlier = closes[:-1]
    if len(earlier) == 1 and t - earlier[0].t > SLACK * DAY:
        earlier = []  # With no other step to go by, a model would not take these for daily prices.
    return [*earlier, Close(close_day(t), t, prices[t])]
