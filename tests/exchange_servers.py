"""A stand-in for Polymarket and Kalshi on loopback, as strict as they are reported to be.

It answers as of `time.time()`, so a price that is set for later stays hidden until then.

    with ExchangeServer() as exchange:
        ferry = exchange.polymarket.event("ferry").market("ferry-may", "Will it sail?", [0.3] * 20)
        ferry.trade(0.8)
        swm("collect", "polymarket", "--slug", ferry.address, "--base-url", exchange.url, ...)
        ferry.settle(1)
"""

import json
import re
import time
from datetime import UTC, datetime, timedelta
from itertools import count
from zoneinfo import ZoneInfo

from tests.web_server import Response, WebServer

DAY = 86400
BUCKET = DAY // 2
NEW_YORK = ZoneInfo("America/New_York")


class Clock:
    """Replaces `time.time` with a time that moves only when the test says so."""

    def __init__(self, monkeypatch, start):
        self.now = datetime.fromisoformat(start).replace(tzinfo=UTC).timestamp()
        monkeypatch.setattr(time, "time", lambda: self.now)

    def advance(self, **span):
        self.now += timedelta(**span).total_seconds()


class ExchangeServer(WebServer):
    """Serves both exchanges, under `url` or under any prefix that ends in /trade-api/v2.

    `routes` adds other services: for each path, a reply or a function of the parameters.
    """

    def __init__(self):
        super().__init__(self._respond)
        self.polymarket, self.kalshi, self.routes = Polymarket(), Kalshi(), {}

    def _respond(self, request):
        path, asked = request.path.removeprefix("/trade-api/v2"), request.body
        try:
            reply = self.routes.get(path) or self._exchanges_reply(path, asked)
            reply = reply(asked) if callable(reply) else reply
        except _Refusal as refusal:
            return Response({"error": refusal.args[1]}, refusal.args[0])
        return reply if isinstance(reply, Response) else Response(reply)

    def _exchanges_reply(self, path, asked):
        for pattern, answer in (self.polymarket.routes() | self.kalshi.routes()).items():
            if match := re.fullmatch(pattern, path):
                return answer(asked, *match.groups())
        raise _Refusal(404, "not found")


class _Refusal(Exception):
    pass


def _require(condition, status, message):
    if not condition:
        raise _Refusal(status, message)


def _one(things):
    _require(found := list(things), 404, "not found")
    return found[0]


def _page(things, cursor, size):
    """Returns one page, and the cursor of the next or None."""
    start = int(cursor or 0)
    return things[start : start + size], str(start + size) if things[start + size :] else None


def _iso(t):
    return t and f"{datetime.fromtimestamp(t, UTC):%Y-%m-%dT%H:%M:%SZ}"


class _Market:
    """`fields` are added to the exchange's reply, and replace its own."""

    def __init__(self, event, question, prices, fields):
        self.event, self.question, self.fields = event, question, fields
        self.closed_at = self.settled_at = self.payout = self.stage = None
        ends = self._day_ends(time.time() - (len(prices) + 1) * DAY, time.time())
        # Each of `prices` is traded a minute before a day ends, and the last is the latest close.
        self.trades = {end - 60: p for end, p in zip(ends[::-1], prices[::-1], strict=False)}
        self.opened_at = int(min(self.trades, default=time.time())) - 60

    def trade(self, price, at=None):
        self.trades[at or time.time()] = price

    def close(self):
        self.closed_at = self.closed_at or int(time.time())

    def propose(self, payout, disputed=False):
        """Closes the market with a result that is not final."""
        self.close()
        self.payout, self.stage = payout, "disputed" if disputed else "proposed"

    def settle(self, payout):
        """`payout` is what a share of Yes pays, or on Kalshi, None for a void market."""
        self.close()
        self.payout, self.stage, self.settled_at = payout, "final", int(time.time())

    def price(self, t):
        last = max((each for each in self.trades if each <= t), default=None)
        return self.trades.get(last)


class _PolymarketMarket(_Market):
    def __init__(self, event, identity, slug, question, prices, outcomes, fields):
        super().__init__(event, question, prices, fields)
        self.id, self.slug, self.outcomes = identity, slug, outcomes
        self.address = f"{event.address}/{slug}"
        self.tokens = [f"{identity}0{i}" for i in range(2)]
        self.yes = outcomes.index("Yes") if "Yes" in outcomes else 0

    def _day_ends(self, start, end):
        return list(range(int(start // DAY + 1) * DAY, int(end) + 1, DAY))

    def of_side(self, side, price):
        return price if side == self.yes else round(1 - price, 6)

    def book(self, side, t):
        """An order book that is empty shows 0.5."""
        return self.of_side(side, 0.5 if (price := self.price(t)) is None else price)

    def reply(self):
        shown = [self.book(side, time.time()) for side in range(2)]
        if self.stage:
            shown = [self.of_side(side, self.payout) for side in range(2)]
        closed = self.closed_at and _iso(self.closed_at).replace("T", " ").replace("Z", "+00")
        reply = {
            "id": self.id,
            "slug": self.slug,
            "question": self.question,
            "outcomes": json.dumps(self.outcomes),
            "outcomePrices": json.dumps([f"{price:g}" for price in shown]),
            "clobTokenIds": json.dumps(self.tokens),
            "volumeNum": 1000.0,
            "startDate": _iso(self.opened_at),
            "active": True,
            "closed": bool(closed),
            "closedTime": closed,
            "umaEndDate": _iso(self.settled_at),
            "umaResolutionStatus": "resolved" if self.stage == "final" else self.stage,
        }
        return {key: value for key, value in reply.items() if value is not None} | self.fields

    def reply_alone(self):
        return self.reply() | {"events": [self.event.reply()]}


class _PolymarketEvent:
    def __init__(self, ids, slug, exclusive):
        self._ids, self.slug, self.exclusive, self.markets = ids, slug, exclusive, []
        self.id, self.address = str(next(ids)), f"https://polymarket.com/event/{slug}"

    def market(self, slug, question, prices=(), outcomes=("Yes", "No"), **fields):
        identity = str(next(self._ids))
        self.markets.append(
            _PolymarketMarket(self, identity, slug, question, prices, outcomes, fields)
        )
        return self.markets[-1]

    def reply(self):
        return {"id": self.id, "slug": self.slug, "negRisk": self.exclusive}


class Polymarket:
    def __init__(self):
        self.events, self._ids = [], count(100)

    def event(self, slug, exclusive=False):
        self.events.append(_PolymarketEvent(self._ids, slug, exclusive))
        return self.events[-1]

    @property
    def markets(self):
        return [market for event in self.events for market in event.markets]

    def routes(self):
        return {
            "/markets/keyset": self._list,
            r"/markets/(?:slug/([^/]+)|(\d+))": self._market,
            r"/events/(?:slug/([^/]+)|(\d+))": self._event,
            "/v2/prices-history": self._buckets,
            "/prices-history": self._points,
        }

    def _list(self, asked):
        _require("offset" not in asked, 422, "offset is not allowed on keyset endpoints")
        _require("_" not in asked.get("order", ""), 422, "order fields are not valid")
        closed = asked.get("closed") == "true"
        own = [m.reply_alone() for m in self.markets if bool(m.closed_at) == closed]
        page, more = _page(own, asked.get("after_cursor"), min(int(asked.get("limit", 20)), 100))
        return {"markets": page} | ({"next_cursor": more} if more else {})

    def _market(self, _, slug, identity):
        return _one(m for m in self.markets if m.slug == slug or m.id == identity).reply_alone()

    def _event(self, _, slug, identity):
        event = _one(e for e in self.events if e.slug == slug or e.id == identity)
        return event.reply() | {"markets": [market.reply() for market in event.markets]}

    def _token(self, token):
        sides = ((m, m.tokens.index(token)) for m in self.markets if token in m.tokens)
        return next(sides, (None, None))

    def _buckets(self, asked):
        _require(asked.get("interval") == "max", 400, "'start' to 'end' must span at most 15 days")
        market, side = self._token(asked.get("token_id"))
        if not market or "bucket_seconds" in asked:
            return {"data": None}
        end = market.closed_at or int(time.time())
        starts = range(market.opened_at // BUCKET * BUCKET, end, BUCKET)
        points = [(t, market.book(side, min(t + BUCKET - 1, end)), BUCKET) for t in starts]
        if market.stage == "final":
            points.append((market.settled_at, market.of_side(side, market.payout), 0))
        elif not market.closed_at:
            points.append((end, market.book(side, time.time()), 0))
        page, more = _page(points, asked.get("cursor"), 10_000)
        data = [{"timestamp": t, "price": p, "resolution_seconds": n} for t, p, n in page]
        return {"data": data, "pagination": {"has_more": bool(more), "next_cursor": more}}

    def _points(self, asked):
        _require(asked.get("interval") == "max", 400, "the interval is too long")
        market, side = self._token(asked.get("market"))
        if not market or int(asked.get("fidelity", 1)) < 720:
            return {"history": []}
        ends = market._day_ends(market.opened_at, (market.closed_at or time.time()) - 7)
        return {"history": [{"t": t + 7, "p": market.book(side, t + 7)} for t in ends]}


class _KalshiMarket(_Market):
    def __init__(self, event, ticker, question, prices, fields):
        super().__init__(event, question, prices, fields)
        self.id, self.address = ticker, f"{event.address}?op_market_ticker={ticker}"

    def _day_ends(self, start, end):
        first = datetime.fromtimestamp(start, NEW_YORK).replace(hour=0, minute=0, second=0)
        days = (first + timedelta(days=i) for i in range(int(end - start) // DAY + 3))
        return [t for t in (int(day.timestamp()) for day in days) if start < t <= end]

    @property
    def tier(self):
        """A market leaves the live routes three months after it settles."""
        return "/historical" if (self.settled_at or time.time()) < _cutoff() else ""

    def reply(self):
        stages = {"proposed": "determined", "disputed": "disputed", "final": "finalized"}
        result = {1: "yes", 0: "no", None: "void"}.get(self.payout, "scalar")
        reply = {
            "ticker": self.id,
            "event_ticker": self.event.id,
            "market_type": "binary",
            "title": self.question,
            "yes_sub_title": "",
            "rules_primary": "It resolves as the harbour master reports.",
            "open_time": _iso(self.opened_at),
            "close_time": _iso(self.closed_at or self.opened_at + 3650 * DAY),
            "status": stages.get(self.stage, "closed" if self.closed_at else "active"),
            "result": result if self.stage else "",
            "last_price_dollars": f"{self.price(time.time()) or 0:.4f}",
            "volume_fp": "1000.00",
        }
        if self.payout is not None:
            reply["settlement_value_dollars"] = f"{self.payout:.4f}"
        return (
            reply
            | ({"settlement_ts": _iso(self.settled_at)} if self.settled_at else {})
            | self.fields
        )

    def candles(self, start, end):
        # The day on which a market closes has a candle too, which ends after the close.
        last = min(end, time.time(), (self.closed_at or end) + DAY - 1)
        for t in self._day_ends(max(start - 1, self.opened_at), last):
            price = self.price(t)
            name = "close" if any(t - DAY < each <= t for each in self.trades) else "previous"
            trades = {} if price is None else {name: f"{price:.4f}"}
            if self.tier:
                yield {"end_period_ts": t, "price": {"close": None, "previous": None} | trades}
            else:
                yield {"end_period_ts": t, "price": {f"{k}_dollars": v for k, v in trades.items()}}


def _cutoff():
    return int(time.time()) - 90 * DAY


class _KalshiEvent:
    def __init__(self, ticker, series, exclusive):
        self.id, self.series, self.exclusive, self.markets = ticker, series, exclusive, []
        self.address = f"https://kalshi.com/markets/{series}/its-title/{ticker}".lower()

    def market(self, suffix, question, prices=(), **fields):
        self.markets.append(_KalshiMarket(self, f"{self.id}-{suffix}", question, prices, fields))
        return self.markets[-1]

    def reply(self):
        names = {"event_ticker": self.id, "series_ticker": self.series}
        return names | {"mutually_exclusive": self.exclusive}


class Kalshi:
    def __init__(self):
        self.events = []

    def event(self, ticker, series=None, exclusive=False):
        self.events.append(_KalshiEvent(ticker, series or ticker.partition("-")[0], exclusive))
        return self.events[-1]

    def _markets(self, tier):
        return [m for event in self.events for m in event.markets if m.tier == tier]

    def routes(self):
        return {
            "/series": self._series,
            "/events": self._events,
            "/events/([^/]+)": self._event,
            "/historical/cutoff": lambda _: {"market_settled_ts": _iso(_cutoff())},
            "(|/historical)/markets": self._list,
            "(|/historical)/markets/([^/]+)": self._market,
            "(?:/series/([^/]+)|/historical)/markets/([^/]+)/candlesticks": self._candles,
        }

    def _paged(self, asked, name, things, most):
        # Polymarket had lists at these paths too, which it has withdrawn.
        _require(not asked.keys() & {"slug", "id", "offset", "closed"}, 404, "not found")
        _require((size := int(asked.get("limit", 100))) <= most, 400, "the limit is too high")
        page, more = _page(things, asked.get("cursor"), size)
        return {name: [each.reply() for each in page], "cursor": more or ""}

    def _series(self, _):
        tickers = dict.fromkeys(event.series for event in self.events)
        return {"series": [{"ticker": ticker, "category": "Transport"} for ticker in tickers]}

    def _events(self, asked):
        own = [e for e in self.events if asked.get("series_ticker", e.series) == e.series]
        return self._paged(asked, "events", own, 200)

    def _event(self, _, ticker):
        event = _one(e for e in self.events if e.id == ticker)
        return {"event": event.reply(), "markets": [m.reply() for m in event.markets if not m.tier]}

    def _list(self, asked, tier):
        filters = asked.keys() & {"series_ticker", "event_ticker"}
        _require(not tier or len(filters) <= 1, 400, "the filters exclude each other")
        own = [
            m for m in self._markets(tier) if all(m.event.reply()[k] == asked[k] for k in filters)
        ]
        return self._paged(asked, "markets", own, 1000)

    def _market(self, _, tier, ticker):
        return {"market": _one(m for m in self._markets(tier) if m.id == ticker).reply()}

    def _candles(self, asked, series, ticker):
        markets = self._markets("" if series else "/historical")
        market = _one(m for m in markets if m.id == ticker and series in (None, m.event.series))
        _require({"start_ts", "end_ts"} <= asked.keys(), 400, "start_ts and end_ts are required")
        _require(asked.get("period_interval") == "1440", 400, "this stand-in has only days")
        start, end = int(asked["start_ts"]), int(asked["end_ts"])
        _require(0 <= end - start <= 5000 * DAY, 400, "too many periods")
        return {"ticker": ticker, "candlesticks": list(market.candles(start, end))}
