"""One market on one day, from files of records or straight from a corpus."""

import gc
import logging
import math
import re
import weakref
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, fields
from datetime import date, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any

from swm_jax.corpus.build import BuildSettings, transition_of
from swm_jax.corpus.closes import daily_closes, known_prices
from swm_jax.corpus.current import current_history, history_on
from swm_jax.corpus.ranking import NewsIndex
from swm_jax.corpus.records import read_transitions
from swm_jax.corpus.search import Likeness, has_as_typed, matching
from swm_jax.corpus.selection import (
    UNSEARCHED,
    SelectedDay,
    news_window,
    recent_closes,
    select_days,
    unsearched_at,
)
from swm_jax.corpus.snapshot import Snapshot, state_of
from swm_jax.corpus.store import Corpus, Market, corpus_in_memory, open_corpus
from swm_jax.corpus.watchlist import Watched, is_address, markets_of
from swm_jax.method.candidates import Cutoff, NewsPolicy
from swm_jax.method.sampling import is_filled
from swm_jax.method.types import NewsItem, State, Transition
from swm_jax.support.errors import Location, SwmError
from swm_jax.support.fields import checked_day
from swm_jax.support.files import as_path
from swm_jax.support.frames import as_frame, published_timestamp, timestamp
from swm_jax.support.times import DAY, day_of, midnight

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

_ANY_GAP = 100_000  # No two prices are this many days apart.


class Markets:
    """Gives the transitions that `swm build` would write with --days every and --days latest.

    It also gives the days that a build leaves out for a short history or a gap. The latest starts
    from any price that has come since the last close. Each has all of its news, to explain its
    move, so a forecast must ask `gives_jumps_away` first. A transition's day is its target's, in
    UTC.
    """

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        self.questions = {key: market.question for key, market in self.by_id.items()}

    @property
    def corpus(self) -> Corpus:
        return self._corpus

    @cached_property
    def by_id(self) -> dict[str, Market]:
        return {market.market_id: market for market in self.corpus.markets()}

    def refreshed(self) -> "Markets":
        """Returns these markets, or if their file has changed, the ones that it now holds."""
        return self

    @cached_property
    def events(self) -> dict[str, str]:
        return {market.market_id: market.event_id for market in self.corpus.markets()}

    @cached_property
    def latest(self) -> Snapshot:
        return Snapshot.on(self.corpus, None)

    def gives_jumps_away(self, state: State) -> bool:
        """Says whether the news after this state was sought by someone who knew the later jumps."""
        return state.event_id in unsearched_at(self.corpus, state.last.t, state.event_id)

    def news_after(self, state: State, cutoff: Cutoff) -> list[NewsItem]:
        """Returns the news that a build would pick for the next price."""
        due = state.last.t + DAY
        window = news_window(due, due if cutoff == "target" else state.last.t)
        return self._index.candidates(state.question, window, BuildSettings().max_news)

    @cached_property
    def _index(self) -> NewsIndex:
        return NewsIndex(self.corpus)

    def matching(self, text: str) -> dict[str, Likeness]:
        """Returns the markets that an id, an address or some words may mean."""
        if (text := text.strip()) in self.questions:
            return {text: Likeness.EXACT}
        if is_address(text):
            return dict.fromkeys(self._at_address(text), Likeness.EXACT)
        return matching(text, self.questions)

    def search(self, text: str) -> list[str]:
        """Returns the best matches first, and among equals, the open markets."""
        found = self.matching(text)
        return sorted(found, key=lambda key: (found[key], key not in self.latest.markets))

    def find(self, market: str | int, day: date | None = None) -> str:
        """Returns the one best match, or of several, the only one that is open on `day`.

        A number can only be an id. As a word, 26 would match any question about January 26.
        """
        text = str(market)
        matches = self.matching(text) if isinstance(market, str) or text in self.questions else {}
        best = min(matches.values(), default=None)
        found = [key for key, x in matches.items() if x == best != Likeness.SOME_WORDS]
        found = [key for key in found if has_as_typed(self.questions[key], text)] or found
        if len(found) == 1:
            return found[0]
        if found:
            snapshot = Snapshot.on(self.corpus, day) if day else self.latest
            found = [key for key in found if snapshot.state(key)] or found
        if len(found) == 1 and text.strip():
            return found[0]
        examples = [*(found or matches or self.questions)][:3]
        some = "; ".join(f"{key} ({self.questions[key][:80]})" for key in examples)
        raise SwmError(
            f"{len(found) or 'No'} markets match {text[:80]!r}. Give an id, or words from one "
            f"question. For example: {some}.",
            field="market",
        )

    def find_moved(self, market: str | int, day: date) -> str:
        """A market may close with its move, so it need only have been open on the day before."""
        return self.find(market, max(day, date(1970, 1, 2)) - timedelta(days=1))

    def _at_address(self, address: str) -> list[str]:
        try:
            entries = [page := Watched.of(address)]
        except SwmError:  # This is no market's page, or the user is still typing it.
            return []
        if page.kind == "kalshi":  # Its address ends in the id of the market or of its event.
            entries.append(Watched("id", re.split("[/=]", page.name)[-1].upper()))
        known = filter(None, markets_of(self.corpus, entries).values())
        return [market.market_id for market in next(known, [])]

    def transition(
        self, market_id: str, day: date | None = None, cutoff: Cutoff = "target"
    ) -> Transition:
        """With no `day`, returns the latest. A corpus picks its news from before `cutoff`."""
        days = self.days(market_id)
        if not days:
            raise SwmError("This market has too few daily prices. Choose another.", field="market")
        if day and day not in days:
            nearest = sorted(sorted(days, key=lambda other: abs(other - day))[:3])
            raise SwmError(
                f"This market has no transition on {day}. Near it: {', '.join(map(str, nearest))}.",
                field="day",
            )
        return self._transition(market_id, day or days[-1], cutoff)

    @cached_property
    def _latest(self) -> BuildSettings:
        return BuildSettings(days="latest").for_corpus(self.corpus)

    def days(self, market_id: str) -> list[date]:
        return sorted(self._days(market_id, self._latest))

    def _transition(self, market_id: str, day: date, cutoff: Cutoff) -> Transition:
        settings = self._latest.model_copy(update={"news_cutoff": cutoff})
        market, chosen = self.by_id[market_id], self._days(market_id, settings)[day]
        market = self.corpus.as_known_at(market, chosen.as_of)
        news = self._index.candidates(market.question, chosen.news, settings.max_news)
        return transition_of(market, chosen, news, settings)

    def state(self, market_id: str, day: date | None) -> State:
        market = self.by_id[market_id]
        now = midnight(day) + DAY - 1 if day else math.inf
        stored = self.corpus.prices(market_id)
        if day:
            closes = history_on(self.corpus, market, day)
        else:
            closes = current_history(self.corpus, market)
        if not (stored or closes):
            raise SwmError("This market has no price yet. Choose another.", field="market")
        # A state that ended before a payout would look like that of a market still in doubt.
        wanted = day or day_of((daily_closes(stored) or closes)[-1].t)
        if not closes or (not day and day_of(closes[-1].t) < wanted):
            real = daily_closes(known_prices(self.corpus, market).items())
            nearest = [close for close in real if close.t <= now][-1:] or real[:1]
            raise SwmError(
                f"This market has no price on {wanted}, or only a placeholder or its payout."
                + "".join(f" Try {day_of(close.t)}." for close in nearest),
                field="date",
            )
        rules_at = math.inf if self.corpus.prices(market_id, now) == stored else closes[-1].t
        return state_of(self.corpus.as_known_at(market, rules_at), closes)

    def _days(self, market_id: str, latest: BuildSettings) -> dict[date, SelectedDay]:
        market, every = self.by_id[market_id], latest.model_copy(update={"days": "every"})
        # A young market's latest day is offered too, with the history that it has.
        known = len(recent_closes(known_prices(self.corpus, market).items(), latest))
        latest = latest.model_copy(update={"window": max(known, 1)})
        days = select_days(self.corpus, market, latest, Counter())
        if days and (history := current_history(self.corpus, market)):
            days = [days[0]._replace(history=history, t=history[-1].t + DAY)]
        days += self._every_move(market, every)
        days += select_days(self.corpus, market, every, Counter())
        return {day_of(day.t): day for day in days}

    def _every_move(self, market: Market, every: BuildSettings) -> Iterator[SelectedDay]:
        """Yields each close but the first, with the history that it has and any gaps filled."""
        lenient = every.model_copy(update={"window": 1, "fill_days": _ANY_GAP})
        closes = daily_closes(known_prices(self.corpus, market).items(), _ANY_GAP)
        for day in select_days(self.corpus, market, lenient, Counter()):
            end = bisect_left(closes, day.history[-1]) + 1
            yield day._replace(history=closes[max(end - every.window, 0) : end])


@contextmanager
def open_markets(
    records: Sequence[Location] = (), corpus: Location | None = None
) -> Iterator[Markets]:
    if corpus is None:
        yield _InRecords(records)
        return
    if records:
        raise SwmError("Give either records or --corpus, not both.")
    with _InFile(corpus) as markets:
        yield markets


def named_states(corpus: Corpus, markets: Sequence[str | int], day: date | None) -> list[State]:
    """Each market is an id, or words from its question. A state ends on `day`, or at its latest."""
    found = Markets(corpus)
    return [found.state(found.find(text, day), day) for text in markets]


def read_markets(corpus: Location, search: str = "") -> "pd.DataFrame":
    """Lists a corpus's markets, or only those whose question has all the words of `search`."""
    with open_corpus(corpus) as opened:
        markets = Markets(opened)
        found = markets.matching(str(search))
        ids = [
            key for key in sorted(found, key=found.__getitem__) if found[key] < Likeness.SOME_WORDS
        ]
        rows = [asdict(markets.by_id[market_id]) for market_id in ids]
    for row in rows:
        times = "closed_at", "scheduled_end", "settled_at"
        row |= {key: row[key] and timestamp(row[key]) for key in times}
    return as_frame(rows, [field.name for field in fields(Market)]).drop(columns="ends")


def read_prices(corpus: Location, market: str | int) -> "pd.Series":
    """Returns all of a market's traded prices, indexed by their times in UTC, oldest first.

    `market` is an id, or words from one market's question. Placeholders and payouts are left out.
    """
    import pandas as pd

    with open_corpus(corpus) as opened:
        markets = Markets(opened)
        prices = known_prices(opened, markets.by_id[markets.find(market)])
    times = pd.DatetimeIndex(list(map(timestamp, prices)), tz="UTC", name="time")
    return pd.Series(list(prices.values()), times, float, "price")


def read_state(corpus: Location, market: str | int, day: date | str | None = None) -> State:
    """Returns a market's state as it was known on `day`, or else at its latest price.

    `market` is an id, or words from one market's question.
    """
    with open_corpus(corpus) as opened:
        return named_states(opened, [market], None if day is None else checked_day(day))[0]


def read_news(
    corpus: Location, market: str | int, day: date | str | None = None, cutoff: Cutoff = "target"
) -> "pd.DataFrame":
    """Returns the news that bears on the next price after `read_state`'s, as a build picks it.

    With the cutoff "last-price", only news from before the state's last price is considered.
    """
    cutoff, state = NewsPolicy(cutoff).news_cutoff, read_state(corpus, market, day)
    with open_corpus(corpus) as opened:
        news = (markets := Markets(opened)).news_after(state, cutoff)
        if day and markets.gives_jumps_away(state):
            log.warning("This market gets no news. %s", UNSEARCHED)
            news = []
    rows = (x.model_dump() | {"published_at": published_timestamp(x.published_at)} for x in news)
    return as_frame(rows, list(NewsItem.model_fields))


class _InRecords(Markets):
    """Gives the files' own transitions. A corpus of them is made only if something needs it."""

    def __init__(self, files: Sequence[Location]) -> None:
        self.questions = {}
        self._transitions: defaultdict[str, dict[date, Transition]] = defaultdict(dict)
        for transition in (t for file in files for t in read_transitions(file)):
            self.questions[transition.market_id] = transition.question
            self._transitions[transition.market_id][day_of(transition.t)] = transition

    @cached_property
    def corpus(self) -> Corpus:
        corpus = corpus_in_memory()
        for x in (x for days in self._transitions.values() for x in days.values()):
            state, last = x.query.state, [x.target] if x.target else []
            facts = state.question, state.rules, state.platform, None, state.categories
            ends = ((int(state.last.t), int(state.known_end)),) if state.known_end else ()
            corpus.add_market(Market(x.market_id, x.event_id, *facts, ends=ends))
            prices = [*(price for price in x.history if not is_filled(price)), *last]
            corpus.add_prices(x.market_id, {int(y.t): y.p for y in prices if y.p is not None})  # type: ignore[attr-defined]
            corpus.add_news(item for item in x.news if item.published and item.article)
        return corpus

    def days(self, market_id: str) -> list[date]:
        return sorted(self._transitions[market_id])

    def _transition(self, market_id: str, day: date, cutoff: Cutoff) -> Transition:
        return self._transitions[market_id][day]


class _InFile(Markets):
    """A corpus that another command may update, or replace, while it is open."""

    def __init__(self, file: Location, opened: tuple[Corpus, ExitStack] | None = None) -> None:
        self._file = file
        self._seen = self._stamp()
        corpus, self._stack = opened or _open_while_used(file)
        super().__init__(corpus)

    def __enter__(self) -> Markets:
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    def refreshed(self) -> Markets:
        if (stamp := self._stamp()) in (self._seen, ()):
            return self
        # An old file was upgraded as a copy in memory, which would not see the change.
        is_live = stamp[0] == self._seen[0] and self.corpus.file
        # This changes in place, or whoever holds it would keep a replaced file open.
        self.__dict__ = vars(_InFile(self._file, (self.corpus, self._stack) if is_live else None))
        if not is_live:
            gc.collect()  # A snapshot refers to itself, so nothing else would free the old corpus.
        return self

    def _stamp(self) -> tuple[int, ...]:
        try:
            found = as_path(self._file).stat()
        except OSError:
            return ()
        return found.st_ino, found.st_mtime_ns, found.st_size


def _open_while_used(file: Location) -> tuple[Corpus, ExitStack]:
    """Closes the corpus once nothing refers to it, since another thread may still be reading."""
    stack = ExitStack()
    corpus = stack.enter_context(open_corpus(file, read_only=True))
    weakref.finalize(corpus, stack.close)
    return corpus, stack
