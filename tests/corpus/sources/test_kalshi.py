import time

import pytest

from tests.corpora import markets_in, prices_in, recorded
from tests.helpers import DAY, T0, needs_shared

CLOSE = T0 + 5 * 3600  # Kalshi's day ends at midnight in New York.
LIVE, OLD = "/series/E/markets/{}/candlesticks", "/historical/markets/{}/candlesticks"


def market(ticker, **fields):
    return {
        "ticker": ticker,
        "event_ticker": ticker.rpartition("-")[0],
        "yes_sub_title": f"Above {ticker[-1]}",
        "open_time": "2025-12-01T00:00:00Z",
        "close_time": "2099-01-01T00:00:00Z",
        **fields,
    }


def candles(*prices):
    days = [{"end_period_ts": CLOSE + i * DAY, "price": price} for i, price in enumerate(prices)]
    return {"candlesticks": days}


def serve(web, live=(), historical=()):
    def pages(name, rows):
        """Serves the rows one to a page."""

        def page(asked):
            own = [row for row in rows if row["event_ticker"] == asked.get("event_ticker")]
            own, i = rows if asked.get("series_ticker") == "E" else own, int(asked.get("cursor", 0))
            return {name: list(own[i : i + 1]), "cursor": str(i + 1) if i + 1 < len(own) else ""}

        return page

    events = [{"event_ticker": f"E-26{m}", "title": f"Rain in {m}?"} for m in ("JUN", "NOV")]
    series = [{"ticker": "E", "category": "Weather"}, {"ticker": "F", "category": "Sports"}]
    web.routes = {
        "/series": {"series": series},
        "/events": pages("events", events),
        "/markets": pages("markets", live),
        "/historical/markets": pages("markets", historical),
        "/historical/cutoff": {"market_settled_ts": "2026-08-07T00:00:00Z"},
    }
    web.routes |= {
        f"/events/{e['event_ticker']}": {"event": e | {"series_ticker": "E"}} for e in events
    }
    for tier, markets in (("", live), ("/historical", historical)):
        web.routes |= {f"{tier}/markets/{m['ticker']}": {"market": m} for m in markets}
    for path, markets in ((LIVE, live), (OLD, historical)):
        web.routes |= {path.format(m["ticker"]): candles({"close": "0.4200"}) for m in markets}


def test_units_follow_from_the_type_and_nothing_defaults_to_zero(web, collect, corpus):
    serve(web, [market("E-26NOV-A")])
    web.routes[LIVE.format("E-26NOV-A")] = candles(
        {"close_dollars": "0.4200"},
        {"close": "0.4200"},
        {"close": 1},
        {"close": None, "previous": "0.4200"},
        {},
    )
    assert "before any trade: 1." in collect("kalshi")
    assert list(prices_in(corpus)["E-26NOV-A"].values()) == [0.42, 0.42, 0.01, 0.42]


def test_both_tiers_are_merged_by_ticker(web, collect, corpus):
    serve(web, [market("E-26NOV-A"), market("E-26JUN-B")], [market(f"E-26JUN-{x}") for x in "AB"])
    # This market moved to the historical tier after it was listed.
    del web.routes[LIVE.format("E-26JUN-B")]
    assert "Markets: 3." in collect("kalshi", "--category", "weather")
    expected = {ticker: {CLOSE: 0.42} for ticker in ("E-26JUN-A", "E-26JUN-B", "E-26NOV-A")}
    assert prices_in(corpus) == expected
    old = markets_in(corpus)["E-26JUN-A"]
    assert (old.question, old.categories) == ("Rain in JUN? (Above A)", ("Weather",))
    assert "F" not in [request.body.get("series_ticker") for request in web.requests]


@pytest.mark.parametrize(
    ("ticker", "count"),
    [
        ("e", 3),
        ("E-26JUN", 2),
        ("E-26JUN-B", 1),
        ("E-26NOV-A", 1),
        ("https://kalshi.example/markets/e/rain/e-26jun?from=home#top", 2),
        ("https://kalshi.example/markets/e/rain", 3),
    ],
)
def test_a_ticker_names_a_series_an_event_or_a_market(web, collect, corpus, ticker, count):
    serve(web, [market("E-26NOV-A")], [market("E-26JUN-A"), market("E-26JUN-B")])
    collect("kalshi", "--ticker", ticker)
    assert len(markets_in(corpus)) == count


@pytest.mark.parametrize("ticker", ["OLD-24SEP", "OLD-24SEP-A"])
def test_a_ticker_need_not_start_with_its_series(web, collect, corpus, ticker):
    serve(web, [market("E-26NOV-A")], [market("OLD-24SEP-A")])
    event = {"event_ticker": "OLD-24SEP", "series_ticker": "E", "title": "Rain?"}
    web.routes["/events/OLD-24SEP"] = {"event": event}
    collect("kalshi", "--ticker", ticker)
    assert prices_in(corpus) == {"OLD-24SEP-A": {CLOSE: 0.42}}


@pytest.mark.parametrize("ticker", ["G", "E-27JAN"])
def test_an_unknown_ticker_is_named(web, collect, ticker):
    serve(web, [market("E-26NOV-A")])
    assert f"is called {ticker!r}" in collect("kalshi", "--ticker", ticker, code=2)


def test_a_day_that_outlasts_its_market_is_dropped(web, collect, corpus):
    serve(web, [market("E-26JUN-A", close_time="2026-01-01T13:00:00Z")])
    web.routes[LIVE.format("E-26JUN-A")] = candles({"close": 40}, {"close": 99})
    collect("kalshi")
    assert prices_in(corpus) == {"E-26JUN-A": {CLOSE: 0.4}}


def test_an_update_starts_from_the_last_price(web, collect, monkeypatch):
    serve(web, [market("E-26NOV-A")])
    for now, start in [(1.5, T0 - 31 * DAY), (2.5, CLOSE)]:
        monkeypatch.setattr(time, "time", lambda now=now: T0 + now * DAY)
        collect("kalshi")
        asked = web.requests[-1].body
        assert (int(asked["start_ts"]), asked["period_interval"]) == (start, "1440")


@needs_shared
def test_recorded_replies(web, collect, corpus):
    def then_nothing(name, key):
        return lambda asked: {key: [], "cursor": ""} if "cursor" in asked else recorded(name)

    live, old = "KXU3-26NOV-T4.8", "KXU3-26JUN-T4.8"
    web.routes = {
        "/series": {"series": [recorded("kalshi_series")["series"]]},
        "/events": then_nothing("kalshi_events", "events"),
        "/markets": recorded("kalshi_markets_last_page"),
        "/historical/cutoff": recorded("kalshi_historical_cutoff"),
        "/historical/markets": then_nothing("kalshi_historical_markets", "markets"),
        f"/series/CO2/markets/{live}/candlesticks": recorded("kalshi_candles_live"),
        OLD.format(old): recorded("kalshi_candles_historical"),
    }
    collect("kalshi", "--start", "2026-06-01", "--min-volume", 100)
    assert prices_in(corpus) == {
        live: {1781146800: 0.51},
        old: dict.fromkeys([1780801200, 1780804800, 1780808400], 0.01),
    }
    assert markets_in(corpus)[live].question.endswith("above 4.8% in November? (Above 4.8%)")


@needs_shared
def test_recorded_cents(web, collect, corpus):
    reply = recorded("kalshi_candles_daily_legacy_cents")
    for candle in reply["candlesticks"]:
        candle["price"] = {k: v for k, v in candle["price"].items() if "dollars" not in k}
    serve(web, [market("E-26NOV-A")])
    web.routes[LIVE.format("E-26NOV-A")] = reply
    collect("kalshi")
    assert list(prices_in(corpus)["E-26NOV-A"].values()) == [0.07, 0.1, 0.1, 0.08, 0.07]


def test_the_scheduled_end_is_not_the_close_time(web, collect, corpus):
    times = {
        "close_time": "2026-01-09T00:00:00Z",
        "expected_expiration_time": "2026-01-11T00:00:00Z",
    }
    above = market("E-26NOV-3", strike_type="greater", floor_strike=3, **times)
    between = market("E-26NOV-4", strike_type="between", floor_strike=4, cap_strike="?")
    serve(web, [above, between])
    web.routes["/events/E-26NOV"]["event"]["mutually_exclusive"] = False
    collect("kalshi", "--ticker", "E-26NOV")
    found = [(m.exclusive, m.scheduled_end, m.above) for m in markets_in(corpus).values()]
    assert found == [(False, T0 + 10 * DAY, 3), (False, None, None)]
