"""Collects from any exchange: lists the chosen markets, then fetches their new prices."""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import date
from typing import NamedTuple, Protocol
from urllib.parse import unquote

from swm_jax.corpus.sources.service import Outcome
from swm_jax.corpus.store import Corpus, Market
from swm_jax.support.errors import SwmError
from swm_jax.support.http import Failure
from swm_jax.support.progress import progress, tracked
from swm_jax.support.times import DAY, HOUR, midnight

MAX_MARKETS = 200_000  # One run collects at most this many markets.


class Listing(NamedTuple):
    """A market as an exchange lists it, with a function that fetches its prices."""

    market: Market
    opened_at: int | None
    volume: float | None
    quote: float | None  # The price as it is listed, which is newer than any in its history.
    # It takes the time to start from (None for the beginning) and a counter for the prices it
    # drops.
    prices: Callable[[int | None, Counter[str]], dict[int, float]]


@dataclass(frozen=True)
class Choice:
    """The markets that the user asked for."""

    names: tuple[str, ...] = ()  # These are Polymarket's slugs or Kalshi's tickers.
    categories: tuple[str, ...] = ()  # A market may be in any one of these.
    start: date | None = None  # A market must be open at some time between `start` and `end`.
    end: date | None = None
    min_volume: float = 0
    limit: int | None = None
    awaited: frozenset[str] = frozenset()  # These still lack a payout, so they pass any filter.

    def wants(self, listing: Listing) -> bool:
        """Returns whether a market passes the filters. An unknown date or volume passes.

        We filter here because the exchanges' own filters would drop such markets.
        """
        closed, opened = listing.market.closed_at, listing.opened_at
        return listing.market.market_id in self.awaited or not (
            (self.start and closed and closed < midnight(self.start))
            or (self.end and opened and opened >= midnight(self.end) + DAY)
            or (listing.volume is not None and listing.volume < self.min_volume)
        )


class Exchange(Protocol):
    address: str
    close_hours: tuple[int, ...]  # The hours, in UTC, at which the exchange's day can end.

    def listings(self, choice: Choice, counts: Counter[str]) -> Iterator[Listing]: ...


def last_part(name: str) -> str:
    """Returns the market that a page's address selects, or else the address's last part.

    A plain name is returned unchanged.
    """
    if selected := re.search(r"[?&]op_market_ticker=([^&#\s]+)", name):
        return unquote(selected[1])
    return re.split("[?#]", name.strip())[0].rstrip("/").rpartition("/")[2]


def collect_markets(
    corpus: Corpus, exchange: Exchange, choice: Choice, watched_as: str = ""
) -> Outcome:
    """`watched_as` is a watchlist's name for these markets, whose open ones are always fetched."""
    outcome, now = Outcome(), int(time.time())
    known = filter(None, map(corpus.market, corpus.watched(watched_as)))
    choice = replace(choice, awaited=frozenset(m.market_id for m in known if m.payout is None))
    listings, broken = _list(corpus, exchange, choice, outcome.counts)
    if watched_as:
        corpus.watch(watched_as, (listing.market.market_id for listing in listings))
    # Markets that keep failing are fetched last, so that they cannot block the others.
    failures = corpus.failures()
    listings.sort(key=lambda listing: failures[listing.market.market_id])
    last_close = max(now - (now - hour * HOUR) % DAY for hour in exchange.close_hours)
    for listing in tracked("Fetching prices", listings):
        identity, closed_at = listing.market.market_id, listing.market.closed_at
        collected = corpus.collected_at(identity)
        # Allow an extra hour, in case the exchange records its last price late.
        is_fresh = collected and collected >= min(last_close, closed_at or now) + HOUR
        if is_fresh and (closed_at or not watched_as):
            outcome.counts["markets already up to date"] += 1
            continue
        stored = corpus.prices(identity)
        since = min(stored[-1][0], collected) if collected and stored else None
        try:
            prices = listing.prices(since, outcome.counts)
        except Failure as failure:
            corpus.mark_failed(identity)
            outcome.failed(failure, exchange.address)
            continue
        outcome.succeeded()
        if not prices and not stored:
            outcome.counts["markets with no prices, which the next run will try again"] += 1
            continue
        with corpus.transaction():
            outcome.counts["new prices"] += corpus.add_prices(identity, prices)
            corpus.mark_collected(identity, now)
    if broken:
        raise SwmError(
            f"The list of markets broke off, with {broken}. The {len(listings):,} markets that "
            "came before that are stored. Run the same command to fetch the whole list again.",
            file=exchange.address,
        )
    return outcome


def _list(
    corpus: Corpus, exchange: Exchange, choice: Choice, counts: Counter[str]
) -> tuple[list[Listing], Failure | None]:
    """Stores and returns the chosen markets, with the failure that cut the list short, if any."""
    found: dict[str, Listing] = {}
    broken = None
    try:
        with progress("Listing markets", None) as advance:
            for listing in exchange.listings(choice, counts):
                advance(status=f"{len(found):,} chosen")
                if choice.wants(listing) and listing.market.market_id not in found:
                    found[listing.market.market_id] = listing
                    counts["markets kept although their volume is unknown"] += bool(
                        choice.min_volume and listing.volume is None
                    )
                if len(found) == choice.limit:
                    break
                if len(found) > MAX_MARKETS:
                    raise SwmError(
                        f"The filters match over {MAX_MARKETS:,} markets. Give a --limit."
                    )
    except Failure as failure:
        broken = failure
    finally:
        with corpus.transaction():
            for listing in found.values():
                _store(corpus, listing, int(time.time()))
    if not found and not broken:
        raise SwmError(
            "No market matches. Check the names, or widen the dates and --min-volume.",
            file=exchange.address,
        )
    counts["markets"] = len(found)
    return list(found.values()), broken


def _store(corpus: Corpus, listing: Listing, seen_at: int) -> None:
    market = listing.market
    stored = corpus.market(market.market_id) or market
    if market.payout is not None and stored.payout is None:
        # Earlier releases left out a final leap, so a history is fetched again once it is complete.
        corpus.mark_collected(market.market_id, 0)
    if market.payout is not None and not market.settled_at:
        # The exchange gives no time, so the payout is known from when we first saw it.
        market = replace(market, settled_at=stored.settled_at or seen_at)
    if market.scheduled_end:  # A state that ends at this collection's quote may show it.
        market = replace(market, ends=((seen_at, market.scheduled_end),))
    corpus.add_market(market)
    if listing.quote is not None:
        corpus.add_quote(market.market_id, market.closed_at or seen_at, listing.quote)
