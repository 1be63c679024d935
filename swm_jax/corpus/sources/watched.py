"""Brings a watchlist's prices and news up to date. A source that fails leaves the rest working."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from swm_jax.corpus.selection import NEWS_DAYS
from swm_jax.corpus.sources import gdelt
from swm_jax.corpus.sources.exchange import Choice, Exchange, collect_markets, last_part
from swm_jax.corpus.sources.gdelt_queries import queries_for
from swm_jax.corpus.sources.kalshi import Kalshi
from swm_jax.corpus.sources.polymarket import Polymarket
from swm_jax.corpus.sources.rss import collect_feeds
from swm_jax.corpus.sources.service import Connection, Outcome
from swm_jax.corpus.sources.terms import EXCHANGES, public
from swm_jax.corpus.store import Corpus, Market, Window, corpus_in_memory
from swm_jax.corpus.watchlist import EVENT, Watched, markets_of
from swm_jax.support.errors import SwmError
from swm_jax.support.http import Failure
from swm_jax.support.progress import tracked
from swm_jax.support.times import DAY, HOUR, day_of

RECENT = timedelta(days=30)  # Of a Kalshi series, only the markets that were open this lately.


class Update(NamedTuple):
    counts: Counter[str]
    faults: dict[str, str]  # What went wrong, for each source that failed.


def collect_watchlist(
    corpus: Corpus,
    entries: Sequence[Watched],
    connections: Mapping[str, Connection],
    search_private: bool = False,
) -> Update:
    """`connections` has one for each of "polymarket", "kalshi", "feed" and "gdelt"."""
    update, exchanges = Update(Counter(), {}), _exchanges(connections)

    def note(source: str, collect: Callable[[], Outcome]) -> None:
        try:
            outcome = collect()
            update.counts.update(outcome.counts)
            fault = f"It failed with {', '.join(outcome.pending)}." if outcome.pending else None
        except SwmError as error:
            fault = error.message
        corpus.note_fetch(source, int(time.time()), fault)
        if fault:
            update.faults[source] = fault

    for entry, known in markets_of(corpus, entries).items():
        if exchange := _exchange(corpus, entry, known):
            note(entry.source, partial(_collect, corpus, exchanges[exchange], entry, known))
    for feed in (entry for entry in entries if entry.kind == "feed"):
        note(feed.source, partial(collect_feeds, corpus, [feed.name], connections["feed"]))
    markets = [m for some in markets_of(corpus, entries).values() for m in some if not m.closed_at]
    if queries := queries_for(public(markets, search_private)):
        note(gdelt.NAME, partial(_search, corpus, queries, connections["gdelt"]))
    elif corpus.fetches(now := int(time.time())).get(gdelt.NAME):
        corpus.note_fetch(gdelt.NAME, now, None)  # Otherwise every brief would repeat an old fault.
    return update


def fetch_addresses(addresses: Sequence[str], connection: Connection) -> Corpus:
    """Returns a corpus in memory, with the markets and prices of these exchanges' pages."""
    corpus, exchanges = corpus_in_memory(), _exchanges(defaultdict(lambda: connection))
    for entry in (Watched.of(address.strip()) for address in addresses):
        try:
            pending = _collect(corpus, exchanges[entry.kind], entry).pending
        except SwmError as error:
            raise SwmError(error.message, file=entry.label) from None
        if pending:
            raise SwmError(f"It failed with {', '.join(pending)}. Try again.", file=entry.label)
    return corpus


def _exchanges(connections: Mapping[str, Connection]) -> dict[str, Exchange]:
    return {
        "polymarket": Polymarket(connections["polymarket"]),
        "kalshi": Kalshi(connections["kalshi"]),
    }


def _collect(
    corpus: Corpus, exchange: Exchange, entry: Watched, known: Sequence[Market] = ()
) -> Outcome:
    """Collects an entry's markets, and notes which they are, so that a brief can find them."""
    name, start = entry.name, None
    if isinstance(exchange, Kalshi):
        name = name.removeprefix(EVENT)
        is_series = not re.search(r"-\d", last_part(name))  # An event's ticker holds its date.
        start = day_of(time.time()) - RECENT if is_series else None
    elif name.isdecimal() and known and known[0].market_id != name:
        name = EVENT + name
    return collect_markets(corpus, exchange, Choice((name,), start=start), entry.name)


def _exchange(corpus: Corpus, entry: Watched, known: Sequence[Market]) -> str | None:
    """Returns None for a market that the user imported, which no exchange can update."""
    if entry.kind != "id":
        return entry.kind
    if known and re.search(r"-[\da-f]{8}$", entry.name) and not corpus.watched(entry.name):
        return None  # An import made this id from the question, so no exchange knows it.
    if known:
        return known[0].platform if known[0].platform in EXCHANGES else None
    return "kalshi" if entry.name.removeprefix(EVENT).isupper() else "polymarket"


def _search(corpus: Corpus, queries: Sequence[str], connection: Connection) -> Outcome:
    """The queries that have waited longest go first, since GDELT may refuse the later ones."""
    client, outcome = gdelt.Gdelt(connection), Outcome()
    done = {query: corpus.fetched_at(f"{gdelt.NAME} {query}") for query in queries}
    for query in tracked("Searching GDELT", sorted(done, key=done.__getitem__)):
        if (now := int(time.time())) < done[query] + HOUR:
            outcome.counts["searches already up to date"] += 1
            continue
        # GDELT lists an article some time after it saw it, so the windows overlap.
        window = Window(max(done[query] - 6 * HOUR, now - (NEWS_DAYS + 1) * DAY), now)
        try:
            outcome.counts["new items"] += corpus.add_news(client.search(query, window))
        except Failure as failure:
            outcome.failed(failure, client.address)
        else:
            outcome.succeeded()
            outcome.counts["searches of GDELT"] += 1
            corpus.note_fetch(f"{gdelt.NAME} {query}", now, None)
    return outcome
