"""Asks the models what lay behind each market's move, and what may come."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from swm_jax.analyst.agreement import forecast_together
from swm_jax.analyst.brief.markets import Ahead, DayMove, MarketBrief, Status, Story
from swm_jax.analyst.brief.moves import Move
from swm_jax.analyst.explanations import MIN_MOVE, Explanation, explain
from swm_jax.corpus.build import BuildSettings
from swm_jax.corpus.ranking import NewsIndex
from swm_jax.corpus.search import is_about
from swm_jax.corpus.selection import WEEK, news_window, unsearched_at
from swm_jax.corpus.snapshot import Snapshot
from swm_jax.inference.predictions import Prediction, method_name, prediction_row
from swm_jax.inference.predictor import DEFAULT_POLICY, NoReader, Predictor
from swm_jax.method.forecast import Forecast, WeighedItem
from swm_jax.method.types import NewsItem, Price, Query, State, Target, Transition
from swm_jax.support.errors import SwmError
from swm_jax.support.http import web_address
from swm_jax.support.progress import Advance
from swm_jax.support.times import DAY, day_of

STORIES, LEAST_WEIGHT = 3, 0.1  # Only this many headlines are shown. A lighter one is not likely.


class Briefer:
    """Asks the models about the markets of one snapshot, and collects their notes."""

    def __init__(self, swm: Predictor, snapshot: Snapshot, level: float) -> None:
        self._swm, self._snapshot, self._level = swm, snapshot, level
        self.index, self._policy = NewsIndex(snapshot.corpus), swm.own_policy(DEFAULT_POLICY)
        self.unsearched = unsearched_at(snapshot.corpus, snapshot.now)
        self._weighs = swm.attributor is not None
        if not self._weighs:
            self._swm = copy.copy(swm)
            self._swm.attributor = NoReader()
        self.notes: dict[str, None] = {}
        self._groups = cache(lambda event_id: snapshot.groups(snapshot.open_in(event_id)))
        self._rival = cache(lambda x: None if self.refusal(m := Move.of(snapshot, x)) else m)
        # The day and the week, and the brief and the ledger, mostly ask the same.
        self._candidates, self._forecasts = cache(self.index.candidates), cache(self._forecast)

    def refusal(self, move: Move) -> str | None:
        """Returns why the models cannot read this market, which must not stop the others."""
        *earlier, last = move.state.history
        try:
            self._swm.check(Query.of(move.state, ()))
            if earlier:
                self._swm.check(
                    Query.of(move.state.model_copy(update={"history": tuple(earlier)}), (), last.t)
                )
        except SwmError as error:
            return error.message
        return None

    def briefs(self, moves: Sequence[Move], advance: Advance) -> list[MarketBrief]:
        """Calls `advance` twice for each market."""
        explanations = self._explanations(moves, advance)
        days, weeks = (self._forecasts(tuple(moves), n, True) for n in (1, WEEK))
        advance(len(moves))
        briefs = []
        for move, (past, why), (asked, own, day), (*_, week) in zip(
            moves, explanations, days, weeks, strict=True
        ):
            brief = _looking_back(move, past, why)
            if day.outlook and (tomorrow := _ahead(day)):
                usual = np.abs(np.subtract(day.outlook.quantiles, day.before_price)).mean()
                brief = replace(
                    brief,
                    lower=tomorrow.lower,
                    upper=tomorrow.upper,
                    tomorrow=tomorrow,
                    week=_ahead(week),
                    own_expected_price=own.price,
                    may_move=float(usual),
                    coming=tuple(_stories(day.shown_news, asked.news)),
                )
            briefs.append(brief)
        return briefs

    def judged(self, moves: Sequence[Move], advance: Advance) -> dict[Move, DayMove]:
        """Explains the moves of earlier days, and calls `advance` once for each."""
        readable = [move for move in moves if not self.refusal(move)]
        found = dict(zip(readable, self._explanations(readable, advance), strict=True))
        advance(len(moves) - len(readable))
        told = {move: _looking_back(move, *found.get(move, (None, None))) for move in moves}
        return {
            move: DayMove(move.day, x.price, x.change or 0, x.status, x.news)
            for move, x in told.items()
        }

    def rows(self, moves: Sequence[Move], is_replay: bool, written_at: float) -> list[Prediction]:
        """Returns the forecasts as a ledger's rows.

        News that is later than the latest price makes a forecast a nowcast. So each market is also
        forecast without that news, or a brief in the morning would never leave a forward row.
        """
        method = method_name("mean", self._swm.calibration is not None)
        origin, rows = self._swm.origin(method, self._policy.news_cutoff, None), []
        # Markets share a sort of range unless their days differ, and its hash is slow.
        by_day = {day_of(move.state.last.t): move.state for move in moves}
        ranges = {day: self._swm.fits.ranges_id(state) for day, state in by_day.items()}
        issued = {"issued_at": self._snapshot.now, "written_at": written_at, "replayed": is_replay}
        for is_fresh, days in ((False, 1), (False, WEEK), (True, 1), (True, WEEK)):
            for move, (asked, _, x) in zip(
                moves, self._forecasts(tuple(moves), days, is_fresh), strict=True
            ):
                times = (asked.news[item.news_idx].published or 0 for item in x.news)
                if not x.unreadable and is_fresh == any(t > move.latest.t for t in times):
                    task = "nowcast" if is_fresh else "forecast"
                    own = {
                        "task": task,
                        "price_at": move.latest.t,
                        "ranges": ranges[day_of(move.state.last.t)],
                    }
                    rows.append(prediction_row(asked, x, origin).model_copy(update=issued | own))
        return rows

    def _explanations(
        self, moves: Sequence[Move], advance: Advance
    ) -> list[tuple[Transition | None, Explanation | None]]:
        """A price that hardly moved needs no explanation, and so no model."""
        pasts = {}
        for i, (state, _, change, *_) in enumerate(moves):
            if abs(change or 0) >= MIN_MOVE and self._weighs:
                *history, last = state.history
                end = last.t if self._policy.news_cutoff == "target" else history[-1].t
                pasts[i] = self._transition(state, history, Target(t=last.t, p=last.p), last.t, end)
        forecasts = self._swm.forecast_alone(
            (x.query for x in pasts.values()), self._policy, advance
        )
        found = {
            i: None if forecast.unreadable else explain(pasts[i], forecast)
            for i, forecast in zip(pasts, forecasts, strict=True)
        }
        advance(len(moves) - len(pasts))
        return [(pasts.get(i), found.get(i)) for i in range(len(moves))]

    def _forecast(
        self, moves: Sequence[Move], days: int, is_fresh: bool
    ) -> list[tuple[Transition, Forecast, Forecast]]:
        """Returns each market's question, its own answer, and the answer that suits its event."""
        now, asked = self._snapshot.now, []
        # A market's rivals are always asked too, so that its answer does not depend on the list.
        groups = dict.fromkeys(self._groups(x.state.event_id)[x.state.market_id] for x in moves)
        listed = {move.state.market_id for move in moves}
        rivals = (x for group in groups for x in group.states if x.market_id not in listed)
        for state, latest, *_ in (*moves, *filter(None, map(self._rival, rivals))):
            close = state.last.t
            # The first target is the next close that is still to come, however old the prices are.
            target = Target(t=close + DAY * ((now - close) // DAY + days))
            end = min(now if is_fresh else latest.t, close + DAY)
            end = 0 if not self._weighs else end if self._policy.news_cutoff == "target" else close
            history = [*state.history[:-1], Price(t=close, p=latest.p)]
            asked.append(self._transition(state, history, target, close + DAY, end))
        # The caller has already left out any fits that a replay must not see.
        options = {"policy": self._policy, "level": self._level, "keep_fits": True}
        queries = {each.market_id: each.query for each in asked}
        found = forecast_together(self._swm, groups, queries, listed, **options)
        self.notes |= dict.fromkeys(note for own, _ in found.values() for note in own.notes)
        return [(each, *found[each.market_id]) for each in asked[: len(moves)]]

    def _transition(
        self, state: State, history: Sequence[Price], target: Target, due: float, end: float
    ) -> Transition:
        """Picks the news as a build does for a price at `due`, but only from before `end`."""
        window = news_window(due, end)
        news = []
        if state.event_id not in self.unsearched:
            news = self._candidates(state.question, window, BuildSettings().max_news)
        return Transition.model_validate(
            state.model_dump(exclude={"rules", "history", "known"})
            | {"description": state.rules, "history": history, "target": target}
            | {"news": news}
        )


def _looking_back(move: Move, past: Transition | None, why: Explanation | None) -> MarketBrief:
    status: Status = (
        "quiet" if move.change is not None and abs(move.change) < MIN_MOVE else "unknown"
    )
    stories = []
    if past and why:
        # The candidates include items that share one word or name, which are no news of it.
        near = [
            x
            for x in why.news
            if max(x.weight, x.prior or 0) >= LEAST_WEIGHT
            or _is_near(past.question, past.news[x.news_idx])
        ]
        status = "explained" if why.explained else "unexplained" if near else "no news"
        if status == "unexplained" and move.is_large:
            # Models miss many causes, so the analyst gets the nearest items to judge.
            stories = [_story(item, past.news) for item in near[:STORIES]]
        else:
            stories = _stories([item for item in why.news if item.fits], past.news, why.explained)
    state = move.state
    return MarketBrief(
        market_id=state.market_id,
        event_id=state.event_id,
        question=state.question,
        price=state.last.p,
        price_at=state.last.t,
        latest_price=move.latest.p,
        history=tuple(price.p for price in state.history),
        change=move.change,
        change_days=move.days,
        unusual=move.unusual,
        large=move.is_large,
        large_since=move.is_large_since,
        status=status,
        news=stories,
    )


def _is_near(question: str, item: NewsItem) -> bool:
    """The analyst sees only the headline, so that must touch on the question too."""
    return is_about(question, item.article) and is_about(question, item.title or item.article, 1)


def _stories(
    items: Sequence[WeighedItem], news: Sequence[NewsItem], at_least_one: bool = False
) -> list[Story]:
    ranked = sorted((item for item in items if item.effect), key=lambda item: -item.weight)
    kept = [x for x in ranked[:STORIES] if x.weight >= LEAST_WEIGHT] or ranked[:at_least_one]
    return [_story(item, news) for item in kept]


def _story(item: WeighedItem, news: Sequence[NewsItem]) -> Story:
    own = news[item.news_idx]
    url = own.url if own.url and _is_link(own.url) else None
    title = own.title or own.article
    return Story(title, own.source, own.published_at, url, item.weight, item.effect, item.reason)


def _is_link(url: str) -> bool:
    return url.lower().startswith(("http://", "https://")) and web_address(url) is not None


def _ahead(forecast: Forecast) -> Ahead | None:
    x = forecast.outlook
    return (
        Ahead(day_of(forecast.t), forecast.price, x.lower, x.upper, x.quantiles, x.due)
        if x
        else None
    )
