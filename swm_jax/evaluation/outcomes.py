"""Looks up in a corpus what happened after a forecast."""

import bisect
import math
from functools import lru_cache

from swm_jax.corpus.closes import close_day, daily_closes, known_prices
from swm_jax.corpus.store import Corpus
from swm_jax.inference.predictions import Prediction
from swm_jax.support.times import HOUR

NEAR = 2 * HOUR  # A close this near to a target's time is its price, as clocks change in spring.


class OutcomeFinder:
    """Sees only the prices up to `now`."""

    def __init__(self, corpus: Corpus, now: float = math.inf) -> None:
        self._corpus, self._now = corpus, now
        self._markets = {market.market_id: market for market in corpus.markets()}
        self._prices = lru_cache(4096)(self._read)

    def completed(self, row: Prediction) -> Prediction:
        """Adds the outcome that a row lacks, if the corpus has it."""
        if row.true_delta is not None or row.before_price is None:
            return row
        prices, closes = self._prices(row.market_id)
        times = [row.t] if row.t in prices else closes.get(close_day(row.t), [])
        for t in (t for t in times if abs(t - row.t) <= NEAR):
            outcome = {"true_price": prices[t], "true_delta": prices[t] - row.before_price}
            return row.model_copy(update=outcome)
        return row

    def from_latest_price(self, row: Prediction) -> Prediction:
        """Measures a ledger's row from the latest price before it was issued.

        The row's own corpus may have been behind. A move that the market had already made would
        otherwise count as foreseen.
        """
        prices, _ = self._prices(row.market_id)
        times = list(prices)
        earlier = bisect.bisect(times, min(row.issued_at or 0, row.t - NEAR))
        if not earlier or row.before_price is None or (t := times[earlier - 1]) <= row.priced_at:
            return row
        gap, changes = prices[t] - row.before_price, {"before_price": prices[t], "price_at": t}
        for key in ("pred_delta", "true_delta"):
            if (change := getattr(row, key)) is not None:
                changes[key] = change - gap
        return row.model_copy(update=changes)

    def has_passed(self, row: Prediction) -> bool:
        """Says whether the market has closed, or has gone on without a price for this target."""
        market, (prices, _) = self._markets.get(row.market_id), self._prices(row.market_id)
        closed = market and market.closed_at and market.closed_at <= min(row.t, self._now)
        return bool(closed) or max(prices, default=0) > row.t + NEAR

    def _read(self, market_id: str) -> tuple[dict[float, float], dict[float, list[float]]]:
        market = self._markets.get(market_id)
        prices = known_prices(self._corpus, market, self._now) if market else {}
        closes = daily_closes(prices.items())
        return dict(prices.items()), {close.day: [close.t] for close in closes}
