import csv
import io
import json

import pandas as pd
import pytest

from swm_jax.corpus.exchanges import read_reply
from tests.corpora import recorded
from tests.helpers import DAY, T0, needs_shared

GAMMA = {
    "id": "7",
    "question": "Will the ferry sail?",
    "outcomes": '["No", "Yes"]',
    "outcomePrices": '["0", "1"]',
    "clobTokenIds": '["n", "y"]',
    "closedTime": "2026-01-01 00:00:00+00",
    "umaEndDate": "2026-01-02T00:00:00Z",
    "umaResolutionStatus": "resolved",
    "events": [{"id": "e", "negRisk": True}],
}
KALSHI = {
    "ticker": "F-26-MAY",
    "event_ticker": "F-26",
    "title": "Will the ferry sail?",
    "rules_primary": "Any crossing counts.",
    "status": "finalized",
    "result": "yes",
    "settlement_ts": "2026-01-02T00:00:00Z",
}
EVENT = {"event_ticker": "F-26", "series_ticker": "F", "mutually_exclusive": True}


def candles(*prices):
    return [{"end_period_ts": T0 + i * DAY, "price": price} for i, price in enumerate(prices)]


def forms_of(rows):
    """Yields the rows as they are, and as they come back from two kinds of CSV file."""
    yield rows
    for frame in (pd.DataFrame(rows), pd.json_normalize(rows)):
        yield list(csv.DictReader(io.StringIO(frame.to_csv(index=False))))


@pytest.mark.parametrize(
    "document",
    [
        GAMMA,
        {"markets": [GAMMA], "next_cursor": "x"},
        [{"markets": [GAMMA]}, {"markets": [GAMMA]}],
        {"events": [{"id": "e", "negRisk": True, "markets": [GAMMA]}]},
        *forms_of([GAMMA]),
        *forms_of([{"id": "e", "negRisk": True, "markets": [GAMMA]}]),
        {"market": KALSHI},
        {"markets": [KALSHI], "cursor": ""},
        {"event": EVENT, "markets": [KALSHI]},
        {"event": EVENT | {"markets": [KALSHI]}, "markets": []},
        {"events": [EVENT | {"markets": [KALSHI]}]},
        *forms_of([KALSHI]),
    ],
)
def test_a_market_is_found_in_any_envelope(document):
    (market,) = read_reply(document).markets
    assert market.question == "Will the ferry sail?"
    assert market.event_id in ("e", "F-26")
    assert (market.payout, market.settled_at) == (1, T0 + DAY)


@pytest.mark.parametrize(
    ("market", "payout"),
    [
        (GAMMA | {"outcomePrices": '["0.5", "0.5"]'}, 0.5),
        (GAMMA | {"outcomePrices": '["0", "0"]'}, None),
        (GAMMA | {"outcomePrices": "[oops"}, None),
        (GAMMA | {"umaResolutionStatus": "proposed"}, None),
        (GAMMA | {"umaResolutionStatus": None}, None),
        (GAMMA | {"umaResolutionStatus": None, "resolutionStatus": "resolved"}, 1),
        (KALSHI | {"status": "settled", "result": "no"}, 0),
        (KALSHI | {"status": "amended"}, None),
        (KALSHI | {"result": "scalar", "settlement_value_dollars": "0.3700"}, 0.37),
        (KALSHI | {"result": "scalar", "settlement_value": 1}, 0.01),
        (KALSHI | {"result": "scalar"}, None),
        (KALSHI | {"result": "void", "settlement_value_dollars": "0.0000"}, None),
    ],
)
def test_a_payout_is_only_one_that_is_stated_and_final(market, payout):
    (found,) = read_reply(market).markets
    assert (found.payout, found.settled_at is None) == (payout, payout is None)


@pytest.mark.parametrize(
    "prices",
    [
        [{"close_dollars": "0.0100"}, {"previous_dollars": "0.0100"}, {"close_dollars": "0.4700"}],
        [{"close": "0.0100"}, {"close": None, "previous": "0.0100"}, {"close": "0.4700"}],
        [{"close": 1}, {"close": None, "previous": 1}, {"close": 47}],
    ],
)
def test_candles_of_every_version_and_form(prices):
    expected = {T0: 0.01, T0 + DAY: 0.01, T0 + 2 * DAY: 0.47}
    rows = candles(*prices)
    for form in forms_of(rows):
        assert read_reply(form).prices == {"": expected}
    for document in (
        {"ticker": "A", "candlesticks": rows},
        {"markets": [{"market_ticker": "A", "candlesticks": rows}]},
        {"market_tickers": ["A"], "market_candlesticks": [rows]},
    ):
        assert read_reply(document).prices == {"A": expected}


def test_histories_of_polymarket():
    points = [(T0, 0.4, 60), (T0 + 60, "?", 60), (T0 + 200, 1, 0)]
    rows = [{"timestamp": t, "price": p, "resolution_seconds": n} for t, p, n in points]
    for document in ({"data": rows, "pagination": {}}, *forms_of(rows)):
        reply = read_reply(document)
        assert (reply.prices, reply.skipped.total()) == ({"": {T0 + 60: 0.4}}, 2)
    assert read_reply({"history": [{"t": T0, "p": 0.4}]}).prices == {"": {T0: 0.4}}


def test_what_is_skipped_is_counted():
    markets = [KALSHI, KALSHI | {"market_type": "scalar"}, KALSHI | {"close_time": "soon"}]
    reply = read_reply({"markets": markets})
    assert (len(reply.markets), reply.skipped.total()) == (1, 2)
    assert "close_time" in json.dumps(reply.skipped)


@pytest.mark.parametrize(
    "document",
    [
        None,
        [],
        [[1, 2]],
        {"data": None},
        [{"t": T0, "p": 0.4}],
        [{"id": "7", "question": "Will it sail?", "outcomes": '["Yes", "No"]'}],
        [{"ticker": "A", "event_ticker": "E", "title": "Will it sail?"}],
        [{"end_period_ts": T0, "price": 41}],
        {"history": [{"t": "2026-01-01", "p": 0.4}]},
        {"question": "Will it sail?", "history": [{"t": T0, "p": 0.4}]},
        [GAMMA | {"date": "2026-01-01", "price": 0.4}],
        [KALSHI | {"seen": day, "last_price": 40 + day} for day in range(3)],
        [row | {"name": x} for x in "AB" for row in candles({"close": ord(x)})],
    ],
)
def test_a_users_own_table_is_not_claimed(document):
    assert read_reply(document) is None


@needs_shared
def test_recorded_settlements():
    names = "gamma_market_closed_no_volume", "kalshi_historical_markets", "kalshi_markets_last_page"
    found = [(m.payout, m.settled_at) for x in names for m in read_reply(recorded(x)).markets]
    assert found == [(0, 1773962415), (0, 1782997534), (None, None)]
