"""Reads Kalshi's markets, events and candles, in their live, historical and older forms."""

import re
import time
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator

from swm_jax.corpus.exchanges.fields import Loose, LooseNumber, Moment, Nested
from swm_jax.corpus.store import Market
from swm_jax.support.fields import Id, Probability, Seconds


def _from_cents(price: Any) -> Any:
    """Kalshi writes cents as whole numbers and dollars with four decimals, so 1 is one cent.

    A table may have turned that 1 into "1" or 1.0.
    """
    return float(price) / 100 if re.fullmatch(r"\d+(\.0)?", str(price)) else price


_CentsOrDollars = Annotated[Probability, BeforeValidator(_from_cents)]


class KalshiMarket(BaseModel):
    ticker: Id
    event_ticker: Id
    title: str | None = None
    yes_sub_title: str | None = None
    rules_primary: str | None = None
    rules_secondary: str | None = None
    market_type: str | None = None
    open_time: Moment = None
    close_time: Moment = None  # An early result moves this forward, so it is no scheduled end.
    expected_expiration_time: Loose[Moment] = None
    strike_type: str | None = None
    floor_strike: LooseNumber = None
    cap_strike: LooseNumber = None
    volume_fp: float | None = None
    volume: float | None = None
    last_price_dollars: Loose[Probability] = None
    last_price: Loose[_CentsOrDollars] = None
    status: Loose[str] = None
    result: Loose[str] = None
    settlement_ts: Loose[Moment] = None
    settlement_value_dollars: Loose[Probability] = None
    settlement_value: Loose[_CentsOrDollars] = None

    @property
    def price(self) -> float | None:
        """The price of the last trade. Kalshi gives 0 if there has been none."""
        return self.last_price_dollars or self.last_price or None

    @property
    def payout(self) -> float | None:
        """A void market has none, because each trader gets back what they paid."""
        # A result that is only "determined" can still be disputed and amended.
        if self.status not in ("finalized", "settled") and (self.status or not self.settlement_ts):
            return None
        value = _first(self.settlement_value_dollars, self.settlement_value)
        return {"yes": 1.0, "no": 0.0, "scalar": value}.get(self.result or "")

    def as_market(
        self, event: "KalshiEvent | None" = None, category: str | None = None
    ) -> Market | None:
        """Returns None if this has no question, or is not a market of yes or no."""
        event = event or KalshiEvent(event_ticker=self.event_ticker)
        question = (self.title or event.title or "").strip()
        if not question or self.market_type == "scalar":
            return None
        # All of an event's markets may share one title, so add what Yes means in this one.
        if side := (self.yes_sub_title or "").strip():
            question += f" ({side})"
        strike = self.strike_type or ""
        return Market(
            self.ticker,
            self.event_ticker,
            question,
            "\n\n".join(filter(None, [self.rules_primary, self.rules_secondary])),
            "kalshi",
            self.close_time if (self.close_time or 0) <= time.time() else None,
            tuple(filter(None, [category or event.category])),
            exclusive=event.mutually_exclusive,
            scheduled_end=self.expected_expiration_time,
            above=self.floor_strike if strike.startswith("greater") else None,
            below=self.cap_strike if strike.startswith("less") else None,
            payout=self.payout,
            settled_at=None if self.payout is None else self.settlement_ts,
        )


class KalshiEvent(BaseModel):
    event_ticker: Id
    series_ticker: str | None = None
    title: str | None = None
    category: str | None = None
    mutually_exclusive: bool | None = None
    markets: Nested[list[Loose[KalshiMarket]]] = None  # A damaged market is None.


class _Trades(BaseModel):
    close_dollars: Probability | None = None
    close: _CentsOrDollars | None = None
    previous_dollars: Probability | None = None
    previous: _CentsOrDollars | None = None


class Candle(BaseModel):
    end_period_ts: Seconds
    price: Nested[_Trades] = None

    @property
    def last(self) -> float | None:
        """The price of the period's last trade, or of the last earlier one if it had none."""
        p = self.price or _Trades()
        return _first(p.close_dollars, p.close, p.previous_dollars, p.previous)


def candle_prices(candles: Iterable[Candle], end: float, skipped: Counter[str]) -> dict[int, float]:
    """Returns the last price of each period that was over by `end`."""
    prices = {}
    for candle in candles:
        if candle.end_period_ts <= end and candle.last is not None:
            prices[int(candle.end_period_ts)] = candle.last
        else:
            skipped["candles dropped as unfinished or before any trade"] += 1
    return prices


def _first(*prices: float | None) -> float | None:
    return next((price for price in prices if price is not None), None)
