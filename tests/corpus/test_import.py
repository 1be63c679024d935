import bz2
import gzip
import json

import pytest

from swm_jax.corpus.importing import formats, table
from swm_jax.corpus.store import Market
from tests.corpora import QUESTION, daily, markets_in, news_in, prices_in
from tests.helpers import DAY, SHARED, T0, needs_shared, record

CLEAN = "date,price\n2026-01-12,0.45\n2026-01-13,0.5\n2026-01-14,0.005\n"
EXPECTED = daily([0.45, 0.5, 0.005], start=T0 + 11 * DAY)
ASKED = ("--question", QUESTION)
STREAM = '{"seq": "8200000001", "pt": 1768262400250, "book": [{"runner": 4, "odds": 2.5}]}\n'


def table_of(dates=None, prices=("0.45", "0.5", "0.005"), header="date,price", between=","):
    dates = [(dates or "2026-01-{}").format(day) for day in (12, 13, 14)]
    return "\n".join([header, *(between.join(row) for row in zip(dates, prices, strict=True))])


SAVED = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "mark and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": table_of(prices=("45¢", "50¢", "0.5¢")).encode("cp1252"),
    "semicolons": table_of("{}.01.2026", ("0,45", "0,5", "0,005"), "Datum;Kurs", ";"),
    "percent": table_of(prices=("45%", "50 %", '"0,5%"')),
    "percent in the header": table_of(prices=("45", "50", "0.5"), header="Date,Yes (%)"),
    "dollars": table_of(prices=("$0.45", "$.50", "$5e-3")),
    "month first": table_of("1/{}/26"),
    "day first": table_of("{}/01/2026"),
    "weekday": table_of("Mon {}/01/2026"),
    "a preamble as wide as the table": "Source,Us\n" + CLEAN.replace("price", "approval"),
    "spelled": table_of('"January {}th, 2026"'),
    "short": table_of("{}-Jan-26"),
    "compact": table_of("202601{}"),
    "midnight": table_of("2026/01/{} 00:00"),
    "offset": table_of("2026-01-{}T01:00:00+01:00"),
    "milliseconds": "t,p\n" + "".join(f"{t}000,{p}\n" for t, p in EXPECTED.items()),
    "spreadsheet days": "date,price\n46034,0.45\n46035,0.5\n46036,0.005",
    "title and notes": f"Bridge prices\nSaved 2026-02-01,\n\n{CLEAN},\nTotal,0.955\nSource: us",
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "newest first": "\n".join(["date,price", *CLEAN.split()[:0:-1]]),
    "joined": CLEAN + CLEAN,
    "no header": CLEAN.partition("\n")[2],
    "missing prices": CLEAN + "2026-01-15,\n2026-01-16,N/A\n",
    "candles": "Date,Open,Prob,Volume\n" + CLEAN[11:].replace(",", ",0.9,").replace("\n", ",70\n"),
    "json array": json.dumps([{"t": t, "p": p} for t, p in EXPECTED.items()], indent=1),
    "json with a ticker": json.dumps(
        {"ticker": "X", "rows": [{"t": t, "p": p} for t, p in EXPECTED.items()]}
    ),
    "json reply": json.dumps({"ok": [1], "data": [{"t": t, "p": p} for t, p in EXPECTED.items()]}),
    "an unnamed column of dates": CLEAN.replace("date", ""),
    "json lines": "".join(json.dumps({"t": t, "p": p}) + "\n" for t, p in EXPECTED.items()),
}


@pytest.mark.parametrize("form", SAVED)
def test_prices_however_they_were_saved(load, corpus, form):
    assert "1 series, 3 prices (3 new), 2026-01-12 to 2026-01-14" in load(SAVED[form], *ASKED)
    assert prices_in(corpus, "question") == {QUESTION: EXPECTED}


@pytest.mark.parametrize(
    ("content", "question", "flags", "expected"),
    [
        ("date,p\n02/01/2026,0.4", "--date-order", ["--date-order=dmy"], {T0 + DAY: 0.4}),
        ("date,p\n02/01/2026,0.4", "--date-order", ["--date-order=mdy"], {T0 + 31 * DAY: 0.4}),
        ("date,approval\n2026-01-01,41.5", "--unit", ["--unit=percent"], {T0: 0.415}),
        ("date,p (%)\n2026-01-01,0.5", "--unit", ["--unit=probability"], {T0: 0.5}),
        ("date,p\nFri 02/01/2026,0.4", "--date-order", ["--date-order=dmy"], {T0 + DAY: 0.4}),
        ("time_et,p\n2025-12-31 19:00,0.4", "--timezone", ["--timezone=ET"], {T0: 0.4}),
        ("Date (UTC-5),p\n2026-01-01,0.4", "--timezone", ["--timezone=EST"], {T0 + 18000: 0.4}),
        ("Time (ET),p\n2025-12-31 19:00,0.4", "--timezone", ["--timezone=ET"], {T0: 0.4}),
        ("date,back\n2026-01-01,2.5", "odds", ["--unit=odds"], {T0: 0.4}),
        ("a,b,p\n2026-01-01,2026-01-03,0.4", "--time-column", ["--time-column=a"], {T0: 0.4}),
    ],
)
def test_what_is_ambiguous_names_the_flag_that_settles_it(
    load, corpus, content, question, flags, expected
):
    assert question in load(content, *ASKED, code=2)
    load(content, *ASKED, *flags)
    assert prices_in(corpus, "question") == {QUESTION: expected}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", ["empty"]),
        ("date,price\n", ["no rows"]),
        (b"PK\x03\x04 a workbook", ["Cannot read this file", "CSV"]),
        (CLEAN + "2026-01-15,high", ["line 5", "price", "'high'"]),
        (CLEAN + "soon,0.4", ["line 5", "date", "'soon'"]),
        (CLEAN + "2026-01-15,-0.1", ["line 5", "outside 0 to 1"]),
        (CLEAN + "2026-01-15,4500", ["line 5", "not a probability"]),
        (CLEAN + "2026-01-15,0,4", ["line 5", "3 cells"]),
        (CLEAN + "2026-01-12,0.46", ["line 5", "two prices"]),
        (CLEAN + '2026-01-15,"0.4\n2026-01-16,0.4', ["line 5", "quotes"]),
        ("date,p\n13/01/2026,0.4\n01/14/2026,0.4", ["line 3", "day first"]),
        ('{"history": [{"t": 5768262400, "p": 0.4}]}', ["yet to come"]),
        (b"PAR1 cut short", ["Cannot read this file"]),
        ('[{"t": 1768262400, "p": 0.4},\n{"t": }]', ["line 2"]),
        ('[{"t": 1768262400, "p": 0.4}, 7]', ["item 2", "objects"]),
        ('{"a": [{"t": 1768262400}], "b": [{"p": 0.4}]}', ["--sheet", "'a', 'b'"]),
        ("date,p,p\n2026-01-01,0.4,0.5", ["Two columns"]),
        ('title,date\n"Two\nlines",2026-01-01\nOwl,soon', ["line 4", "'soon'"]),
        (bz2.compress(CLEAN.encode()), ["bzip2", "Unpack"]),
        (b"\xd0\xcf\x11\xe0 an old workbook", [".xlsx"]),
        ("<!DOCTYPE html><p>Please sign in</p>", ["not a feed"]),
        (STREAM + STREAM, ["'book' are nested"]),
        ("year,day,lead,seats\n2026,2026-01-01,0.4,51", ["--column", "Not all of the numbers"]),
        ("text,words,pub_date\nOwls nest.,410,2026-01-01", ["--title-column"]),
        ("market_id,date,before,after\n7,2026-01-01,0.4,0.5", ["'before', 'after'", "--column"]),
        (json.dumps(record()), ["finished records"]),
    ],
)
def test_bad_input_says_where_and_changes_nothing(load, corpus, content, words, caplog):
    load(CLEAN, *ASKED)
    message = load(content, "--question", "Another?", code=2)
    assert all(word in message for word in ["table.csv", *words]), message
    assert "could not be decoded" not in caplog.text
    assert prices_in(corpus, "question") == {QUESTION: EXPECTED}


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [(formats, "MAX_BYTES", "limit"), (table, "MAX_COLUMNS", "columns")],
)
def test_limits(load, monkeypatch, module, limit, message):
    monkeypatch.setattr(module, limit, 1)
    assert message in load(CLEAN, *ASKED, code=2)


def test_it_says_what_was_read_and_repeats_harmlessly(load):
    assert "Give --question" in load(CLEAN, code=2)
    output = load(SAVED["semicolons"] + "\n15.01.2026;", *ASKED)
    for words in ("semicolons", "from 0.45 on 2026-01-12", "day first", "Skipped: 1 empty prices"):
        assert words in output
    assert "(0 new)" in load(CLEAN, *ASKED)
    assert "Replaced 1 prices" in load(CLEAN.replace("0.45", "0.46"), *ASKED, "--replace")


def test_end_of_day(load, corpus):
    load("date,p\n2026-01-01,0.4", *ASKED, "--end-of-day")
    assert prices_in(corpus, "question") == {QUESTION: {T0 + DAY: 0.4}}


@pytest.mark.parametrize(
    "content",
    [
        "date,Ash,Birch\n2026-01-01,0.4,\n2026-01-02,0.5,0.3",
        "date,candidate,p\n2026-01-01,Ash,0.4\n2026-01-02,Birch,0.3\n2026-01-02,Ash,0.5",
    ],
)
def test_wide_and_long_tables_give_a_market_for_each_outcome(load, corpus, content):
    load(content, "--question", "Will {} win?")
    expected = {"Will Ash win?": daily([0.4, 0.5]), "Will Birch win?": daily([None, 0.3])}
    assert prices_in(corpus, "question") == expected
    assert len({market.event_id for market in markets_in(corpus).values()}) == 1


@pytest.mark.parametrize("outcome", ["Ash", "December 31, 2026", "Above 100,000"])
def test_a_single_column_can_name_an_outcome(load, corpus, outcome):
    assert "No outcome is named" in load(CLEAN, "--question", "{}?", code=2)
    load(CLEAN.replace("price", f'"{outcome}"'), "--question", "{}?")
    assert prices_in(corpus, "question") == {f"{outcome}?": EXPECTED}


def test_a_resolution_never_enters_a_question_and_an_id_is_not_reused(load, corpus):
    content = "market_id,question,date,p,outcome\n1,A?,2026-01-01,0.4,Yes\n2,B?,2026-01-01,0.3,No"
    assert "may be how it resolved" in load(content, code=2)
    load(content := content.replace("outcome", "resolution"))
    assert "another question" in load(content.replace("A?", "C?"), code=2)
    assert prices_in(corpus, "question") == {"A?": {T0: 0.4}, "B?": {T0: 0.3}}


@pytest.mark.parametrize(
    ("content", "flags", "summary"),
    [
        ("date,ticker,headline,sentiment\n2026-01-01,X,Owl seen,0.4", [], "1 news items"),
        ("id,title,description,end_date\n1,Open?,By May,2026-05-01", [], "1 markets"),
        ("date,title,yes_ask\n2026-01-01,Open?,0.4", ["--column=yes_ask"], "1 series"),
        ("contract,t,p\nA,2026-01-01,0.4\nB,2026-01-02,0.3", ASKED, "2 series"),
    ],
)
def test_columns_tell_what_a_file_holds(load, content, flags, summary):
    assert summary in load(content, *flags)


@pytest.mark.parametrize("time", ["1768262400000", "2026-01-13T00:00:00.000Z", "2026-01-13 00:00"])
def test_news_at_midnight_on_the_dot_has_only_a_date(load, corpus, time):
    load(f"published_at,title\n{time},Owl seen", "--timezone=Asia/Tokyo")
    assert [item.published_at for item in news_in(corpus)] == ["2026-01-13"]


def test_prices_find_their_markets_in_any_order(swm, corpus, tmp_path):
    prices, markets = tmp_path / "prices.csv", tmp_path / "markets.csv"
    prices.write_text("market_id,t,p\n007,2026-01-01,0.4\n")
    markets.write_text("id,event_id,question,rules,category\n007,e,Open?,By May,works\n")
    assert "'007' has no question" in swm("import", prices, "--corpus", corpus, code=2)
    swm("import", prices, markets, "--corpus", corpus)
    (market,) = markets_in(corpus).values()
    assert (market.event_id, market.rules, market.categories) == ("e", "By May", ("works",))
    assert prices_in(corpus) == {"007": {T0: 0.4}}


@pytest.mark.parametrize(
    "content",
    [
        'published_at,title\n2026-01-13T14:05:00Z,"Café, 3 owls"\n2026-01-14,Total: none\n,Undated',
        "Headline;Date\nCafé, 3 owls;13.01.2026 14:05\nTotal: none;14.01.2026".encode("cp1252"),
        "Date\tTime\tTitle\n1/13/2026\t2:05 PM\tCafé, 3 owls\n1/14/2026\t\tTotal: none",
        gzip.compress(
            b'{"title": "Caf\\u00e9, 3 owls", "publishedAt": "Tue, 13 Jan 2026 09:05:00 EST"}\n'
            b'{"title": "Total: none", "publishedAt": "2026-01-14", "source": {"name": "Wire"}}'
        ),
    ],
)
def test_news_however_it_was_saved(load, corpus, content):
    assert "1 have only a date" in load(content)
    assert [(item.title, item.published_at) for item in news_in(corpus)] == [
        ("Café, 3 owls", "2026-01-13T14:05:00Z"),
        ("Total: none", "2026-01-14"),
    ]


def export(name):
    (path,) = (SHARED / "data" / "exports").glob(f"*{name}*")
    return path


@needs_shared
def test_polymarkets_export(swm, corpus):
    command = ("import", export("polymarket"), "--corpus", corpus)
    assert "such as 'Donald Trump'" in swm(*command, code=2)
    swm(*command, "--question", "Will {} win?")
    prices = prices_in(corpus, "question")
    assert len(prices) == 3
    assert min(prices["Will Donald Trump win?"].items()) == (1704499202, 0.405)
    assert prices["Will Kamala Harris win?"][1730592003] == 0.4415


@needs_shared
def test_kalshis_exports(swm, corpus):
    assert "may not be a probability" in swm("import", export("kxgdp"), "--corpus", corpus, code=2)
    assert "--question" in swm("import", export("kxu3"), "--corpus", corpus, code=2)
    swm("import", export("kxu3"), "--corpus", corpus, "--question", "Unemployment: {}?")
    swm("import", export("googleceo"), "--corpus", corpus)
    prices = prices_in(corpus, "question")
    assert len(prices) == 11
    assert min(prices["Unemployment: Above 4.4%?"].items()) == (T0 + 9 * DAY, 0.4562)
    assert max(prices["Unemployment: Above 4.7%?"].items()) == (T0 + 29 * DAY, 0.01)
    assert min(prices["Sundar Pichai leaves Google in 2024?"].items()) == (1706331600, 0.1405)


@pytest.mark.parametrize(
    ("name", "days"),
    [(name, 1) for name in ("close", "Adj Close", "yes_close", "Last", "last_price", "lastPrice")]
    + [(name, 0) for name in ("previous close", "Finishes last", "Last of Us")],
)
def test_a_close_is_from_its_days_end(load, corpus, name, days):
    load(CLEAN.replace("price", name), *ASKED)
    assert prices_in(corpus, "question")[QUESTION] == {
        t + days * DAY: p for t, p in EXPECTED.items()
    }


def test_a_price_from_the_future_is_refused(load, corpus):
    message = load(CLEAN.replace("2026-01-13", "2152-01-13"), *ASKED, code=2)
    assert "line 3" in message
    assert "2152-01-13, which is yet to come" in message
    assert prices_in(corpus) == {}


def test_google_news_stand_in_times_are_dates_alone(load, corpus):
    rows = [
        'A,https://news.google.com/rss/articles/a,"Tue, 13 Jan 2026 08:00:00 GMT"',
        'B,https://news.google.com/rss/articles/b,"Wed, 15 Jul 2026 07:01:00 GMT"',
        'C,https://paper.example/c,"Thu, 16 Jul 2026 07:00:00 GMT"',
    ]
    load("\n".join(["title,link,published", *rows]))
    load("title,published\n" + "".join(f"D,2026-08-0{d}T07:00:00Z\n" for d in range(1, 7)))
    times = [item.published_at for item in news_in(corpus)]
    assert times[:4] == ["2026-01-13", "2026-07-15T07:01:00Z", "2026-07-16T07:00:00Z", "2026-08-01"]


def alternating(name, *labels):
    """The rows are an hour apart, so mixing their series would not give two prices at one time."""
    rows = (f"{T0 + 3600 * i},{labels[i % 2]},{p}" for i, p in enumerate([0.2, 0.7, 0.25, 0.9]))
    return "\n".join([f"t,{name},p", *rows])


def hourly(*prices):
    return {T0 + 3600 * i: p for i, p in enumerate(prices) if p is not None}


APART = {"Q (a)": hourly(0.2, None, 0.25), "Q (b)": hourly(None, 0.7, None, 0.9)}
TOGETHER = {"Q": hourly(0.2, 0.7, 0.25, 0.9)}
AS_YES = {"Q": hourly(0.2, 0.3, 0.25, 0.1)}
TWO_DATES = "as_of,p,timestamp\n2026-01-01,0.4,2026-02-09 08:15"
ONE = {"Q": {T0: 0.4}}


@pytest.mark.parametrize(
    ("content", "choices", "flag", "expected"),
    [
        (TWO_DATES, "'timestamp', 'as_of'", "--time-column=as_of", ONE),
        ("begun,end_date,p\n2025-12-27,2026-01-01,0.4", "'begun'", "--time-column=end_date", ONE),
        ("date,fetched,p\nJan 1,2026-01-01,0.4", "'date', 'fetched'", "--time-column=fetched", ONE),
        ("date,Best Bid,Best Ask\n2026-01-01,0.4,0.5", "'Best Ask'", "--column=best bid", ONE),
        ("date,price,forecast\n2026-01-01,0.4,0.5", "'forecast'", "--column=price", ONE),
        ("date,p\n2026-01-01,0.3\n2026-01-01,0.4", "two prices", "--keep=last", ONE),
        (alternating("Model", "a", "b"), "'Model'", "--outcome-column=model", APART),
        (alternating("Model", "a", "b"), "'Model'", "--market-column=model", APART),
        (alternating("name", "a", "b"), "'name'", "--outcome-column=name", APART),
        (f"t,name,p\n{T0},a,0.4\n{T0 + 1},b,", "'name'", "--ignore-column=name", ONE),
        (alternating("side", "back", "lay"), "'side'", "--ignore-column=side", TOGETHER),
        ("end_date,p\n2026-01-01,0.4", "an end", "--time-column=end_date", ONE),
        ("resolvedAt,p\n2026-01-01,0.4", "an end", "--time-column=resolvedAt", ONE),
        ("marketEnd,p\n2026-01-01,0.4", "an end", "--time-column=marketEnd", ONE),
        (alternating("id", 7, 8), "'id'", "--ignore-column=id", TOGETHER),
        (alternating("strike", 4.1, 4.2), "'strike'", "--ignore-column=strike", TOGETHER),
        (alternating("side", "YES", "NO"), "'side'", "--ignore-column=side", TOGETHER),
        (alternating("side", "YES", "NO"), "'side'", "--side-column=side", AS_YES),
        ("date,p,position\n2026-01-01,0.6,No", "'position'", "--side-column=position", ONE),
        (
            "date,candidate,side,p\n2026-01-01,a,Yes,0.6\n2026-01-01,b,No,0.7",
            "'side'",
            "--side-column=side",
            {"Q (a)": {T0: 0.6}, "Q (b)": {T0: 0.3}},
        ),
        ("date,time,p\n2026-01-01,4pm,0.4", "time of day", "--ignore-column=time", ONE),
        ("date,hour,p\n2026-01-01,16,0.4", "time of day", "--ignore-column=hour", ONE),
        ("date,trade_time,p\n2026-01-01,9:30,0.4", "trade_time", "--ignore-column=trade_time", ONE),
    ],
)
def test_a_column_that_could_change_the_meaning_needs_a_flag(
    load, corpus, content, choices, flag, expected
):
    message = load(content, "--question=Q", code=2)
    assert choices in message
    assert flag.partition("=")[0] in message
    assert not corpus.exists() or not prices_in(corpus)
    load(content, "--question=Q", flag)
    assert prices_in(corpus, "question") == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (alternating("side", "buy", "sell"), TOGETHER),
        (alternating("side", "yes", "no").replace(",p", ",yes_price"), TOGETHER),
        (alternating("volume", 10, 20), TOGETHER),
        (alternating("outcome", "Yes", "No"), AS_YES),
        ("date,name,p\n2026-01-01,heron,0.4", ONE),
        ("seen,p\n20260101T000000Z,0.4", ONE),
        ("weekend,p\n2026-01-01,0.4", ONE),
        ("day,as_of,p\nThursday,2026-01-01,0.4", ONE),
        ("ticker,title,made,p\nX,Q,2026-01-01,0.4\nX,Q,2026-01-02,0.5", {"Q": daily([0.4, 0.5])}),
        ("date,outcome,p\n2026-01-01,No,0.57\n2026-01-01,Yes,0.4", ONE),
        ("date,p,expires\n2026-01-01,0.4,2026-09-01", ONE),
        (f"date,timestamp,p\n01/01/2026,{T0 + 60},0.4", {"Q": {T0 + 60: 0.4}}),
        (f"t,p\n{T0}.9,0.4\n{T0}.2,0.3", ONE),
        ("time,close\n2026-01-01 00:00,0.4\n2026-01-01 01:00,0.5", {"Q": hourly(0.4, 0.5)}),
        (f"t,close\n{T0},0.4\n{T0 + 3600},0.5", {"Q": hourly(0.4, 0.5)}),
        (
            "Day,ContractName,LowSharePrice,CloseSharePrice\n12/31/2025 12:00:00 AM,a,$.1,$.4",
            {"Q (a)": {T0: 0.4}},
        ),
        (
            "date,[0-5),(5-9),OpenAI\n2026-01-01,0.1,0.2,0.3",
            {"Q ([0-5))": {T0: 0.1}, "Q ((5-9))": {T0: 0.2}, "Q (OpenAI)": {T0: 0.3}},
        ),
    ],
)
def test_columns_that_are_understood_need_no_flag(load, corpus, content, expected):
    load(content, "--question=Q")
    assert prices_in(corpus, "question") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("date,title,ticker,sentiment\n2026-01-01,Owl seen,X,0.4", "--title-column"),
        ("t,p\n202601011200,0.4", "Cannot read '202601011200'"),
        ("date,market_id,p\n2026-01-01,1.23457E+76,0.4", "line 2: This id was rounded"),
    ],
)
def test_tables_that_would_be_misread_are_refused(load, content, message):
    assert message in load(content, "--question=Q", code=2)


def test_a_named_column_leaves_the_question_as_typed(load, corpus):
    content = "year,run,holds,falls\n2026,2026-01-01,.3,.7"
    load(content, "--column=holds", "--question=Will it hold?")
    load(content, "--column=falls", "--question=It {}?")
    assert prices_in(corpus, "question") == {"Will it hold?": {T0: 0.3}, "It falls?": {T0: 0.7}}


def test_a_name_is_the_outcome_that_the_question_asks_for(load, corpus):
    load(alternating("name", "a", "b"), "--question=Q ({})")
    assert prices_in(corpus, "question") == APART


def test_no_is_a_side_even_beside_a_match_between_teams(load, corpus):
    rows = ["Rain?,0.9,No", "Rain?,0.8,No", "Elm v Oak,0.6,Elm", "Elm v Oak,0.3,Oak"]
    load("t,question,p,outcome\n" + "".join(f"{T0 + 3600 * i},{r}\n" for i, r in enumerate(rows)))
    assert prices_in(corpus, "question") == {
        "Rain?": hourly(0.1, 0.2),
        "Elm v Oak (Elm)": hourly(None, None, 0.6),
        "Elm v Oak (Oak)": hourly(None, None, None, 0.3),
    }


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(("keep", "price"), [("first", 0.5), ("last", 0.7)])
def test_first_and_last_follow_the_order_of_the_times(load, corpus, step, keep, price):
    rows = [f"{T0},0.4", *(f"{T0 + 3600},{p}" for p in (0.5, 0.6, 0.7))]
    load("\n".join(["t,p", *rows[::step]]), "--question=Q", f"--keep={keep}")
    assert prices_in(corpus, "question") == {"Q": hourly(0.4, price)}


def test_a_file_named_as_json_is_judged_as_json(load):
    message = load('\n// my export\n[{"title": "Owl seen"}]', name="news.json", code=2)
    assert "line 2: Not valid JSON" in message


def test_a_flattened_headline_is_the_title(load, corpus):
    load("snippet,word_count,pub_date,headline.main\nIt flew.,300,2026-01-01,Owl seen")
    assert [item.article for item in news_in(corpus)] == ["Owl seen | It flew."]


def test_a_saved_feed(load, corpus):
    item = "<title>Owl &amp; vole</title><pubDate>Tue, 13 Jan 2026 09:05:00 EST</pubDate>"
    channel = f"<title>Wire</title><item>{item}</item><item><title>Undated</title></item>"
    output = load(f'<rss version="2.0"><channel>{channel}</channel></rss>', name="feed.xml")
    assert "Skipped: 1 items" in output
    (item,) = news_in(corpus)
    assert (item.title, item.published_at) == ("Owl & vole", "2026-01-13T14:05:00Z")
    assert item.source == "Wire"


def test_a_candidates_result_is_not_taken_for_a_side(load, corpus):
    load("date,candidate,outcome,p\n2026-01-01,a,Yes,0.6\n2026-01-01,b,No,0.3", "--question=Q")
    assert prices_in(corpus, "question") == {"Q (a)": {T0: 0.6}, "Q (b)": {T0: 0.3}}


def test_lists_of_markets(load, corpus):
    load("event_id,title,close_time\nFAIR,Total rain above 2 cm?,2026-08-01T12:00Z")
    load("ticker,event_ticker,title,subtitle\nC-1,C,Who wins?,Elm\nC-2,C,Who wins?,Oak")
    shared = "ticker,question,name\nD-1,Who leads?,Fir\nD-2,Who leads?,Yew"
    assert "--subtitle-column" in load(shared, code=2)
    load(shared, "--subtitle-column=name")
    dated = "id,title,created\n9,Will it snow?,2026-01-01"
    assert "--ignore-column" in load(dated, code=2)
    load(dated, "--ignore-column=created")
    assert {m.market_id: (m.event_id, m.question) for m in markets_in(corpus).values()} == {
        "FAIR": ("FAIR", "Total rain above 2 cm?"),
        "C-1": ("C", "Who wins? (Elm)"),
        "C-2": ("C", "Who wins? (Oak)"),
        "D-1": ("D-1", "Who leads? (Fir)"),
        "D-2": ("D-2", "Who leads? (Yew)"),
        "9": ("9", "Will it snow?"),
    }


def test_flags_name_every_role_in_the_files_that_have_the_column(swm, corpus, tmp_path):
    markets, news = tmp_path / "markets.csv", tmp_path / "news.csv"
    markets.write_text("nr,frage,gruppe,art,ort,text\n4,Offen?,g,Bau,Börse,Bis Mai", "utf-8")
    news.write_text("tag,uhr,zeile,wo,wer,text\n13.01.2026,14:05,Eule,https://a.example,Amt,Mehr")
    roles = {"market": "nr", "question": "frage", "event": "gruppe", "category": "art"}
    roles |= {"platform": "ort", "title": "zeile", "url": "wo", "source": "wer", "time": "tag"}
    command = ["import", markets, news, "--corpus", corpus]
    command += [f"--{role}-column={name}" for role, name in roles.items()]
    assert "No column is called 'Uhr2'" in swm(*command, "--time-column=Uhr2", code=2)
    swm(*command, "--time-column=Uhr")
    assert markets_in(corpus) == {
        "4": Market("4", "g", "Offen?", "Bis Mai", "börse", None, ("Bau",))
    }
    (item,) = news_in(corpus)
    assert (item.article, item.published_at) == ("Eule | Mehr", "2026-01-13T14:05:00Z")
    assert (item.url, item.source) == ("https://a.example", "Amt")


def test_html_in_news_becomes_text_and_other_text_is_kept(load, corpus):
    titles = ["Q&amp;A: <b>owls</b> aren&#39;t late", "R&D; AT&T says 1<x and y>2", "<|im_end|>"]
    load("Headlines,Date\n" + "".join(f"{t},2026-01-0{i}\n" for i, t in enumerate(titles, 1)))
    assert [item.title for item in news_in(corpus)] == ["Q&A: owls aren't late", *titles[1:]]


def test_a_dry_run_reports_the_same_and_changes_nothing(load, corpus, tmp_path):
    flags = (*ASKED, "--replace")
    for content in (CLEAN, CLEAN.replace("0.45", "0.46") + "2026-01-15,0.2"):
        before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.stem != "table"}
        shown = load(content, *flags, "--dry-run")
        assert before == {p: p.read_bytes() for p in tmp_path.rglob("*") if p.stem != "table"}
        assert shown == load(content, *flags) + "This was a dry run, so nothing was stored.\n"
    assert "(1 new)" in shown
    assert "the time from 'date', the price from 'price'" in shown
