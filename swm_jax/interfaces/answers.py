"""The API's answers, from models that are loaded once. Nothing here knows of HTTP."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from datetime import date, timedelta
from functools import cached_property
from typing import Any, TypeVar

from swm_jax.analyst.across import about, choose, groups_of
from swm_jax.analyst.agreement import forecast_together
from swm_jax.analyst.brief.morning import Morning
from swm_jax.analyst.brief.moves import Move
from swm_jax.analyst.explanations import Explanation
from swm_jax.analyst.paths import follow
from swm_jax.analyst.scenarios import NewsPlan, typed
from swm_jax.analyst.social_world_model import SocialWorldModel
from swm_jax.corpus.closes import daily_closes, known_prices
from swm_jax.corpus.invented_world import INVENTED, what_if_headlines
from swm_jax.corpus.lookup import Markets
from swm_jax.corpus.selection import UNSEARCHED
from swm_jax.corpus.store import Corpus, corpus_in_memory, open_corpus
from swm_jax.interfaces import bodies
from swm_jax.method.candidates import Cutoff, NewsPolicy
from swm_jax.method.protocols import Remembering
from swm_jax.method.types import Query, State, Target, Transition
from swm_jax.support.errors import Location, SwmError, located
from swm_jax.support.progress import Advance, no_progress
from swm_jax.support.times import DAY, day_of

LLM_BATCH = 8  # A model behind a server answers this many questions about as fast as one.
ONE_DAY = timedelta(1)

T = TypeVar("T")


class Answers:
    """Those that take a body must be called through `in_turn`.

    Their `advance` is called as the work goes on, and may raise an error to stop it.
    """

    def __init__(
        self,
        models: SocialWorldModel | Callable[[], SocialWorldModel],
        markets: Markets,
        watchlist: Location | None = None,
        ledger: Location | None = None,
    ) -> None:
        """If `models` is a function, it loads them when they are first needed."""
        self._models, self._last_seen = models, markets
        self._watchlist, self._ledger = watchlist, ledger
        # The models answer one question at a time, so that no answer depends on another.
        self._model_thread = ThreadPoolExecutor(1, "models")
        self._brief_thread = ThreadPoolExecutor(1, "briefs")
        self._briefing: dict[str | None, bodies.Progress] = {}  # The running brief, by its `now`.

    async def in_turn(self, work: Callable[[Any, Advance], T], body: Any) -> T:
        """If this is cancelled, the work is skipped or stops at its next step."""
        unwanted = threading.Event()

        def advance(amount: float = 1, status: str = "") -> None:
            if unwanted.is_set():
                raise SwmError("Nobody is waiting for this answer any more.")

        thread = self._brief_thread if isinstance(body, bodies.BriefBody) else self._model_thread
        try:
            return await asyncio.wrap_future(thread.submit(work, body, advance))
        finally:
            unwanted.set()

    @cached_property
    def _swm(self) -> SocialWorldModel:
        swm = self._models() if callable(self._models) else self._models
        swm.quiet = True  # Notes are for the caller, and not for our log.
        return swm

    @property
    def _markets(self) -> Markets:
        self._last_seen = self._last_seen.refreshed()
        return self._last_seen

    def loaded(self) -> bodies.Loaded:
        swm, count = self._swm, len(self._markets.questions)
        last_day = day_of(self._markets.corpus.latest_price()) if count else None
        return bodies.Loaded(
            bool(swm.attributor), bool(swm.calibration), count, swm.invented, last_day
        )

    def progress(self, now: str | None) -> bodies.Progress:
        """It is empty until the brief for `now` has found its moves, and again once it is done."""
        return self._briefing.get(now, bodies.Progress([]))

    def search(self, text: str, offset: int = 0) -> bodies.Found:
        markets = self._markets
        found = markets.search(text)
        return bodies.Found(len(found), _matches(markets, found[offset:][: bodies.MAX_FOUND]))

    def across(self, body: bodies.AcrossBody, advance: Advance = no_progress) -> bodies.AcrossReply:
        with located():
            plan = NewsPlan.either(body.news, None, body.days, body.suppose)
            markets = body.market_ids, body.event_id, body.date, body.held
            asked = choose(self._corpus(), plan, *markets)
            result = follow(self._swm, asked, advance, level=body.level)
        impacts = [
            bodies.ImpactReply(
                **x.keys,
                name=x.name,
                history=_history(x.state),
                move=x.move,
                path=x.path,
                no_news=x.no_news,
                profit=result.profit(x),
            )
            for x in result.impacts
        ]
        profits = result.profits if result.positions else {}
        return bodies.AcrossReply(impacts, result.totals, profits, result.notes)

    def brief(self, body: bodies.BriefBody, advance: Advance = no_progress) -> bodies.BriefReply:
        """Shows the ledger's track record, but adds nothing to it.

        It borrows the models for one market at a time, so any other question goes in between.
        """

        def borrow(work: Callable[..., T], *args: Any) -> T:
            advance()
            progress.readings += 1
            return self._model_thread.submit(work, *args).result()

        with _connected_again(self._corpus()) as corpus, ExitStack() as stack:
            top = None if self._watchlist else bodies.MAX_BRIEFED
            morning = Morning(corpus, self._watchlist, body.now, top, body.since, body.held)
            progress = bodies.Progress([*map(_moved, morning.moves)])
            if not body.positions:  # Any client may ask for it, and it would show what is held.
                self._briefing[body.now] = progress
            stack.callback(self._briefing.clear)
            swm = borrow(lambda: self._swm)
            is_llm = all(isinstance(model, Remembering) for model in swm.models)
            swm = swm.taking_turns(borrow, LLM_BATCH if is_llm else 1)
            brief = morning.brief(swm, interrupt=advance)
            if self._ledger:
                brief = replace(brief, record=morning.record(swm, self._ledger, advance))
        return bodies.BriefReply(brief, brief.to_html(whole=False) if body.html else None)

    def forecast(
        self, body: bodies.ForecastBody, advance: Advance = no_progress
    ) -> bodies.ForecastReply:
        with located():
            policy = self._swm.own_policy(NewsPolicy(body.news_cutoff))
            market, query = self._market(body, policy.news_cutoff)
            t = query.state.last.t + body.days * DAY if body.days else query.t
            if abs(t - query.t) > DAY / 2:
                market = replace(market, target=bodies.TimedPrice(t, None))
            is_hidden = (
                body.news is None and body.day and self._markets.gives_jumps_away(query.state)
            )
            news = () if is_hidden else body.news

            key, groups = query.state.market_id, []
            queries = {key: Query.of(query.state, query.news if news is None else news, t)}
            if body.market_id:
                groups = groups_of(self._corpus(), [query.state])
            for x in (x for group in groups for x in group.states if x.market_id != key):
                own = self._markets.news_after(x, policy.news_cutoff) if news is None else news
                queries[x.market_id] = Query.of(x, own, x.last.t + t - query.state.last.t)
            options = {"policy": policy, "advance": advance, **_reading(body)}
            _, f = forecast_together(self._swm, groups, queries, [key], **options)[key]
            f = f.checked().noting(*[f"This market gets no news. {UNSEARCHED}"] * bool(is_hidden))
        return bodies.ForecastReply(
            market, f.price, f.delta, f.null_weight, f.shown_news, f.outlook, f.notes
        )

    def simulate(
        self, body: bodies.SimulateBody, advance: Advance = no_progress
    ) -> bodies.SimulateReply:
        with located():
            market, query = self._market(body)
            plan = NewsPlan.of(body.news, body.scenarios, body.days)
            self._swm.check(query)
            if body.market_id:
                asked = about(self._corpus(), plan, query.state)
            else:
                asked = typed((query.state, plan))
            result = follow(self._swm, asked, advance, **_reading(body))
        ((quiet, *impacts),), count = result.markets, len(body.news)
        what_ifs = [replace(x.first_day, path=tuple(x.path)) for x in impacts[:count]]
        named = {x.name: x.path for x in impacts[count:]}
        return bodies.SimulateReply(market, quiet.path, what_ifs, named, result.notes)

    def explain(self, body: bodies.ExplainBody, advance: Advance = no_progress) -> Explanation:
        with located():
            policy = self._swm.own_policy(NewsPolicy(body.news_cutoff))
            transition = self._transition(body, policy.news_cutoff)
            earlier = self._markets.days(body.market_id)[-2:-1]
            if transition.delta is None and not body.day and earlier:  # It is still to come.
                transition = self._markets.transition(
                    body.market_id, earlier[0], policy.news_cutoff
                )
            return self._swm.explain(transition, policy)

    def _corpus(self) -> Corpus:
        if not self._markets.questions:
            raise SwmError("No markets are loaded. Start the server with --corpus FILE.")
        return self._markets.corpus

    def _market(
        self, body: bodies.MarketBody, cutoff: Cutoff = "target"
    ) -> tuple[bodies.MarketAsRead, Query]:
        if body.question and body.prices:
            state = State.daily(body.question, body.prices, rules=body.rules, day=body.date)
            query = Query.of(state, ())
            return _shown(query, None), query
        transition = self._transition(body, cutoff)
        (match,) = _matches(self._markets, [transition.market_id])
        return _shown(
            transition.query,
            transition.target.p if transition.target else None,
            market_id=transition.market_id,
            days=tuple(sorted({*self._markets.days(transition.market_id), day_of(transition.t)})),
            invented=transition.teacher == INVENTED,
            event_id=transition.event_id,
            open=match.open,
            last_day=match.last_day,
        ), transition.query

    def _transition(
        self, body: bodies.MarketBody | bodies.ExplainBody, cutoff: Cutoff
    ) -> Transition:
        if body.market_id not in self._markets.questions:
            raise SwmError("No such market is loaded. Search for another.", field="market_id")
        return _on_day(self._markets, body.market_id, body.day, cutoff)


def _on_day(markets: Markets, market_id: str, day: date | None, cutoff: Cutoff) -> Transition:
    """Also opens a day with no price that follows one, since a what-if may start on any price."""
    prices = known_prices(markets.corpus, markets.by_id[market_id])
    closes = {day_of(close.t): close for close in daily_closes(prices.items())}
    starts = {each + ONE_DAY: each for each in closes}
    if day in closes and day == min(closes):  # A first price can only start a move.
        day += ONE_DAY
    if day not in starts or day in markets.days(market_id):
        return markets.transition(market_id, day, cutoff)
    state, close = markets.state(market_id, starts[day]), closes.get(day)
    return Transition.model_validate(
        state.model_dump(exclude={"rules", "known"})
        | {"description": state.rules, "news": markets.news_after(state, cutoff)}
        | {"target": close and Target(t=close.t, p=close.p)}
    )


def _moved(move: Move) -> bodies.Moved:
    state = move.state
    return bodies.Moved(
        state.market_id, state.question, day_of(state.last.t), state.last.p, move.change
    )


@contextmanager
def _connected_again(corpus: Corpus) -> Iterator[Corpus]:
    """A search of the news writes to its connection's scratch tables, so each thread needs one."""
    if file := corpus.file:
        with open_corpus(file, read_only=True) as own:
            yield own
        return
    with closing((own := corpus_in_memory()).db):
        corpus.db.backup(own.db)
        yield own


def _reading(body: bodies.MarketBody) -> dict[str, Any]:
    return {"point": body.point, "level": body.level}


def _history(state: State) -> list[bodies.TimedPrice]:
    return [bodies.TimedPrice(price.t, price.p) for price in state.history]


def _matches(markets: Markets, ids: list[str]) -> list[bodies.Match]:
    matches = []
    for key in ids:
        t, price = max(markets.corpus.prices(key) + markets.corpus.quotes(key), default=(0, None))
        if state := markets.latest.state(key):  # This is the price that a what-if starts from.
            t, price = int(state.last.t), state.last.p
        facts = markets.events[key], price, day_of(t) if t else None, key in markets.latest.markets
        matches.append(bodies.Match(key, markets.questions[key], *facts))
    return matches


def _shown(query: Query, target: float | None, **loaded: Any) -> bodies.MarketAsRead:
    history, due = _history(query.state), bodies.TimedPrice(query.t, target)
    question = query.state.question
    to_try = tuple(what_if_headlines(question))
    return bodies.MarketAsRead(question, history, due, day_of(query.t), to_try, **loaded)
