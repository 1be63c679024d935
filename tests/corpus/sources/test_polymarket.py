import json
import signal
import subprocess
import sys
import time

import pytest

from swm_jax.corpus.sources import exchange, service
from tests.corpora import markets_in, prices_in, recorded
from tests.helpers import DAY, T0, needs_shared
from tests.web_server import Response

LIST, HISTORY, CLOB = "/markets/keyset", "/v2/prices-history", "/prices-history"
HALF = DAY // 2


def market(number, **fields):
    return {
        "id": str(number),
        "question": f"Will bridge {number} open?",
        "outcomes": '["Yes", "No"]',
        "clobTokenIds": json.dumps([f"yes{number}", f"no{number}"]),
        **fields,
    }


def buckets(*prices, start=T0, cursor=None):
    data = [
        {"timestamp": start + i * HALF, "price": p, "resolution_seconds": HALF}
        for i, p in enumerate(prices)
    ]
    return {"data": data, "pagination": {"next_cursor": cursor}}


def serve(web, markets):
    """Lists open and closed markets separately and 100 at a time, as the Gamma API does."""

    def listing(asked):
        own = [m for m in markets if json.dumps(m.get("closed", False)) == asked["closed"]]
        start = int(asked.get("after_cursor", 0))
        more = {"next_cursor": str(start + 100)} if start + 100 < len(own) else {}
        return {"markets": own[start : start + 100], **more}

    web.routes |= {LIST: listing, HISTORY: buckets(0.4, 0.7), CLOB: {"history": []}}


def tokens_asked(web):
    return [request.body["token_id"] for request in web.requests if request.path == HISTORY]


def test_only_a_missing_cursor_ends_the_list(web, collect, corpus):
    serve(web, [market(i, closed=i >= 250) for i in range(253)])
    assert "Markets: 253." in collect("polymarket")
    assert set(markets_in(corpus)) == {str(i) for i in range(253)}


def test_a_refusal_midway_is_not_the_end_of_the_list(web, collect, corpus):
    serve(web, [market(i) for i in range(250)])
    whole = web.routes[LIST]
    web.routes[LIST] = lambda q: (
        Response({"error": "bad"}, 422) if "after_cursor" in q else whole(q)
    )
    assert "broke off, with status 422" in collect("polymarket", code=2)
    assert [len(prices) for prices in prices_in(corpus).values()] == [2] * 100


def test_a_damaged_market_is_counted(web, collect, corpus):
    serve(web, [market(1, outcomes='["Yes'), market(2)])
    assert "damaged or incomplete: 1." in collect("polymarket")
    assert list(markets_in(corpus)) == ["2"]


def test_markets_that_always_fail_block_no_others(web, collect, corpus):
    serve(web, [market(i) for i in range(5)])
    web.routes[HISTORY] = lambda q: Response(b"", 500) if q["token_id"] < "yes3" else buckets(0.4)
    for _ in range(2):
        collect("polymarket", code=2)
    assert [len(prices) for prices in prices_in(corpus).values()] == [0, 0, 0, 1, 1]


def test_a_page_that_comes_twice_stops_the_list(web, collect, corpus):
    web.routes[LIST] = {"markets": [market(1)], "next_cursor": "abc"}
    assert "a page that came twice" in collect("polymarket", code=2)
    assert "abc" in [request.body.get("after_cursor") for request in web.requests]
    assert list(markets_in(corpus)) == ["1"]


def test_a_resolved_market_gets_daily_prices_and_an_empty_one_is_counted(web, collect, corpus):
    points = [{"t": 1767225604, "p": 0.4}, {"t": 1767312007, "p": 0.7}]

    def history(asked):
        coarse = int(asked.get("fidelity", 0)) >= 720
        return {"history": points if coarse and asked["market"] == "yes1" else []}

    serve(web, [market(1, closed=True), market(2, closed=True)])
    web.routes |= {HISTORY: {"data": None}, CLOB: history}
    assert "Markets with no prices, which the next run will try again: 1." in collect("polymarket")
    assert prices_in(corpus) == {"1": {1767225604: 0.4, 1767312007: 0.7}, "2": {}}


@pytest.mark.parametrize("payout", [0, 0.5, 1])
def test_a_price_dates_from_its_buckets_end_and_a_payout_is_no_price(web, collect, corpus, payout):
    last = buckets(0.5, 0.6, start=T0 + 3 * HALF)
    last["data"].append({"timestamp": T0 + 5 * HALF + 9, "price": payout, "resolution_seconds": 0})
    serve(web, [market(1)])
    web.routes[HISTORY] = lambda q: last if "cursor" in q else buckets(0.5, 0.5, 0.3, cursor="on")
    assert "payouts or unfinished: 1." in collect("polymarket")
    expected = {T0 + i * HALF: p for i, p in enumerate([0.5, 0.5, 0.3, 0.5, 0.6], start=1)}
    assert prices_in(corpus)["1"] == expected


def test_the_yes_side_is_found_in_every_shape(web, collect, corpus):
    newer = market(3, version="v2", clobTokenIds=None, positionIds=["p", "q"])
    serve(
        web, [market(1, outcomes='["No", "Yes"]'), market(2, outcomes='["Owls", "Foxes"]'), newer]
    )
    collect("polymarket")
    assert tokens_asked(web) == ["no1", "yes2", "p"]
    assert markets_in(corpus)["2"].question == "Will bridge 2 open? (Owls)"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--min-volume", 50], "134"),  # The fourth market's volume is unknown, so it is kept.
        (["--category", "POLITICS"], "2"),
        (["--start", "2026-02-01"], "124"),
        (["--end", "2026-02-01"], "234"),
        (["--limit", 2], "13"),
    ],
)
def test_markets_are_chosen(web, collect, corpus, flags, expected):
    markets = [
        market(1, volumeNum=900, startDate="2026-02-02T00:00:00Z"),
        market(2, volumeNum=10, tags=[{"id": "2", "label": "Politics"}]),
        market(3, volumeNum=500, closed=True, closedTime="2026-01-31 23:20:15+00"),
        market(4, closed=True),
    ]
    serve(web, markets)
    collect("polymarket", *flags)
    assert "".join(markets_in(corpus)) == expected


def test_a_slug_names_a_market_or_an_event(web, collect, corpus):
    serve(web, [])
    event = {"id": "e7", "markets": [market(2), market(3)]}
    web.routes["/markets/slug/one"] = market(1)
    web.routes["/events/slug/many"] = event
    collect("polymarket", "--slug", "one", "--slug", "https://example.org/event/many?tid=4")
    assert [m.event_id for m in markets_in(corpus).values()] == ["1", "e7", "e7"]
    assert "No market or event is called 'none'" in collect("polymarket", "--slug=none", code=2)


def test_a_second_run_asks_only_for_what_is_due(web, collect, corpus, monkeypatch):
    serve(web, [market(1), market(2, closed=True, closedTime="2026-01-03 00:00:00+00")])
    for now, asked in [(10.2, ["yes1", "yes2"]), (10.8, []), (11.2, ["yes1"])]:
        monkeypatch.setattr(time, "time", lambda now=now: T0 + now * DAY)
        web.requests.clear()
        collect("polymarket")
        assert tokens_asked(web) == asked


def test_a_killed_run_goes_on_from_where_it_was(web, collect, corpus):
    closed = {"closed": True, "closedTime": "2026-01-03 00:00:00+00"}
    serve(web, [market(i, **closed) for i in range(5)])

    def history(asked):
        if asked["token_id"] == "yes3":
            process.kill()
        return buckets(0.4, 0.7)

    web.routes[HISTORY] = history
    command = ["collect", "polymarket", "--corpus", corpus, "--base-url", web.url]
    process = subprocess.Popen([sys.executable, "-m", "swm_jax", *command])
    assert process.wait(60) == -signal.SIGKILL
    web.requests.clear()
    assert "already up to date: 3" in collect("polymarket")
    assert tokens_asked(web) == ["yes3", "yes4"]
    assert [len(prices) for prices in prices_in(corpus).values()] == [2] * 5


def test_one_markets_failure_is_pending_and_many_stop_the_run(web, collect, corpus):
    serve(web, [market(i) for i in range(6)])
    web.routes[HISTORY] = Response(b"down", 503)
    assert "keeps failing, with status 503" in collect("polymarket", code=2)
    assert len(tokens_asked(web)) == 3
    web.routes[HISTORY] = lambda q: buckets(7 if q["token_id"] == "yes1" else 0.4)
    assert "Pending, after a reply of an unknown shape: 1." in collect("polymarket", code=1)
    assert [len(prices) for prices in prices_in(corpus).values()] == [1, 0, 1, 1, 1, 1]


def test_a_rate_limit_is_retried_and_requests_are_spaced(web, collect):
    serve(web, [market(i) for i in range(4)])
    web.script = [Response({"error": "too many requests"}, 429)]
    assert "New prices: 8." in collect("polymarket", "--retries=1", "--requests-per-minute=600")
    first, *_, last = (request.time for request in web.requests if request.path == HISTORY)
    assert last - first > 0.15


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (Response(b"", 451), "not available in your country"),
        (Response(b"", 301, {"Location": "/elsewhere"}), "redirects"),
        (Response(b"<html>"), "not JSON"),
        (Response({"data": []}), "unknown shape"),
        (Response({"markets": []}), "No market matches"),
    ],
)
def test_a_useless_service_gets_one_message(web, collect, reply, message):
    web.routes[LIST] = reply
    assert message in collect("polymarket", code=2)


@pytest.mark.parametrize(
    ("module", "limit", "value", "message"),
    [
        (service, "MAX_PAGES", 2, "over 2 pages"),
        (service, "MAX_REPLY_BYTES", 500, "a reply of over 500 bytes"),
        (exchange, "MAX_MARKETS", 120, "over 120 markets"),
    ],
)
def test_limits(web, collect, monkeypatch, module, limit, value, message):
    monkeypatch.setattr(module, limit, value)
    serve(web, [market(i) for i in range(250)])
    assert message in collect("polymarket", code=2)


@needs_shared
def test_recorded_lists_and_histories(web, collect, corpus):
    listed = recorded("gamma_markets_keyset")["markets"]
    listed += [recorded("gamma_market_closed_no_volume"), recorded("gamma_market_legacy_scalar")]
    serve(web, listed)
    web.routes[HISTORY] = recorded("data_v2_prices_history_max")
    output = collect("polymarket", "--min-volume", 1000)
    assert "damaged or incomplete: 1." in output
    assert "Markets kept although their volume is unknown: 1." in output
    markets = markets_in(corpus)
    assert list(markets) == ["1460332", "3743676", "518586"]
    assert markets["1460332"].closed_at == 1773962415
    assert markets["3743676"].question.endswith("(Minnesota Twins)")
    assert (markets["518586"].event_id, markets["518586"].categories[1]) == ("16760", "Politics")
    assert prices_in(corpus)["518586"] == {1704456000: 0.5, 1704499200: 0.405, 1704542400: 0.405}


@needs_shared
def test_recorded_events_pages_and_daily_points(web, collect, corpus):
    paged = recorded("data_v2_prices_history")
    first_token = json.loads(recorded("gamma_events")[0]["markets"][0]["clobTokenIds"])[0]

    def history(asked):
        return paged if asked["token_id"] == first_token and "cursor" not in asked else {"data": []}

    web.routes = {"/events/slug/an-event": recorded("gamma_events")[0], HISTORY: history}
    web.routes[CLOB] = recorded("clob_prices_history_daily")
    collect("polymarket", "--slug", "an-event")
    prices = prices_in(corpus)
    assert prices["559657"] == {1789295160: 0.34, 1789295220: 0.34}
    assert list(prices["559659"].values()) == [0.055, 0.035, 0.026, 0.028, 0.0185, 0.02]
    assert paged["pagination"]["next_cursor"] in [r.body.get("cursor") for r in web.requests]


@needs_shared
@pytest.mark.parametrize(
    ("path", "name", "code"),
    [(HISTORY, "data_v2_error_400", 1), (CLOB, "clob_error_400", 1), (LIST, "gamma_error_422", 2)],
)
def test_recorded_errors_are_never_an_empty_history(web, collect, path, name, code):
    serve(web, [market(1)])
    web.routes |= {HISTORY: {"data": []}, path: Response(recorded(name), int(name[-3:]))}
    assert f"status {name[-3:]}" in collect("polymarket", code=code)


def test_a_pages_address_loses_its_fragment(web, collect):
    address = "https://polymarket.example/event/bridge-opens#comments"
    assert "is called 'bridge-opens'" in collect("polymarket", "--slug", address, code=2)


def test_exclusive_outcomes_and_scheduled_ends(web, collect, corpus):
    event = {"id": "e", "negRisk": True, "endDate": "2026-01-03T00:00:00Z"}
    own = market(2, negRisk=False, endDate="2026-01-02T00:00:00Z")
    serve(web, [market(1, events=[event]), own, market(3, endDate="soon")])
    collect("polymarket")
    found = [(m.exclusive, m.scheduled_end) for m in markets_in(corpus).values()]
    assert found == [(True, T0 + 2 * DAY), (False, T0 + DAY), (None, None)]
