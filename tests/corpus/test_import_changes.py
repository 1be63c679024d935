"""An import adds to a corpus, and changes what it has only when told to."""

import sqlite3
from contextlib import closing

import pytest

from swm_jax.corpus.store import open_corpus
from tests.corpora import daily, markets_in, prices_in
from tests.helpers import DAY, T0

STORED = daily([0.4, 0.41, None, 0.43], T0 + 60)
NOON = T0 + DAY // 2


def table(prices):
    return "t,p\n" + "".join(f"{t},{p}\n" for t, p in prices.items())


@pytest.mark.parametrize(
    ("prices", "dropped"), [({T0 + DAY + 60: 0.7}, None), ({NOON + DAY: 0.7}, T0 + DAY + 60)]
)
def test_other_prices_for_the_same_days_need_replace(load, corpus, prices, dropped):
    load(table(STORED), "--question=Q")
    message = load(table(prices), "--question=Q", code=2)
    assert "0.41 at 2026-01-02T00:01:00Z" in message
    assert "--replace" in message
    assert prices_in(corpus, "question") == {"Q": STORED}
    assert "Replaced 1 prices" in load(table(prices), "--question=Q", "--replace")
    kept = {t: p for t, p in STORED.items() if t != dropped}
    assert prices_in(corpus, "question") == {"Q": kept | prices}


@pytest.mark.parametrize(
    "prices",
    [{NOON + 3 * DAY: 0.5}, {NOON + 2 * DAY: 0.5, NOON + 5 * DAY: 0.5}, STORED | {NOON: 0.5}],
    ids=["later that day", "missing days", "the same source in more detail"],
)
def test_prices_that_only_add_need_no_flag(load, corpus, prices):
    load(table(STORED), "--question=Q")
    load(table(prices), "--question=Q")
    assert prices_in(corpus, "question") == {"Q": STORED | prices}


MARKET = "market_id,question,platform,result,settled_at\n1,Rain?,fair,yes,2026-01-05T10:00Z"


@pytest.mark.parametrize(
    ("content", "field", "value"),
    [
        (MARKET.replace("Rain", "Snow"), "question", "Snow?"),
        ("market_id,question,date,p\n1,Snow?,2026-01-01,0.4", "question", "Snow?"),
        (MARKET.replace("fair", "club"), "platform", "club"),
        ("market_id,payout\n1,0", "payout", 0),
        ("market_id,settled_at\n1,2026-01-07", "settled_at", T0 + 7 * DAY - 1),
    ],
)
def test_another_market_under_the_same_id_needs_replace(load, corpus, content, field, value):
    load(MARKET)
    before = markets_in(corpus)
    load(MARKET)
    assert "--replace" in load(content, code=2)
    assert markets_in(corpus) == before
    assert "Replaced 1" in load(content, "--replace")
    assert getattr(markets_in(corpus)["1"], field) == value


def test_a_dry_run_sees_what_is_still_in_a_write_ahead_log(load, corpus):
    load(table(STORED), "--question=Q")
    with closing(sqlite3.connect(corpus, isolation_level=None)) as db:
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("DELETE FROM prices WHERE p = 0.4")
        assert "(1 new)" in load(table(STORED), "--question=Q", "--dry-run")


@pytest.mark.parametrize(
    ("header", "flags"),
    [
        ("payout,settled_at", []),
        ("Result,Resolution Date", []),
        ("outcome,resolvedAt", []),
        ("paid,am", ["--payout-column=paid", "--settled-column=am"]),
    ],
)
@pytest.mark.parametrize("is_facts", [False, True])
def test_payouts_are_stored_with_their_times(load, corpus, header, flags, is_facts):
    results = ["Yes,2026-01-05T00:00:09Z", "0,2026-01-05", "50%,2026-01-05", ",2190-01-01", "void,"]
    if is_facts:
        load("id,question\n" + "".join(f"{i},Q{i}\n" for i in range(5)))
    rows = "".join(f"{i},Q{i},{result}\n" for i, result in enumerate(results))
    output = load(f"market_id,{'note' if is_facts else 'question'},{header}\n{rows}", *flags)
    assert "5 markets, 3 with a payout" in output
    end = T0 + 5 * DAY - 1
    expected = [(1, T0 + 4 * DAY + 9), (0, end), (0.5, end), (None, None), (None, None)]
    assert [(m.payout, m.settled_at) for m in markets_in(corpus).values()] == expected


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("id,question,outcome\n1,A,Yes", "--payout-column"),
        ("id,question,result,payout\n1,A,no,1", "'payout', 'result'"),
        ("id,question,payout\n1,A,100", "line 2, payout: Cannot read '100'"),
        ("id,question,result\n1,A,yes\n2,B,Elm", "line 3, result: Cannot read 'Elm'"),
        ("id,question,result\n1,A,yes\n1,A,no", "line 3: This id already has another payout"),
        ("id,question,result,resolved_at\n1,A,yes,2190-01-01", "yet to come"),
    ],
)
def test_an_unclear_payout_is_refused(load, content, words):
    assert words in load(content, code=2)


def test_what_states_no_dated_payout_settles_nothing(load, corpus):
    load("id,question,resolution,resolved,resolution_date\n1,A,By the gauge,true,2026-01-05")
    assert "1 payouts have no time" in load("id,question,result\n2,B,yes")
    assert [(m.paid(), m.closed_at) for m in markets_in(corpus).values()] == [(None, None)] * 2


@pytest.mark.parametrize(
    ("row", "flags", "known_at"),
    [
        ("2026-01-01", [], T0 + DAY - 1),
        ("2026-01-01 00:00", [], T0 + DAY - 1),
        ("2026-01-01", ["--timezone=EST"], T0 + DAY + 5 * 3600 - 1),
        ("2026-01-01", ["--end-of-day"], T0 + DAY),
        ("2026-01-01 06:00", [], T0 + 6 * 3600),
    ],
)
def test_a_price_with_only_a_date_is_known_when_its_day_ends(load, corpus, row, flags, known_at):
    load(f"market_id,question,date,p\n1,Q,{row},0.8", *flags)
    with open_corpus(corpus) as opened:
        assert [len(opened.prices("1", now)) for now in (known_at - 1, known_at)] == [0, 1]


def test_an_outcome_that_is_always_no_may_be_the_result(load, corpus):
    text = "date,outcome,price\n2026-01-01,No,0.4\n2026-01-02,No,0.1"
    assert "how it resolved" in load(text, "--question=Q", code=2)
    load(text, "--question=Q", "--ignore-column=outcome")
    load(text, "--question=R", "--side-column=outcome")
    expected = {"Q": {T0: 0.4, T0 + DAY: 0.1}, "R": {T0: 0.6, T0 + DAY: 0.9}}
    assert prices_in(corpus, "question") == expected


def test_an_open_market_needs_no_readable_time_of_settlement(load, corpus):
    load("market_id,question,result,resolution_date\na,Rain?,yes,2026-01-01\nb,Snow?,,TBD")
    found = {name: (m.payout, m.settled_at) for name, m in markets_in(corpus).items()}
    assert found == {"a": (1, T0 + DAY - 1), "b": (None, None)}


def test_the_number_of_the_winning_outcome_is_no_payout(load, corpus):
    load("market_id,question,winning_outcome,resolved_at\na,Rain?,0,2026-01-01")
    assert markets_in(corpus)["a"].payout is None
