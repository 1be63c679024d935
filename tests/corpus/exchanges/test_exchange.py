"""What both exchanges' collectors must do, against the strict stand-in."""

import pytest

from swm_jax.corpus.sources.exchange import last_part
from swm_jax.corpus.store import open_corpus
from swm_jax.interfaces.cli.main import main
from tests.chat_server import weigher
from tests.corpora import fill, markets_in, prices_in

BOTH = pytest.mark.parametrize("name", ["polymarket", "kalshi"])
QUESTION = "Will the Ashholt ferry sail?"


@pytest.fixture
def watch(collect, tmp_path):
    def run(*lines):
        (file := tmp_path / "watchlist.txt").write_text("\n".join(lines))
        return collect("watchlist", file)

    return run


def ferry_on(web, name, prices=(0.3,) * 20, **fields):
    if name == "kalshi":
        return web.kalshi.event("KXFERRY-26").market("MAY", QUESTION, prices, **fields)
    return web.polymarket.event("ferry").market("ferry-may", QUESTION, prices, **fields)


@BOTH
def test_a_leap_to_the_last_tick_is_stored(web, collect, corpus, name):
    ferry = ferry_on(web, name, [0.6, 0.61, 0.9995])
    collect(name)
    assert list(prices_in(corpus)[ferry.id].values())[-1] == 0.9995


@BOTH
@pytest.mark.parametrize("payout", [1, 0, 0.5])
def test_only_a_final_result_is_a_payout(web, watch, clock, corpus, name, payout):
    ferry, seen = ferry_on(web, name), []
    closed_at = clock.now + 3600
    for step in (
        lambda: None,
        ferry.close,
        lambda: ferry.propose(1 - payout),
        lambda: ferry.propose(1 - payout, disputed=True),
        lambda: ferry.settle(payout),
    ):
        step()
        watch(ferry.address)
        market = markets_in(corpus)[ferry.id]
        seen.append((market.payout, market.settled_at))
        clock.advance(hours=1)
    assert seen == [(None, None)] * 4 + [(payout, clock.now - 3600)]
    assert market.closed_at == closed_at
    assert set(prices_in(corpus)[ferry.id].values()) == {0.3}


def test_a_leap_that_an_earlier_release_left_out_is_fetched(web, collect, clock, corpus):
    (ferry := ferry_on(web, "polymarket", [0.61, 0.9995])).settle(1)
    clock.advance(days=3)
    fill(corpus, {ferry.opened_at: 0.61}, market=ferry.id, closed_at=ferry.closed_at)
    with open_corpus(corpus) as opened:
        opened.mark_collected(ferry.id, int(clock.now))
    collect("polymarket")
    assert max(prices_in(corpus)[ferry.id].values()) == 0.9995
    assert "already up to date: 1" in collect("polymarket")


def test_a_void_market_has_no_payout(web, collect, corpus):
    (ferry := ferry_on(web, "kalshi")).settle(None)
    collect("kalshi")
    market = markets_in(corpus)[ferry.id]
    assert market.closed_at and market.payout is None


@pytest.mark.parametrize("outcomes", [("No", "Yes"), ("Owls", "Foxes")])
def test_the_payout_is_that_of_the_side_whose_prices_are_stored(web, collect, corpus, outcomes):
    (ferry := ferry_on(web, "polymarket", [0.8, 0.9], outcomes=outcomes)).settle(1)
    collect("polymarket")
    assert max(prices_in(corpus)[ferry.id].values()) == 0.9
    assert markets_in(corpus)[ferry.id].payout == 1


def test_a_payout_with_no_time_dates_from_when_it_was_first_seen(web, collect, clock, corpus):
    (ferry := ferry_on(web, "kalshi", settlement_ts=None)).settle(1)
    clock.advance(days=1)
    first = clock.now
    for _ in range(2):
        collect("kalshi")
        clock.advance(days=1)
    assert markets_in(corpus)[ferry.id].settled_at == first


@pytest.mark.parametrize("days_away", [40, 100])
def test_a_watched_series_learns_of_a_payout_however_late(web, watch, clock, corpus, days_away):
    old = web.kalshi.event("KXFERRY-25").market("DEC", QUESTION, [0.2])
    old.settle(0)
    clock.advance(days=35)
    ferry = ferry_on(web, "kalshi")
    ferry.event.market("JUN", QUESTION, [0.4])
    watch("KXFERRY")
    ferry.settle(1)
    clock.advance(days=days_away)
    watch("KXFERRY")
    payouts = {key: market.payout for key, market in markets_in(corpus).items()}
    assert payouts == {"KXFERRY-26-JUN": None, "KXFERRY-26-MAY": 1}


def test_a_watchlist_fetches_open_markets_again_on_the_same_day(web, watch, clock, corpus):
    ferry = ferry_on(web, "polymarket")
    watch(ferry.address)
    ferry.trade(0.8)
    clock.advance(hours=12)
    watch(ferry.address)
    assert list(prices_in(corpus)[ferry.id].values())[-2:] == [0.3, 0.8]


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("kalshi.com/markets/kxfed/kxfed-27jan", ["27JAN-T3", "27JAN-T4"]),
        ("kalshi.com/markets/kxfed/fed/kxfed-27jan", ["27JAN-T3", "27JAN-T4"]),
        (
            "kalshi.com/markets/kxfed/fed/kxfed-27jan?a=b&op_market_ticker=KXFED-27JAN-T4",
            ["27JAN-T4"],
        ),
        ("kalshi.com/markets/kxfed/kxfed-27jan?op_market_ticker=kxfed-27jan-t4#top", ["27JAN-T4"]),
        ("kalshi.com/markets/kxfed/fed-27jan?op_market_ticker=KXFED-27MAR-T3", ["27MAR-T3"]),
    ],
)
def test_an_address_gives_only_its_own_markets(web, watch, corpus, address, expected):
    for month in ("JAN", "MAR"):
        event = web.kalshi.event(f"KXFED-27{month}")
        for suffix in ("T3", "T4"):
            event.market(suffix, f"Will the rate be above {suffix} in {month}?", [0.4])
    watch(address)
    assert list(markets_in(corpus)) == [f"KXFED-{each}" for each in expected]
    lists = [request.body for request in web.requests if request.path.endswith("/markets")]
    assert all("event_ticker" in asked for asked in lists)


def test_a_series_title_is_not_taken_for_a_ticker(web, collect, corpus):
    for ticker, series in [("KXFED-27JAN", None), ("FED-22", None), ("RATES", "OTHER")]:
        web.kalshi.event(ticker, series).market("T3", QUESTION, [0.4])
    for title in ("fed", "rates"):
        collect("kalshi", "--ticker", f"kalshi.com/markets/kxfed/{title}")
    assert list(markets_in(corpus)) == ["KXFED-27JAN-T3"]
    mistyped = "kalshi.com/markets/kxfed/kxfed-27jam"
    assert "is called 'KXFED-27JAM'" in collect("kalshi", "--ticker", mistyped, code=2)


def test_an_event_is_found_by_its_address_or_its_id(web, watch, corpus):
    events = [web.polymarket.event(slug) for slug in ("ferry", "bridge")]
    markets = [event.market(f"{event.slug}-may", QUESTION, [0.4]) for event in events]
    watch(events[0].address, f"event:{events[1].id}")
    found = {key: market.event_id for key, market in markets_in(corpus).items()}
    assert found == {market.id: market.event.id for market in markets}


def test_the_last_part_of_an_address_is_the_market_that_it_selects():
    assert last_part("kalshi.com/markets/a/b/a-1?op_market_ticker=A-1-T4%2E5&x=y") == "A-1-T4.5"


def test_a_what_if_on_an_address_says_that_its_market_has_closed(web, server, capsys):
    (ferry := ferry_on(web, "polymarket")).settle(0)
    server.respond = weigher
    command = ["simulate", "--news=Good news", "--market", ferry.address]
    with pytest.raises(SystemExit, match="0"):
        main([*command, "--exchange-url", web.url, "--models=llm:m", "--base-url", server.url])
    assert f"Market {ferry.id} has closed" in capsys.readouterr().err
