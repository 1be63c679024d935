"""Prices from the middle of a day, from the exchanges to a what-if and a brief."""

import json

import pytest

from swm_jax import read_state
from swm_jax.analyst.across import choose
from swm_jax.analyst.scenarios import NewsPlan
from swm_jax.corpus.closes import daily_closes
from tests.chat_server import weigher
from tests.corpora import prices_in

pytestmark = pytest.mark.parametrize("name", ["polymarket", "kalshi"])


@pytest.fixture
def race(web, name):
    return getattr(web, name).event("KXMAYOR-26" if name == "kalshi" else "mayor", exclusive=True)


@pytest.fixture
def update(collect, race, tmp_path):
    (file := tmp_path / "watchlist.txt").write_text(race.address)
    return lambda: collect("watchlist", file)


@pytest.fixture
def ask(swm, server):
    server.respond = weigher
    return lambda *command: swm(*command, "--models=llm:m", "--base-url", server.url)


@pytest.mark.parametrize("closes", [20, 2, 0])
def test_a_what_if_on_an_address_starts_from_the_current_price(ask, web, race, clock, closes):
    ada = race.market("ADA", "Will Ada be mayor?", [0.3] * closes)
    clock.advance(hours=4, minutes=30)
    ada.trade(0.8)
    command = "simulate", "--news=Good news", "--exchange-url", web.url, "--market"
    assert "(at 0.800 on 2026-03-02 at 11:30 UTC)" in " ".join(ask(*command, ada.address).split())
    if closes:
        assert "(at 0.300 on 2026-03-02" in ask(*command, ada.address, "--date=2026-03-02")
    race.market("BEN", "Will Ben be mayor?").trade(0.15)
    both = json.loads(ask(*command, race.address, "--json"))
    starts = {(x["before_price"], x["price_at"]) for x in both}
    assert starts == {(0.8, clock.now), (0.15, clock.now)}


def test_every_view_starts_from_the_evenings_price(ask, update, race, clock, corpus):
    ada = race.market("ADA", "Will Ada be mayor?", [0.3] * 20)
    ben = race.market("BEN", "Will Ben be mayor?", [0.7] * 20)
    update()
    clock.advance(hours=16, minutes=30)
    ada.trade(0.8)
    ben.trade(0.2)
    update()
    evening = {ada.id: 0.8, ben.id: 0.2}
    brief = json.loads(ask("brief", "--corpus", corpus, "--json"))["markets"]
    assert {x["market_id"]: x["latest_price"] for x in brief} == evening
    assert {x["price"] for x in brief} == {0.3, 0.7}
    assert {key: read_state(corpus, key).last.p for key in evening} == evening
    command = "simulate", "--news=Good news", "--corpus", corpus, "--json"
    across = json.loads(ask(*command, "--event", race.id))
    assert {x["market_id"]: x["before_price"] for x in across} == evening
    (with_rival,) = choose(corpus, NewsPlan.of((), {}, 1), [ada.id]).days
    assert {x.market_id: x.last.p for x in with_rival.states} == evening
    replay = json.loads(ask("brief", "--corpus", corpus, "--json", "--now=2026-03-02T23:00Z"))
    assert {x["latest_price"] for x in replay["markets"]} == {0.3, 0.7}


def test_quotes_never_become_closes(update, race, clock, corpus):
    ada = race.market("ADA", "Will Ada be mayor?", [0.3])
    for close in (0.4, 0.5, 0.6):
        clock.advance(hours=16, minutes=30)
        ada.trade(0.9)
        update()
        ada.trade(close, at=clock.now + 60)
        clock.advance(hours=7, minutes=30)
        update()
    closes = daily_closes(prices_in(corpus)[ada.id].items())
    assert [close.p for close in closes][-4:] == [0.3, 0.4, 0.5, 0.6]


def test_a_result_is_no_quote(update, race, clock, corpus):
    ada = race.market("ADA", "Will Ada be mayor?", [0.3] * 3)
    clock.advance(hours=1)
    ada.propose(0.5)
    update()
    assert read_state(corpus, ada.id).last.p == 0.3


def test_a_collected_end_is_known_from_that_collection_on(update, race, clock, corpus, name):
    key = "endDate" if name == "polymarket" else "expected_expiration_time"
    ada = race.market("ADA", "Will Ada be mayor?", [0.3] * 20, **{key: "2026-06-01T00:00:00Z"})
    ada.trade(0.4)
    update()
    live, closed = read_state(corpus, ada.id), read_state(corpus, ada.id, "2026-03-02")
    assert live.known_end == live.scheduled_end == closed.scheduled_end == 1_780_272_000
    assert closed.known_end is None
