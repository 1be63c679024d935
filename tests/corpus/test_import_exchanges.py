"""What the exchanges' APIs give imports with no flag about columns, however it was saved."""

import json

import pandas as pd
import pytest

from swm_jax.corpus.import_files import import_files
from swm_jax.support.errors import SwmError
from swm_jax.support.times import iso_time
from tests.corpora import markets_in, prices_in
from tests.helpers import DAY, T0

FORMS = ["json", "pages", "lines", "csv", "flat csv", "parquet", "frame", "flat frame"]
A, B, C = T0 + 600, T0 + DAY + 600, T0 + 2 * DAY + 600


@pytest.fixture(params=FORMS)
def save(request, tmp_path):
    """Returns rows as a file or a frame. `under` is the key that holds them in a whole reply."""
    form = request.param

    def save(rows, under=None):
        file = tmp_path / f"saved-{len(list(tmp_path.iterdir()))}"
        frame = pd.json_normalize(rows) if "flat" in form else pd.DataFrame(rows)
        if form == "json":
            file.write_text(json.dumps({under: rows, "cursor": ""} if under else rows, indent=1))
        elif form in ("pages", "lines"):
            is_paged = form == "pages" and under
            lines = [{under: [row], "cursor": "x"} if is_paged else row for row in rows]
            file.write_text("\n".join(map(json.dumps, lines)))
        elif "csv" in form:
            frame.to_csv(file)
        elif form == "parquet":
            frame.to_parquet(file)
        return frame if "frame" in form else file

    return save


def trade(t, price, outcome, index, title="Will it rain?", side="BUY"):
    trader = {"proxyWallet": f"0x{t % 7}", "name": f"vole{t % 2}", "pseudonym": "Calm-Vole"}
    market = {"conditionId": f"0x{len(title)}", "title": title, "slug": title[:3].lower()}
    bought = {"outcome": outcome, "outcomeIndex": index, "asset": "7" * 70 + str(index)}
    deal = {"side": side, "size": 5, "price": price, "timestamp": t, "eventSlug": "fair"}
    return trader | market | bought | deal


def test_polymarkets_trades(corpus, save):
    rows = [
        trade(C + 1, 0, "", 999, side=""),  # A payout, as a wallet's activity lists it.
        trade(C, 0.3, "No", 1, side="SELL"),
        trade(C, 0.6, "Yes", 0),
        trade(B, 0.35, "Oak", 999, "Elm v Oak"),
        trade(B, 0.98, "No", 1, "Snow?"),
        trade(A, 0.6, "Elm", 0, "Elm v Oak"),
        trade(A, 0.41, "Yes", 0, "Will it rain soon?"),
    ]
    import_files(save(rows), corpus)
    assert prices_in(corpus, "question") == {
        "Will it rain?": {A: 0.41, C: 0.7},
        "Snow?": {B: 0.02},
        "Elm v Oak (Elm)": {A: 0.6, B: 0.65},
    }
    assert {(m.platform, m.event_id) for m in markets_in(corpus).values()} == {
        ("polymarket", "fair")
    }


def test_pages_of_trades_may_end_inside_a_second_or_fill_in_a_day(corpus):
    pages = [[(B, 0.7), (A, 0.6)], [(A, 0.5), (A - 1, 0.4)], [(A + 9, 0.65)]]
    import_files([pd.DataFrame(trade(*x, "Yes", 0) for x in page) for page in pages], corpus)
    assert prices_in(corpus) == {"wil": {A - 1: 0.4, A: 0.6, A + 9: 0.65, B: 0.7}}


def test_polymarkets_histories(corpus, save):
    import_files(save([{"t": A, "p": 0.4}, {"t": B, "p": 0.5}], "history"), corpus, question="Old")
    buckets = [
        {"timestamp": t, "price": p, "resolution_seconds": length}
        for t, p, length in [(T0, 0.4, DAY // 2), (T0 + DAY, 0.6, DAY // 2), (C, 1, 0)]
    ]
    import_files(save(buckets, "data"), corpus, question="New")
    assert prices_in(corpus, "question") == {
        "Old": {A: 0.4, B: 0.5},
        "New": {T0 + DAY // 2: 0.4, T0 + 3 * DAY // 2: 0.6},
    }


def kalshi_trade(t, **prices):
    fields = {"trade_id": f"t{t}", "ticker": "RAIN-1", "created_time": iso_time(t)}
    return fields | {"count_fp": "2.00", "taker_side": ["yes", "no"][t // DAY % 2]} | prices


KALSHI_MARKETS = [
    {"ticker": f"RAIN-{n}", "event_ticker": "RAIN", "title": f"Rain on day {n}?"}
    | {"rules_primary": "By the town's gauge.", "created_time": iso_time(T0)}
    | {"status": status, "result": result, "settlement_ts": settled, "last_price_dollars": "0.2000"}
    for n, status, result, settled in [
        (1, "finalized", "no", iso_time(C + DAY)),
        (2, "active", "", None),
    ]
]


def test_kalshis_markets_and_trades(corpus, save):
    rows = [
        kalshi_trade(C, yes_price_dollars="0.0150", no_price_dollars="0.9850"),
        kalshi_trade(B, yes_price=1, no_price=99),
        kalshi_trade(A, yes_price=41, no_price=59, yes_price_dollars="0.4150"),
    ]
    import_files([save(rows, "trades"), save(KALSHI_MARKETS, "markets")], corpus)
    assert prices_in(corpus) == {"RAIN-1": {A: 0.415, B: 0.01, C: 0.015}, "RAIN-2": {}}
    assert [(m.rules, m.payout, m.settled_at) for m in markets_in(corpus).values()] == [
        ("By the town's gauge.", 0, C + DAY),
        ("By the town's gauge.", None, None),
    ]


def test_a_question_can_be_typed_for_trades_that_have_none(corpus):
    trades = pd.DataFrame([kalshi_trade(A, yes_price=1)])
    with pytest.raises(SwmError, match="'RAIN-1' has no question"):
        import_files(trades, corpus)
    import_files(trades, corpus, question="Rain?")
    assert markets_in(corpus)["RAIN-1"].question == "Rain?"
    assert prices_in(corpus) == {"RAIN-1": {A: 0.01}}


def test_kalshis_candles(corpus, save):
    rows = [
        {"end_period_ts": t, "volume_fp": "3.00", "yes_bid": {"close_dollars": "0.1000"}}
        | {"price": {"open_dollars": "0.3000", "close_dollars": p}}
        for t, p in [(A, "0.4100"), (B, "0.4700")]
    ]
    import_files(save(rows, "candlesticks"), corpus, question="Rain?")
    assert prices_in(corpus, "question") == {"Rain?": {A: 0.41, B: 0.47}}


def bet(t, before, after, market="aa", **more):
    fields = {"id": f"b{t}", "userId": "u1", "contractId": market, "createdTime": 1000 * t + 250}
    fields |= {"outcome": "NO" if after < before else "YES", "amount": 10, "isRedemption": False}
    fields["fills"] = [{"amount": 10, "timestamp": 1000 * t}]
    return fields | {"probBefore": before, "probAfter": after} | more


BETS = [
    bet(C, 0.5, 0.5, isRedemption=True),
    bet(B, 0.2, 0.1, "bb", answerId="x", isRedemption=True),
    bet(B, 0.6, 0.7, "bb", answerId="y"),
    bet(B, 0.4, 0.62),
    bet(A, 0.5, 0.4),
]


def test_manifolds_bets_and_markets(corpus, save):
    markets = [
        {"id": name, "slug": "s" + name, "question": question, "outcomeType": kind, "p": 0.5}
        | {"createdTime": 1000 * A, "resolution": result, "resolutionTime": 1000 * C}
        for name, question, kind, result in [
            ("aa", "Rain?", "BINARY", "YES"),
            ("bb", "Who?", "MULTIPLE_CHOICE", "y"),
        ]
    ]
    import_files([save(BETS), save(markets)], corpus)
    assert prices_in(corpus, "question") == {
        "Rain?": {A: 0.4, B: 0.62},
        "Who?": {},
        "Who? (x)": {B: 0.1},
        "Who? (y)": {B: 0.7},
    }
    assert [markets_in(corpus)[name].paid() for name in ("aa", "bb")] == [1, None]


@pytest.mark.parametrize("flags", [{}, {"columns": "probAfter", "market_column": "contractId"}])
def test_a_bet_on_no_still_gives_the_chance_of_yes(corpus, flags):
    bets = pd.DataFrame([bet(B, 0.3, 0.2, "bb"), bet(A, 0.5, 0.6), bet(A - 1, 0.6, 0.5)])
    import_files(bets, corpus, question="Market {}?", **flags)
    expected = {"Market aa?": {A - 1: 0.5, A: 0.6}, "Market bb?": {B: 0.2}}
    assert prices_in(corpus, "question") == expected


@pytest.mark.parametrize("is_lines", [True, False])
def test_pages_may_be_bare_arrays(load, corpus, is_lines):
    pages = [[trade(C, 0.7, "Yes", 0), trade(B, 0.4, "No", 1)], [trade(A, 0.5, "Yes", 0)], []]
    load("\n".join(map(json.dumps, pages)) if is_lines else json.dumps(pages), name="pages.json")
    assert prices_in(corpus) == {"wil": {A: 0.5, B: 0.6, C: 0.7}}


def test_columns_added_to_an_exchanges_markets_are_kept(load, corpus):
    rows = "2026-01-01,K,E,Rain?,May,0.4\n2026-01-02,K,E,Rain?,May,0.5"
    load(f"Date,ticker,event_ticker,title,yes_sub_title,yes_price\n{rows}")
    assert prices_in(corpus) == {"K": {T0: 0.4, T0 + DAY: 0.5}}
    load("id,question,outcomePrices,event_id,rules\n7,Snow?,[],winter,An inch counts.")
    market = markets_in(corpus)["7"]
    assert (market.event_id, market.rules) == ("winter", "An inch counts.")


def test_a_result_with_a_time_of_settlement_needs_no_status(load, corpus):
    rows = "K,E,Rain?,May,yes,2026-01-01T00:00:00Z\nL,E,Rain?,June,yes,"
    load(f"ticker,event_ticker,title,yes_sub_title,result,settlement_ts\n{rows}")
    assert {name: m.payout for name, m in markets_in(corpus).items()} == {"K": 1, "L": None}


def test_a_history_of_no_is_not_stored_as_yes(corpus, save):
    bucket = {"timestamp": T0, "price": 0.4, "resolution_seconds": 60, "outcome": "No"}
    with pytest.raises(SwmError, match="prices of No"):
        import_files(save([bucket], "data"), corpus, question="Will it rain?")


def test_a_common_header_does_not_make_a_question_an_exchanges(corpus):
    table = pd.DataFrame({"Value": [0.4], "Timestamp": [iso_time(A)]})
    import_files(table, corpus, question="Will we merge?", unit="probability")
    assert [market.platform for market in markets_in(corpus).values()] == [""]
