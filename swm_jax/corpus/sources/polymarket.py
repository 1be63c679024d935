"""Collects Polymarket's markets from its Gamma API, and their prices from its Data API.

If the Data API has no prices for a market, they come from the API of the order book (CLOB).
"""

import heapq
import json
import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any
from urllib.parse import quote

from swm_jax.corpus.exchanges.fields import Loose
from swm_jax.corpus.exchanges.polymarket import (
    Bucket,
    ClobPoint,
    GammaEvent,
    GammaMarket,
    bucket_prices,
)
from swm_jax.corpus.sources.exchange import Choice, Listing, last_part
from swm_jax.corpus.sources.service import Connection, Missing, Service
from swm_jax.corpus.watchlist import EVENT
from swm_jax.support.errors import SwmError

# Each API has its address and a rate in requests a minute, which is half of its published limit.
GAMMA = "https://gamma-api.polymarket.com", 900
DATA = "https://data-api.polymarket.com", 600
CLOB = "https://clob.polymarket.com", 3000

LATE_CLOSE = timedelta(days=365)  # A market may close this long after its end date.

# A damaged market is skipped for having no question, and does not fail its page.
_Listed = Loose[GammaMarket]
_DAMAGED = GammaMarket(id="damaged")


class Polymarket:
    close_hours: tuple[int, ...] = (0,)

    def __init__(self, connection: Connection) -> None:
        self._gamma, self._data, self._clob = (
            Service(*host, connection) for host in (GAMMA, DATA, CLOB)
        )
        self.address = self._gamma.address

    def listings(self, choice: Choice, counts: Counter[str]) -> Iterator[Listing]:
        """Yields the chosen markets. Unless they were named, the most traded come first."""
        if choice.names:
            markets: Any = (market for name in choice.names for market in self._named(name))
        else:
            both = (self._listed(choice, closed) for closed in (False, True))
            markets = heapq.merge(*both, key=lambda market: -(market.volume_num or 0))
        wanted = {name.casefold() for name in choice.categories}
        for market in markets:
            tags = [name for tag in market.tags or () for name in (tag.id, tag.label, tag.slug)]
            if wanted and wanted.isdisjoint(
                (name or "").casefold() for name in (market.category, *tags)
            ):
                continue
            if listing := self._listing(market):
                yield listing
            else:
                counts["markets skipped as not yes-or-no, damaged or incomplete"] += 1

    def _listed(self, choice: Choice, closed: bool) -> Iterator[GammaMarket]:
        filters: dict[str, Any] = {
            "closed": json.dumps(closed),
            "order": "volumeNum",
            "ascending": "false",
            "limit": 100,
            "include_tag": "true",
        }
        # Only closed markets are filtered by their end date, since an open one can be past it.
        if closed and choice.start:
            filters["end_date_min"] = f"{choice.start - LATE_CLOSE}T00:00:00Z"
        if len(choice.categories) == 1 and choice.categories[0].isdecimal():
            filters["tag_id"] = choice.categories[0]
        paging = "after_cursor", "next_cursor"
        rows = self._gamma.rows("/markets/keyset", "markets", _Listed, paging, **filters)
        return (market or _DAMAGED for market in rows)

    def _named(self, name: str) -> list[GammaMarket]:
        """Looks up a market or an event by its slug or id, or by an address that ends in one."""
        slug = last_part(name)
        key, finders = slug.removeprefix(EVENT), [self._market_called, self._event_called]
        if slug.startswith(EVENT):
            del finders[0]
        # One of an event's markets may have the same slug as the event.
        elif re.search(r"/event/[^/?#]+/?([?#]|$)", name):
            finders.reverse()
        path = key if key.isdecimal() else f"slug/{quote(key)}"
        for find in finders if key.strip(".") else ():
            with suppress(Missing):
                if markets := find(path):
                    return markets
        raise SwmError(
            f"No market or event is called {slug!r}. Copy it from its page's address.",
            field="--slug",
        )

    def _market_called(self, path: str) -> list[GammaMarket]:
        return [self._gamma.get(f"/markets/{path}", GammaMarket, include_tag="true")]

    def _event_called(self, path: str) -> list[GammaMarket]:
        event = self._gamma.get(f"/events/{path}", GammaEvent)
        return [market or _DAMAGED for market in event.members()]

    def _listing(self, market: GammaMarket) -> Listing | None:
        if not ((entry := market.as_market()) and market.token):
            return None
        prices = partial(self._prices, market.token, entry.closed_at)
        # A closed market lists its result in place of a price.
        price = None if market.closed or entry.closed_at else market.price
        return Listing(entry, market.start_date, market.volume_num, price, prices)

    def _prices(
        self, token: str, closed_at: int | None, since: int | None, counts: Counter[str]
    ) -> dict[int, float]:
        """Fetches the market's whole history in one go, and so ignores `since`.

        The API limits any other span of time to 15 days.
        """
        points = self._buckets(token, counts) or self._daily_points(token)
        end = min(closed_at or time.time(), time.time())
        prices = {t: p for t, p in points.items() if t <= end}
        counts["points dropped as later than their market's close"] += len(points) - len(prices)
        return prices

    def _buckets(self, token: str, counts: Counter[str]) -> dict[int, float]:
        paging = "cursor", "pagination.next_cursor"
        rows = self._data.rows(
            "/v2/prices-history", "data", Bucket, paging, token_id=token, interval="max"
        )
        try:
            return bucket_prices(list(rows), counts)
        except Missing:
            return {}

    def _daily_points(self, token: str) -> dict[int, float]:
        # Ask for one point a day. At a finer fidelity, a resolved market returns no points.
        rows = self._clob.rows(
            "/prices-history", "history", ClobPoint, market=token, interval="max", fidelity=1440
        )
        return {int(point.t): point.p for point in rows}
