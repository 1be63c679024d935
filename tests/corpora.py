"""Filling a corpus with invented data, and reading one back."""

import json
import re
import zlib

import numpy as np

from swm_jax import About
from swm_jax.corpus.store import Market, open_corpus
from swm_jax.method.types import NewsItem
from swm_jax.support.times import iso_time
from tests.helpers import DAY, MARKUP, SHARED, T0

QUESTION = "Will the Ashholt bridge open?"


def daily(prices, start=T0):
    """A price of None is a gap."""
    return {start + i * DAY: p for i, p in enumerate(prices) if p is not None}


def news(title, t, description=None):
    published = t if isinstance(t, str) else iso_time(t)
    return NewsItem(title=title, description=description, published_at=published)


def fill(path, prices=None, items=(), question=QUESTION, market="m1", **fields):
    with open_corpus(path, create=True) as corpus, corpus.transaction():
        if prices:
            corpus.add_market(Market(market, market, question, **fields))
            corpus.add_prices(market, prices)
        corpus.add_news(items)
    return path


def markets_in(path):
    with open_corpus(path) as corpus:
        return {market.market_id: market for market in corpus.markets()}


def prices_in(path, by="market_id"):
    with open_corpus(path) as corpus:
        return {getattr(m, by): dict(corpus.prices(m.market_id)) for m in corpus.markets()}


def news_in(path):
    with open_corpus(path) as corpus:
        rows = corpus.db.execute("SELECT id FROM news ORDER BY known_at, title").fetchall()
        return [corpus.news_item(identity) for (identity,) in rows]


def recorded(name):
    return json.loads((SHARED / "fixtures" / "replies" / f"{name}.json").read_text())


def word_counts(text):
    """Stands in for a sentence's embedding."""
    hashes = [zlib.crc32(word.encode()) % 997 for word in re.findall(r"\w+", text)]
    vector = np.bincount(np.array(hashes, int), None, 997)
    return vector / (np.linalg.norm(vector) or 1)


RUNNERS = {"Ada": 0.5, "Ben": 0.3, "Cy": 0.1}
TODAY = T0 + 19 * DAY  # 2026-01-20, the time of the last prices in `town`.


def town(path, others=12):
    """A race for mayor, a ladder of deadlines, a market that has closed, and unrelated ones."""
    markets = {
        Market(name, "mayor", f"Will {name} be elected mayor?", exclusive=True): price
        for name, price in RUNNERS.items()
    }
    markets[Market("may", "bridge", "Will the bridge open by May 31?")] = 0.3
    markets[Market("june", "bridge", "Will the bridge open by June 30?")] = 0.4
    markets[Market("over", "over", "Will Ada be mayor first?", closed_at=TODAY - 60)] = 0.5
    markets |= {Market(f"x{i}", f"x{i}", f"Snow on hill {i}?"): 0.2 for i in range(others)}
    with open_corpus(path, create=True) as corpus, corpus.transaction():
        for market, price in markets.items():
            corpus.add_market(market)
            corpus.add_prices(market.market_id, daily([price] * 20))
    return path


class Fan:
    """A headline matters only if it starts with a word of the question. Then it is good or bad."""

    def __init__(self):
        self.about, self.read = About("fan", longest_step=1), []

    def effects(self, queries):
        self.read += [query.state.market_id for query in queries]
        return [[self._effect(query.state, item.title) for item in query.news] for query in queries]

    def weights(self, queries):
        odds = [[3 * bool(self._effect(q.state, x.title)) for x in q.news] + [1] for q in queries]
        return [np.divide(each, sum(each)) for each in odds]

    def _effect(self, state, title):
        if title.split()[0] not in re.findall(r"\w+", state.question):
            return 0
        return -0.2 if "fails" in title else 0.2


def eventful_town(path):
    """On the last day, three markets jump: with a cause, with only idle news, and with none."""
    with open_corpus(town(path)) as corpus:
        for market, price in {"Ben": 0.38, "june": 0.6, "x0": 0.1}.items():
            corpus.add_prices(market, {TODAY: price})
        links = {"https://example.org/ben": "Ben leads", "javascript:alert(1)": f"Ben {MARKUP}"}
        for url, title in links.items():
            item = news(title, TODAY - DAY + 3600).model_copy(
                update={"url": url, "source": "=Post"}
            )
            corpus.add_news([item])
        corpus.add_news([news("A history of the bridge, open to all", TODAY - 7200)])
    return path
