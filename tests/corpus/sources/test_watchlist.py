"""From a file of addresses to a brief, against imitations of the exchanges and of GDELT."""

import json

import pytest

from swm_jax import SwmError
from swm_jax.corpus.sources import gdelt
from swm_jax.corpus.store import open_corpus
from swm_jax.corpus.watchlist import Watched, markets_of, read_watchlist
from tests.chat_server import weigher
from tests.corpora import daily, fill, markets_in, news_in
from tests.exchange_servers import Clock, ExchangeServer
from tests.helpers import DAY
from tests.news_servers import FeedServer, GdeltServer
from tests.web_server import Response

ADDRESS = "https://polymarket.com/event/bridges/bridge-1?tid=17"
TOWNS = "Ashholt", "Elmby", "Oakmere", "Yewford", "Firdale"


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(gdelt, "PAUSE", 0)
    return Clock(monkeypatch, "2026-11-10T07:00")


@pytest.fixture
def exchange(clock):
    with ExchangeServer() as server:
        event = server.polymarket.event("bridges")
        event.market("bridge-1", "Will the Ashholt bridge open?", [0.3] * 19 + [0.45])
        event = server.polymarket.event("mayor", exclusive=True)
        for name in ("Ada Oru", "Ben Ito"):
            event.market(name[:3].lower(), f"Will {name} be mayor of Elmby?", [0.48] * 20)
        event = server.kalshi.event("KXFED-26DEC")
        for level in "34":
            event.market(f"T{level}", f"Will the Fed cut rates to {level}%?", [0.3] * 20)
        yield server


@pytest.fixture
def search(clock):
    with GdeltServer() as server:
        server.add("Good news: Ashholt bridge may open", clock.now - 9 * 3600)
        server.add("Oakmere bridge is shut", clock.now - 9 * 3600)
        yield server


@pytest.fixture
def feed(clock):
    with FeedServer() as server:
        server.add("Rain falls", clock.now - 8 * 3600)
        yield server


@pytest.fixture
def watchlist(exchange, feed, tmp_path):
    mayor, fed = exchange.polymarket.events[1], exchange.kalshi.events[0]
    lines = [ADDRESS, f"event:{mayor.id}  # Both names", fed.address, feed.address]
    (file := tmp_path / "watchlist.txt").write_text("\n".join(lines))
    return file


@pytest.fixture
def update(swm, exchange, search, watchlist, corpus):
    def run(*flags, code=0):
        urls = "--base-url", exchange.url, "--gdelt-url", search.url
        quick = "--requests-per-minute=0", "--retries=0"
        return swm(
            "collect", "watchlist", watchlist, "--corpus", corpus, *urls, *quick, *flags, code=code
        )

    return run


@pytest.fixture
def brief(swm, server, watchlist, corpus):
    server.respond = weigher
    command = "brief", "--corpus", corpus, "--watchlist", watchlist, "--json"
    return lambda: json.loads(swm(*command, "--models=llm:m", "--base-url", server.url))


def test_a_brief_in_two_commands(update, brief, search, corpus):
    assert gdelt.CREDIT in update()
    assert (len(markets_in(corpus)), len(search.requests), search.complaints) == (5, 3, [])
    assert [x.title for x in news_in(corpus)] == [
        "Good news: Ashholt bridge may open",
        "Rain falls",
    ]
    result = brief()
    first = result["markets"][0]
    assert (len(result["markets"]), result["replayed"], first["change"]) == (5, False, 0.15)
    assert (first["status"], first["news"][0]["url"]) == ("explained", "https://news.example/1")
    assert gdelt.CREDIT in result["notes"]
    assert "Searches already up to date: 3." in update()
    assert len(search.requests) == 3


def test_a_source_that_fails_leaves_the_rest(
    update, brief, exchange, search, feed, corpus, own_log
):
    search.throttled, feed.status = 3, 403
    del exchange.polymarket.events[0]
    output = update(code=1)
    assert len(markets_in(corpus)) == 4
    notes = str(brief()["warnings"])
    assert notes.count("The last update from") == 3
    assert "127.0.0.1 (line 4)" in notes
    stored = b"".join(file.read_bytes() for file in corpus.parent.glob("corpus.db*"))
    assert feed.TOKEN not in f"{output} {own_log.text} {notes} {stored}"
    search.throttled, feed.status = 0, 200
    update(code=1)
    assert str(brief()["warnings"]).count("The last update from") == 1


def test_a_lasting_throttle_stops_the_searches(update, exchange, search, watchlist, own_log):
    events = [exchange.polymarket.event(town) for town in TOWNS]
    for town, event in zip(TOWNS, events, strict=True):
        event.market(f"{town}-flood", f"Will {town} flood?", [0.3] * 3)
    watchlist.write_text("\n".join(event.address for event in events))
    search.throttled = 99
    update(code=1)
    assert len(search.requests) == 3
    assert "keeps failing, with a request to slow down" in own_log.text


def test_feeds_that_differ_only_in_their_query_fail_apart(
    update, brief, web, feed, watchlist, own_log
):
    moved = Response(b"", 301, {"Location": feed.address})
    web.routes["/rss"] = lambda asked: moved if asked["q"] == "good" else Response(b"", 403)
    watchlist.write_text(f"{ADDRESS}\n{web.url}/rss?q=bad\n{web.url}/rss?q=good")
    update(code=1)
    assert "watchlist.txt, line 2: It failed with status 403" in own_log.text
    assert "line 3" not in own_log.text
    (note,) = (note for note in brief()["warnings"] if "failed" in note)
    assert "127.0.0.1 (line 2)" in note


def test_a_private_question_is_sent_only_when_asked(
    update, brief, clock, exchange, search, watchlist, corpus, own_log
):
    prices = daily([0.4] * 20, clock.now // DAY * DAY - 19 * DAY)
    fill(corpus, prices, question="Will Acme acquire Globex before the layoffs?")
    watchlist.write_text("m1")
    search.throttled = 1
    update("--search-private", code=1)
    assert "Globex" in search.queries[0]
    update()
    assert (len(search.requests), exchange.requests) == (1, [])
    assert "add --search-private" in own_log.text
    assert "GDELT failed" not in str(brief()["warnings"])


def test_a_kalshi_link_that_picks_a_market_watches_only_that(update, exchange, watchlist, corpus):
    picked = exchange.kalshi.events[0].markets
    watchlist.write_text(f"{picked[0].address.replace('?', '?utm_source=x&')}&referral=y")
    update()
    assert list(markets_in(corpus)) == ["KXFED-26DEC-T3"]
    watchlist.write_text("\n".join(market.address for market in picked))
    assert len(read_watchlist(watchlist)) == 2


def test_an_address_needs_no_corpus(swm, exchange, server):
    server.respond = weigher
    command = ["simulate", "--news=Good news", "--exchange-url", exchange.url, "--json"]
    command += ["--models=llm:m", "--base-url", server.url, "--market"]
    (one,) = json.loads(swm(*command, ADDRESS))
    assert (one["market_id"], one["before_price"]) == (exchange.polymarket.markets[0].id, 0.45)
    both = json.loads(swm(*command, "polymarket.com/event/mayor"))
    assert 0.9 < sum(entry["price"] for entry in both) <= 1
    assert "No market or event is called 'x'" in swm(*command, "polymarket.com/event/x", code=2)
    assert "Polymarket US is unsupported" in swm(*command, "https://polymarket.us/event/x", code=2)
    assert "or add --corpus" in swm(*command, "bridge", code=2)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_watchlist_as_it_may_be_typed(tmp_path, encoding):
    text = f'# Mine\r\n\r\n - <{ADDRESS}>\r\n"KXU3",\r\nEvent: 77\t# x\r\n{ADDRESS}#top\r\n'
    (file := tmp_path / "list").write_bytes(text.encode(encoding))
    names = [entry.name for entry in read_watchlist(file)]
    assert names == ["polymarket.com/event/bridges/bridge-1", "KXU3", "event:77"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("the fed market", "Write one thing"),
        ("file:///a", "Write one thing"),
        ("a.example?token=s3cret", "Write one thing"),
        (f"{ADDRESS} {ADDRESS}", "Write one thing"),
        ("polymarket.com", "This is no market's page"),
        ("https://polymarket.us/event/x", "Polymarket US is unsupported"),
    ],
)
def test_a_line_that_is_none_of_these_is_named(tmp_path, line, message):
    (file := tmp_path / "list").write_text(f"KXU3\n{line}\n")
    with pytest.raises(SwmError, match=f"list, line 2: {message}"):
        read_watchlist(file)


def test_imported_trades_do_not_hide_the_collected_market(update, load, watchlist, corpus):
    head = "conditionId,slug,title,outcome,size,price,timestamp"
    load(f"{head}\n0x1,bridge-1,Will the Ashholt bridge open?,Yes,5,0.2,1770000000")
    watchlist.write_text("bridge-1")
    update()
    with open_corpus(corpus) as opened:
        ((market,),) = markets_of(opened, read_watchlist(watchlist)).values()
        assert opened.prices(market.market_id)[-1][1] == 0.45


def test_no_exchange_is_asked_for_an_id_that_an_import_made(
    update, load, exchange, watchlist, corpus
):
    load('{"history": [{"t": 1770000000, "p": 0.4}]}', "--question=Will the Elmby ferry run?")
    watchlist.write_text(*markets_in(corpus))
    update()
    assert not exchange.requests


def test_an_exchanges_newsletter_is_a_feed():
    assert Watched.of("https://news.polymarket.com/feed").kind == "feed"
