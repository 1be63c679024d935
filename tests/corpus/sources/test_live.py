"""These tests call the real services: SWM_LIVE=1 pytest tests/corpus/sources/test_live.py

With GNEWS_API_KEY set, they spend up to two of the day's requests.
"""

import os
import time
from datetime import UTC, datetime, timedelta

import pytest

from swm_jax import read_state
from tests.corpora import daily, fill, markets_in, news_in, prices_in

pytestmark = pytest.mark.skipif(not os.getenv("SWM_LIVE"), reason="set SWM_LIVE=1 to go online")
KEY = os.getenv("GNEWS_API_KEY")  # Read the key now, because a fixture hides it from each test.


@pytest.mark.parametrize("service", [["polymarket"], ["kalshi", "--ticker", "KXU3"]])
def test_an_exchange(swm, corpus, service):
    swm("collect", *service, "--corpus", corpus, "--min-volume", 1000, "--limit", 3)
    assert max(map(len, prices_in(corpus).values())) > 1


@pytest.mark.parametrize(
    ("service", "market"),
    [
        (["polymarket", "--slug", "event:16760"], "518586"),
        (["kalshi", "--ticker", "kalshi.com/markets/kxu3/kxu3-26jun"], "KXU3-26JUN-T4.8"),
    ],
)
def test_an_event_that_has_settled(swm, corpus, service, market):
    swm("collect", *service, "--corpus", corpus)
    markets = markets_in(corpus)
    assert len({each.event_id for each in markets.values()}) == 1
    assert markets[market].payout == 0
    assert markets[market].settled_at < time.time() - 86400


def test_an_open_market_has_its_current_price(swm, corpus):
    address = "polymarket.com/event/democratic-presidential-nominee-2028"
    swm("collect", "polymarket", "--slug", address, "--corpus", corpus, "--limit", 1)
    (market,) = markets_in(corpus).values()
    assert market.closed_at or time.time() - read_state(corpus, market.market_id).last.t < 600


def test_a_feed(swm, corpus):
    swm("collect", "rss", "https://www.federalreserve.gov/feeds/press_all.xml", "--corpus", corpus)
    assert news_in(corpus)


def test_gdelt(swm, corpus, tmp_path):
    fill(corpus, daily([0.4, 0.5]), question="Will the Fed cut rates?")
    (watchlist := tmp_path / "watchlist.txt").write_text("m1")
    swm("collect", "watchlist", watchlist, "--corpus", corpus, "--search-private")
    assert news_in(corpus)


@pytest.mark.skipif(not KEY, reason="needs GNEWS_API_KEY")
def test_gnews(swm, corpus, monkeypatch):
    monkeypatch.setenv("GNEWS_API_KEY", KEY)
    start = int((datetime.now(UTC) - timedelta(days=5)).timestamp())
    fill(corpus, daily([0.4, 0.5], start), question="Will the Fed cut rates?", platform="kalshi")
    swm("collect", "gnews", "--corpus", corpus, "--days=every", "--window=1", "--articles=5")
    assert news_in(corpus)
