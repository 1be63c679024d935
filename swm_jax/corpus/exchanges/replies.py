"""Recognises a saved reply of an exchange, or a table of its objects, by the fields' names."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from swm_jax.corpus.exchanges.fields import unquoted
from swm_jax.corpus.exchanges.kalshi import Candle, KalshiEvent, KalshiMarket, candle_prices
from swm_jax.corpus.exchanges.polymarket import (
    Bucket,
    ClobPoint,
    GammaEvent,
    GammaMarket,
    bucket_prices,
)
from swm_jax.corpus.store import Market
from swm_jax.support.errors import SwmError

Row = dict[str, Any]
Shape = TypeVar("Shape", bound=BaseModel)

_ENVELOPES = ("markets", "market", "events", "data")
_MARKET_IDS = ("ticker", "market_ticker", "market_id", "market", "token_id")
# No exchange's market has these fields, so a table with one holds the user's own prices or facts.
_JOINED = re.compile(
    r"(?i)t|day|(date)?time|timestamp|date|(yes_)?price|history"
    r"|market_id|event_id|rules|platform|exclusive|scheduled_end|payout|settled_at"
)


@dataclass
class ExchangeReply:
    what: str  # Such as "Kalshi's candles".
    platform: str
    markets: list[Market] = field(default_factory=list)
    # The key is a market's id, or "" if the reply names no market.
    prices: dict[str, dict[int, float]] = field(default_factory=dict)
    skipped: Counter[str] = field(default_factory=Counter)


def read_reply(document: Any) -> ExchangeReply | None:
    """Reads a reply, an object, or a list of either. Returns None if it is not an exchange's.

    The objects may be the rows of a CSV file, with every cell as text.
    """
    if reply := _order_book_history(document):
        return reply
    rows = list(_objects(document))
    if not rows or not all(isinstance(row, dict) for row in rows):
        return None
    names = {name for row in rows for name in row}
    if "end_period_ts" in names and any(map(_has_trades, rows)):
        return _candles(rows)
    if {"timestamp", "price", "resolution_seconds"} <= names:
        if any(str(x.get("outcome") or x.get("side")).casefold() == "no" for x in rows):
            raise SwmError(
                "This history has prices of No. Keep only those of Yes.", field="outcome"
            )
        reply = ExchangeReply("Polymarket's price history", "polymarket")
        return _with_prices(reply, rows, "timestamp resolution_seconds", Bucket, bucket_prices)
    return None if any(_JOINED.fullmatch(str(x)) for x in names) else _markets(rows, names)


def _objects(value: Any) -> Iterator[Any]:
    """Takes markets, events and points out of their pages and envelopes."""
    match value:
        case list():
            for item in value:
                yield from _objects(item)
        case {"candlesticks": list(candles)}:
            yield from _candles_of(_market_id(value), candles)
        case {"market_tickers": list(tickers), "market_candlesticks": list(lists)}:
            for ticker, candles in zip(tickers, lists, strict=False):
                yield from _candles_of(ticker, candles or [])
        case {"event": dict(event), "markets": list(markets)} if markets:
            yield event | {"markets": markets}
        case {"event": dict(event)} if "id" not in value:
            yield event
        case dict() if not value.keys() & {"id", "ticker", "event_ticker"}:
            inner = [value[key] for key in _ENVELOPES if isinstance(value.get(key), list | dict)]
            yield from _objects(inner[0]) if inner else [value]
        case _:
            yield value


def _candles_of(ticker: str, candles: list[Any]) -> list[Any]:
    return [{"ticker": ticker} | x if isinstance(x, dict) else x for x in candles]


def _market_id(row: Row) -> str:
    return next((str(row[name]) for name in _MARKET_IDS if row.get(name)), "")


def _order_book_history(document: Any) -> ExchangeReply | None:
    """Users' own tables also have `t` and `p`, so only the whole reply counts, with no flaw."""
    match document:
        case {"history": [_, *_] as points, **more} | [{"history": [_, *_] as points, **more}]:
            try:
                prices = {int(x.t): x.p for x in map(ClobPoint.model_validate, points)}
            except ValidationError:
                return None
            if not more and all(len(point) == 2 for point in points):
                return ExchangeReply(
                    "Polymarket's price history", "polymarket", prices={"": prices}
                )
    return None


def _has_trades(row: Row) -> bool:
    """A candle's price has parts. A plain number there is the user's own choice among them."""
    is_flat = any(re.fullmatch(r"price[._]close(_dollars)?", str(name)) for name in row)
    return is_flat or isinstance(unquoted(row.get("price")), dict)


def _candles(rows: list[Row]) -> ExchangeReply | None:
    # A table has a column such as price.close or price_close for each part of the price.
    nested = [
        {"price": {k[6:]: v for k, v in _filled(row).items() if k.startswith(("price.", "price_"))}}
        | _filled(row)
        for row in rows
    ]
    return _with_prices(
        ExchangeReply("Kalshi's candles", "kalshi"),
        nested,
        "end_period_ts",
        Candle,
        lambda candles, skipped: candle_prices(candles, time.time(), skipped),
    )


def _with_prices(
    reply: ExchangeReply,
    rows: list[Row],
    period: str,
    shape: type[Shape],
    read: Callable[[Iterable[Shape], Counter[str]], dict[int, float]],
) -> ExchangeReply | None:
    series: defaultdict[str, dict[tuple[str, ...], Row]] = defaultdict(dict)
    for row in rows:
        when = tuple(str(row.get(name)) for name in period.split())
        # Two rows for one period mean that some column of the user's tells the markets apart.
        if series[_market_id(row)].setdefault(when, row) != row:
            return None
    for market_id, points in series.items():
        valid = _valid(points.values(), shape, reply.skipped)
        reply.prices[market_id] = read(valid, reply.skipped)
    return reply


def _markets(rows: list[Row], names: set[str]) -> ExchangeReply | None:
    skipped: Counter[str] = Counter()
    found: list[Market | None]
    if {"id", "question"} <= names and names & {"clobTokenIds", "positionIds", "outcomePrices"}:
        reply = ExchangeReply("Polymarket's markets", "polymarket")
        found = [market.as_market() for market in _valid(rows, GammaMarket, skipped)]
    elif {"id", "markets"} <= names and any(
        name in str(row.get("markets")) for row in rows for name in ("clobTokenIds", "positionIds")
    ):
        reply = ExchangeReply("Polymarket's events", "polymarket")
        events = _valid(rows, GammaEvent, skipped)
        found = [x.as_market() if x else None for event in events for x in event.members()]
    elif {"ticker", "event_ticker"} <= names and names & {"rules_primary", "yes_sub_title"}:
        reply = ExchangeReply("Kalshi's markets", "kalshi")
        found = [market.as_market() for market in _valid(rows, KalshiMarket, skipped)]
    elif {"event_ticker", "series_ticker"} <= names and "ticker" not in names:
        reply, found = ExchangeReply("Kalshi's events", "kalshi"), []
        for event in _valid(rows, KalshiEvent, skipped):
            found += [x.as_market(event) if x else None for x in event.markets or ()]
            skipped["events that list no markets"] += not event.markets
    else:
        return None
    skipped["markets that are not yes-or-no, are damaged or have no question"] += found.count(None)
    # Pages can overlap, and the later one is the newer.
    reply.markets = list({market.market_id: market for market in found if market}.values())
    repeats = len(found) - found.count(None) - len(reply.markets)
    reply.skipped = skipped + Counter({"earlier rows about the same market": repeats})
    # If most rows repeat a market, this is the user's own record of them over time.
    return reply if repeats <= len(reply.markets) else None


def _valid(rows: Iterable[Row], shape: type[Shape], skipped: Counter[str]) -> Iterator[Shape]:
    for row in rows:
        try:
            yield shape.model_validate(_filled(row))
        except ValidationError as error:
            name = ".".join(map(str, error.errors()[0]["loc"]))
            skipped[f"rows with a missing or unreadable {name}"] += 1


def _filled(row: Row) -> Row:
    """Leaves out the blank cells. pandas marks them with NaN, which does not equal itself."""
    return {str(key): value for key, value in row.items() if value == value and value != ""}
