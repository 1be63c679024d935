"""A corpus as it was known at one moment. Nothing that came later can change what this gives."""

import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from functools import cache, lru_cache
from itertools import chain
from typing import Self

from swm_jax.corpus.closes import Close, known_prices
from swm_jax.corpus.current import current_history, history_on
from swm_jax.corpus.events import Event, Group
from swm_jax.corpus.ladders import event_of
from swm_jax.corpus.selection import Selection, recent_closes
from swm_jax.corpus.store import Corpus, Market
from swm_jax.method.types import Price, State
from swm_jax.support.times import DAY, HOUR, day_of, midnight


class Snapshot:
    """A market is open if it has not closed by `now`, and has a close from `since` on."""

    def __init__(self, corpus: Corpus, now: float, since: float) -> None:
        self.corpus, self.now, self.since = corpus, now, since
        priced = corpus.priced_between(since, now)
        # These may be open. Only `state` can tell, which takes longer.
        self.markets = {
            market.market_id: market
            for market in corpus.markets()
            if market.market_id in priced and not market.has_closed(now)
        }
        self.events: defaultdict[str, list[str]] = defaultdict(list)
        for market in self.markets.values():
            self.events[market.event_id].append(market.market_id)
        self.state = cache(self._state)
        # A market's state and its move must be of the same prices, whatever is collected meanwhile.
        self.prices = lru_cache(8)(lambda market: known_prices(corpus, market, now))
        self._history = lambda market: recent_closes(self.prices(market).items(), Selection())
        self._worded_at = now

    @classmethod
    def on(cls, corpus: Corpus, day: date | None) -> Self:
        """Has the markets with a close on that day.

        With no day, it has those with a price in the corpus's last day, each at its latest price.
        """
        if day:
            then = cls(corpus, midnight(day) + DAY - 1, midnight(day))
            then._history, then.since = lambda market: history_on(corpus, market, day), 0
            return then
        latest = cls(corpus, corpus.all_known_at(), corpus.latest_price() - DAY + HOUR)
        latest._history = lambda market: current_history(corpus, market, latest.now)
        latest._worded_at = math.inf
        return latest

    def groups(self, states: Sequence[State]) -> dict[str, Group]:
        """Returns the group of each of one event's open markets, by its id."""
        event = self._event(states)
        tied = [states[i] for i in sorted({*event.exclusive, *chain(*event.ladders)})]
        groups = {state.market_id: Group.alone(state) for state in states}
        return groups | dict.fromkeys((x.market_id for x in tied), Group(tied, self._event(tied)))

    def _event(self, states: Sequence[State]) -> Event:
        markets = [self.markets[state.market_id] for state in states]
        return event_of(markets, [state.last.p for state in states], day_of(self.now))

    def open_in(self, event_id: str) -> list[State]:
        return list(filter(None, map(self.state, self.events.get(event_id, ()))))

    def _state(self, market_id: str) -> State | None:
        if not (market := self.markets.get(market_id)):
            return None
        closes, market = self._history(market), self.corpus.as_known_at(market, self._worded_at)
        return state_of(market, closes) if closes and closes[-1].t >= self.since else None


def state_of(market: Market, closes: Sequence[Close]) -> State:
    return State(
        question=market.question,
        history=tuple(Price(t=close.t, p=close.p) for close in closes),
        rules=market.rules,
        market_id=market.market_id,
        event_id=market.event_id,
        platform=market.platform,
        categories=market.categories,
        scheduled_end=market.scheduled_end,
        known_end=market.known_end(closes[-1].t) if closes else None,
    )
