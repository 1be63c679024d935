"""Chooses which days of a market become transitions, and the window of news for each."""

import math
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import date
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field

from swm_jax.corpus.closes import (
    Close,
    after_last_gap,
    daily_closes,
    payouts,
    traded_in,
    z_scores,
)
from swm_jax.corpus.horizons import MAX_HORIZON
from swm_jax.corpus.store import GROWING, Corpus, Market, Window
from swm_jax.method.candidates import Cutoff
from swm_jax.method.sampling import draw
from swm_jax.support.times import DAY, HOUR, day_of

NEWS_DAYS, WEEK = 3, 7
# A past day with a gap in its history can be left out. A market has only one latest state, so gaps
# of up to this many days are always filled there.
LATEST_FILL_DAYS = 7
# A quiet day moves by less than 0.05, and is more than 3 days from any jump.
QUIET_CHANGE, QUIET_DISTANCE = 0.05, 3
UNSEARCHED = (
    "GNews was asked about only some days, so having news would give a jump away. Run "
    "`swm collect gnews --days every`."
)


class Selection(BaseModel):
    """The settings that choose days. `swm build` and `swm collect gnews` share them."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    days: Literal["jumps", "every", "latest"] = "jumps"
    news_cutoff: Cutoff = "target"
    # `start` and `end` are the first and the last day that a target may fall on.
    start: date | None = None
    end: date | None = None
    window: Annotated[int, Field(ge=1, le=1000)] = 16
    horizon: Annotated[int, Field(ge=1, le=MAX_HORIZON)] = 1  # The target is this many days ahead.
    # Gaps of up to this many days are filled with the price before them.
    fill_days: Annotated[int, Field(ge=0, le=31)] = 0
    min_z: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 2
    # The number of quiet days to keep from each market.
    quiet_days: Annotated[int, Field(ge=0)] = 3
    seed: int = 0
    # The time that `days="latest"` treats as the present. By default it is where the data ends.
    now: int | None = None

    def for_corpus(self, corpus: Corpus) -> Self:
        """Returns these settings, with `now` worked out from the corpus if it is needed."""
        if self.days != "latest" or self.now is not None:
            return self
        now = min(corpus.latest_time() + 1, int(time.time()))
        # The news may run later than the prices, but only the day after a market's last close can
        # be forecast. So `now` stays before the time when the next close is due.
        markets = (corpus.prices(market.market_id) for market in corpus.markets())
        ends = [close.t for prices in markets for close in daily_closes(prices)[-1:]]
        newest = max(ends, default=now)
        due = min((t for t in ends if t > newest - DAY + HOUR), default=now) + DAY
        return self.model_copy(update={"now": min(now, due - 1)})


class SelectedDay(NamedTuple):
    """A day that was selected, with all that a transition needs except the news itself."""

    reason: Literal["jump", "quiet", "every-day", "ordinary", "latest"]
    history: Sequence[Close]
    t: int  # The target's time.
    p: float | None  # The target's price, or None if it is still to come.
    z: float | None
    news: Window
    search: Window  # The same window as `news`, but not cut off at the present.
    as_of: float  # The state gets the market's question and rules as they were at this time.
    # On a market's last day, this may say why no later one follows.
    ending: Literal["payout", "more-prices"] | None = None


def select_days(
    corpus: Corpus, market: Market, selection: Selection, left_out: Counter[str]
) -> list[SelectedDay]:
    """Returns the market's selected days in time order.

    Whatever the data forced us to skip is counted in `left_out`, by reason.
    """
    if selection.days == "latest":
        return _latest(corpus, market, selection, left_out)
    stored = corpus.prices(market.market_id)
    prices = traded_in(market, stored)
    if untraded := len(stored) - len(prices):
        left_out["placeholders and payouts, which nobody traded at"] += untraded
    closes = daily_closes(prices.items(), selection.fill_days)
    # A sample of all days must hold the move to the payout, which is among the largest.
    is_whole = closes and selection.days == "every"
    paid = payouts(corpus, market, closes[-1], selection.horizon) if is_whole else []
    real = {close.day: close for close in closes + paid if not close.filled}
    closes += [close for close in paid[:1] if close.day == closes[-1].day + 1]
    z = z_scores(closes)
    first, last = selection.start or date.min, selection.end or date.max
    # A day is chosen, and gets its news, by its first step, whatever the horizon.
    usable, further = [], selection.horizon - 1
    for i, close in enumerate(closes):
        if close.filled or not first <= day_of(real.get(close.day + further, close).t) <= last:
            continue
        if close.day + further not in real:
            left_out[f"days with no price {selection.horizon} days later"] += 1
        elif i < selection.window:
            left_out[f"days with fewer than {selection.window} earlier closes"] += 1
        elif close.day - closes[i - selection.window].day > selection.window:
            left_out["days with a gap in their window, which --fill-days would bridge"] += 1
        else:
            usable.append(i)

    def day(i: int, reason: Literal["jump", "quiet", "every-day"]) -> SelectedDay:
        history, end = closes[i - selection.window : i], real[closes[i].day + further]
        window = _news(history, closes[i].t, selection)
        facts = float(z[i]), window, window, history[-1].t
        chosen = SelectedDay(reason, history, end.t, end.p, *facts)
        if end in paid:
            return chosen._replace(ending="payout")
        is_cut = reason == "every-day" and i == usable[-1] and end != closes[-1]
        return chosen._replace(ending="more-prices") if is_cut else chosen

    if selection.days == "every":
        return [day(i, "every-day") for i in usable]
    jumps = set((z > selection.min_z).nonzero()[0].tolist())
    near = {closes[i].day + k for i in jumps for k in range(-QUIET_DISTANCE, QUIET_DISTANCE + 1)}
    quiet = [
        i
        for i in usable
        if closes[i].day not in near and round(abs(closes[i].p - closes[i - 1].p), 9) < QUIET_CHANGE
    ]
    quiet.sort(key=lambda i: lot(selection.seed, market, closes[i].day))
    kept = jumps.intersection(usable).union(quiet[: selection.quiet_days])
    return [day(i, "jump" if i in jumps else "quiet") for i in sorted(kept)]


def unsearched_events(corpus: Corpus, selection: Selection, only: str | None = None) -> set[str]:
    """Returns the events with a market whose news was searched for, but only on scattered days.

    A search goes mostly to the days of jumps, so on such an event a day with news is likely a jump.
    One long run of searched days was not picked for its moves, even if others lie around it.
    """
    every, events = selection.model_copy(update={"days": "every"}), set()
    for market in corpus.markets():
        if only in (None, market.event_id) and (searches := corpus.searches(market.market_id)):
            done = {window.start for window, x in searches.items() if x.pending in (None, GROWING)}
            days = select_days(corpus, market, every, Counter())
            marks = "".join("x" if day.search.start in done else " " for day in days)
            if " " in marks and (" " in marks.strip() or marks.count("x") < 2 * WEEK):
                events.add(market.event_id)
    return events


def unsearched_at(corpus: Corpus, now: float, only: str | None = None) -> set[str]:
    """Returns the events whose news at `now` would give away a jump. The present has none."""
    if now >= corpus.latest_price():
        return set()
    around = Selection(start=day_of(max(now - WEEK * DAY, 0)), end=day_of(now + WEEK * DAY))
    return unsearched_events(corpus, around, only)


def lot(seed: int, market: Market, day: int) -> bytes:
    """Returns a random sort key that depends only on the seed, the market and the day.

    A sample that is drawn with it stays mostly the same as the corpus grows.
    """
    return draw(seed, market.market_id, day)


def recent_closes(prices: Iterable[tuple[int, float]], selection: Selection) -> list[Close]:
    """Returns the history that ends at the last of these prices, with short gaps filled."""
    fill_days = max(selection.fill_days, LATEST_FILL_DAYS)
    closes = daily_closes(prices, fill_days)
    return after_last_gap(closes[-selection.window :])


def _latest(
    corpus: Corpus, market: Market, selection: Selection, left_out: Counter[str]
) -> list[SelectedDay]:
    """Returns the market's latest state as one day, or an empty list if it has none."""
    now = selection.now or int(time.time())
    known = corpus.prices(market.market_id, now)
    history = recent_closes(traded_in(market, known).items(), selection)
    if market.has_closed(now):
        left_out["markets that have closed"] += 1
    elif not history or now - history[-1].t > DAY + HOUR:
        left_out["markets with no close in the day before --now"] += 1
    elif len(history) < selection.window:
        left_out[f"markets with fewer than {selection.window} closes in a row (see --window)"] += 1
    else:
        t = history[-1].t + selection.horizon * DAY
        start, end = window = _news(history, history[-1].t + DAY, selection)
        # If the market has no price after `now`, this is the real present, so its newest rules
        # apply.
        as_of = now if known != corpus.prices(market.market_id) else math.inf
        return [
            SelectedDay(
                "latest", history, t, None, None, Window(start, min(end, now)), window, as_of
            )
        ]
    return []


def news_window(due: float, end: float) -> Window:
    """Returns the span of the news for the price that is `due`, cut off at `end`."""
    start = int(due) - NEWS_DAYS * DAY
    return Window(start, max(start, int(end)))


def _news(history: Sequence[Close], t: int, selection: Selection) -> Window:
    last = max((close.t for close in history if not close.filled), default=0)
    return news_window(t, t if selection.news_cutoff == "target" else last)
