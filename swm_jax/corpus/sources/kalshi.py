"""Collects Kalshi's markets and daily candles.

Kalshi serves older settled markets from a historical tier and the rest from a live tier, so both
are read.
"""

import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

from pydantic import BaseModel

from swm_jax.corpus.exchanges.fields import Moment
from swm_jax.corpus.exchanges.kalshi import Candle, KalshiEvent, KalshiMarket, candle_prices
from swm_jax.corpus.sources.exchange import Choice, Listing, last_part
from swm_jax.corpus.sources.service import Connection, Missing, Service
from swm_jax.support.errors import SwmError
from swm_jax.support.fields import Id
from swm_jax.support.times import DAY, midnight

# The rate, in requests a minute, is half of a basic account's limit.
API = "https://external-api.kalshi.com/trade-api/v2", 600
MAX_CANDLES = 5000  # One request returns at most this many daily candles, which is 13 years.

HISTORICAL = "/historical"
TIERS = "", HISTORICAL  # A tier is named by the start of its routes.
PAGING = "cursor", "cursor"

Shape = TypeVar("Shape")


class _KalshiSeries(BaseModel):
    ticker: Id
    category: str | None = None


class _OneMarket(BaseModel):
    market: KalshiMarket


class _OneEvent(BaseModel):
    event: KalshiEvent


class _TierBoundary(BaseModel):
    market_settled_ts: Moment


class _Found(NamedTuple):
    market: KalshiMarket
    tier: str
    event: KalshiEvent | None
    series: _KalshiSeries


class Kalshi:
    close_hours: tuple[int, ...] = (4, 5)  # Kalshi's day ends at midnight in New York.

    def __init__(self, connection: Connection) -> None:
        self._api = Service(*API, connection)
        self.address = self._api.address

    def listings(self, choice: Choice, counts: Counter[str]) -> Iterator[Listing]:
        for found in self._chosen(choice):
            if listing := self._listing(found):
                yield listing
            else:
                counts["markets skipped as not yes-or-no, or with no question"] += 1

    def _chosen(self, choice: Choice) -> Iterator[_Found]:
        unseen = set(choice.awaited)
        for given in choice.names:
            for found in self._named(given, choice):
                unseen.discard(found.market.ticker)
                yield found
        # These may have settled so long ago that the choice's dates left out their tier.
        for ticker in sorted(unseen):
            yield from self._market_called(ticker)
        if not choice.names:
            wanted = {name.casefold() for name in choice.categories}
            for series in self._api.rows("/series", "series", _KalshiSeries):
                if not wanted or (series.category or "").casefold() in wanted:
                    yield from self._in_series(series, self._events(series.ticker), choice)

    def _named(self, given: str, choice: Choice) -> Iterable[_Found]:
        """Looks up the ticker or the address of a series, an event or a market."""
        name = last_part(given).upper()
        page = re.search(r"/MARKETS/([^/?#]+)/([^/?#]+)/?([?#]|$)", given.strip().upper())
        # After a series' ticker comes either its title or the ticker of one of its events.
        if page and page[2] == name and not re.match(rf"{re.escape(page[1])}-\d", name):
            event = self._event_called(name)
            name = name if event and event.series_ticker == page[1] else page[1]
        if name and (events := self._events(name)):
            return self._in_series(_KalshiSeries(ticker=name), events, choice)
        # An event with one market may share its ticker, and then either way finds that market.
        if event := self._event_called(name):
            markets = self._markets(choice, event_ticker=name)
            return (_Found(*each, event, _series_of(event)) for each in markets)
        if found := self._market_called(name):
            return found
        raise SwmError(
            f"No series, event or market is called {name!r}. Check its spelling.", field="--ticker"
        )

    def _in_series(
        self, series: _KalshiSeries, events: dict[str, KalshiEvent], choice: Choice
    ) -> Iterator[_Found]:
        for market, tier in self._markets(choice, series_ticker=series.ticker):
            yield _Found(market, tier, events.get(market.event_ticker), series)

    def _event_called(self, ticker: str) -> KalshiEvent | None:
        reply = self._find("/events", ticker, _OneEvent)
        return reply.event if reply else None

    def _market_called(self, ticker: str) -> list[_Found]:
        for tier in TIERS:
            reply = self._find(f"{tier}/markets", ticker, _OneMarket)
            if reply and (event := self._event_called(reply.market.event_ticker)):
                return [_Found(reply.market, tier, event, _series_of(event))]
        return []

    def _find(self, path: str, ticker: str, shape: type[Shape]) -> Shape | None:
        if ticker.strip("."):  # An empty name, "." or ".." would lead to another route.
            with suppress(Missing):
                return self._api.get(f"{path}/{quote(ticker, safe='')}", shape)
        return None

    def _events(self, series: str) -> dict[str, KalshiEvent]:
        rows = self._api.rows(
            "/events", "events", KalshiEvent, PAGING, series_ticker=series, limit=200
        )
        return {event.event_ticker: event for event in rows}

    def _markets(self, choice: Choice, **within: str) -> Iterator[tuple[KalshiMarket, str]]:
        """Yields each market of a series or an event, with its tier. It may be in both."""
        for tier in TIERS:
            if tier == HISTORICAL and choice.start and midnight(choice.start) >= self._cutoff:
                return
            for market in self._api.rows(
                f"{tier}/markets", "markets", KalshiMarket, PAGING, limit=1000, **within
            ):
                yield market, tier

    @cached_property
    def _cutoff(self) -> float:
        """Markets that settled before this time are in the historical tier."""
        return self._api.get("/historical/cutoff", _TierBoundary).market_settled_ts or time.time()

    def _listing(self, found: _Found) -> Listing | None:
        market, tier, event, series = found
        if not (entry := market.as_market(event, series.category)):
            return None
        ticker = quote(market.ticker, safe="")
        paths = [
            f"/series/{quote(series.ticker, safe='')}/markets/{ticker}/candlesticks",
            f"{HISTORICAL}/markets/{ticker}/candlesticks",
        ]
        if tier == HISTORICAL:
            paths.reverse()
        volume = market.volume if market.volume_fp is None else market.volume_fp
        prices = partial(self._prices, paths, market.open_time, entry.closed_at)
        return Listing(entry, market.open_time, volume, market.price, prices)

    def _prices(
        self,
        paths: list[str],
        opened: int | None,
        closed: int | None,
        since: int | None,
        counts: Counter[str],
    ) -> dict[int, float]:
        end = closed or int(time.time())
        start = max(since or opened or 0, end - (MAX_CANDLES - 1) * DAY)
        if start >= end:
            return {}
        asked: dict[str, Any] = {"start_ts": start, "end_ts": end, "period_interval": 1440}
        usual, other = (self._api.rows(path, "candlesticks", Candle, **asked) for path in paths)
        try:
            candles = list(usual)
        except Missing:  # A market can move to the other tier at any time.
            candles = list(other)
        # This drops the day on which the market closed. Its candle would date the last trade at the
        # end of the day, after the news of the result.
        return candle_prices(candles, end, counts)


def _series_of(event: KalshiEvent) -> _KalshiSeries:
    """A ticker need not start with its series' ticker, so the event's own word comes first."""
    return _KalshiSeries(ticker=event.series_ticker or event.event_ticker.partition("-")[0])
