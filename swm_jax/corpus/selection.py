"""Which days of a market become transitions, and the window of news that each needs."""

import hashlib
import time
from collections import Counter
from collections.abc import Sequence
from datetime import date
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field

from swm_jax.corpus.closes import Close, after_last_gap, daily_closes, z_scores
from swm_jax.corpus.store import Corpus, Market, Window
from swm_jax.records.candidates import Cutoff
from swm_jax.records.times import DAY, day_of

NEWS_DAYS = 3
QUIET_CHANGE, QUIET_DISTANCE = 0.05, 3  # A quiet day moves less, and lies further from any jump.

Days = Literal["jumps", "every", "latest"]


class Selection(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    days: Days = "jumps"
    news_cutoff: Cutoff = "target"
    start: date | None = None  # The first and the last target's day.
    end: date | None = None
    window: Annotated[int, Field(ge=1, le=1000)] = 16
    fill_days: Annotated[int, Field(ge=0, le=31)] = 0  # The longest gap to bridge.
    min_z: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 2
    quiet_days: Annotated[int, Field(ge=0)] = 3  # For each market.
    seed: int = 0
    now: int | None = None  # For `latest`. By default, when the corpus's data ends.

    def for_corpus(self, corpus: Corpus) -> Self:
        if self.days != "latest" or self.now is not None:
            return self
        return self.model_copy(update={"now": min(corpus.latest_time() + 1, int(time.time()))})


class Day(NamedTuple):
    reason: Literal["jump", "quiet", "every-day", "latest"]
    history: Sequence[Close]
    t: int  # The target's time.
    p: float | None
    z: float | None
    news: Window
    search: Window  # The same, but not cut off at the present.


def select_days(
    corpus: Corpus, market: Market, selection: Selection, left_out: Counter[str]
) -> list[Day]:
    """In time order. Counts in `left_out` what the data did not allow."""
    prices = corpus.prices(market.market_id)
    if selection.days == "latest":
        return _latest(market, prices, selection, left_out)
    closes = daily_closes(prices, selection.fill_days)
    z = z_scores(closes)
    first, last = selection.start or date.min, selection.end or date.max
    usable = []
    for i, close in enumerate(closes):
        if close.filled or not first <= day_of(close.t) <= last:
            continue
        if i < selection.window:
            left_out[f"days with fewer than {selection.window} earlier closes"] += 1
        elif close.day - closes[i - selection.window].day > selection.window:
            left_out["days with a gap in their window, which --fill-days would bridge"] += 1
        else:
            usable.append(i)

    def day(i: int, reason: Literal["jump", "quiet", "every-day"]) -> Day:
        history, (_, t, p, _) = closes[i - selection.window : i], closes[i]
        window = _news(history, t, selection)
        return Day(reason, history, t, p, float(z[i]), window, window)

    if selection.days == "every":
        return [day(i, "every-day") for i in usable]
    jumps = set((z > selection.min_z).nonzero()[0].tolist())
    near = {closes[i].day + k for i in jumps for k in range(-QUIET_DISTANCE, QUIET_DISTANCE + 1)}
    quiet = [
        i
        for i in usable
        if closes[i].day not in near and round(abs(closes[i].p - closes[i - 1].p), 9) < QUIET_CHANGE
    ]

    # Drawn by content, so that a growing corpus keeps most of its sample.
    def lot(i: int) -> bytes:
        return hashlib.sha256(
            f"{selection.seed} {market.market_id} {closes[i].day}".encode()
        ).digest()

    kept = jumps.intersection(usable).union(sorted(quiet, key=lot)[: selection.quiet_days])
    return [day(i, "jump" if i in jumps else "quiet") for i in sorted(kept)]


def _latest(
    market: Market, prices: list[tuple[int, float]], selection: Selection, left_out: Counter[str]
) -> list[Day]:
    now = selection.now or int(time.time())
    closes = daily_closes((price for price in prices if price[0] <= now), selection.fill_days)
    history = closes[-selection.window :]
    if market.closed_at is not None and market.closed_at <= now:
        left_out["markets that have closed"] += 1
    elif not history or now - history[-1].t > NEWS_DAYS * DAY:
        left_out[f"markets with no close in the {NEWS_DAYS} days before --now"] += 1
    else:
        unbroken = after_last_gap(history)
        if cut := len(history) - len(unbroken):
            left_out["closes before a gap, which --fill-days would bridge"] += cut
        t = history[-1].t + DAY * max(1, -((history[-1].t - now) // DAY))
        start, end = window = _news(unbroken, t, selection)
        return [Day("latest", unbroken, t, None, None, Window(start, min(end, now)), window)]
    return []


def _news(history: Sequence[Close], t: int, selection: Selection) -> Window:
    start = t - NEWS_DAYS * DAY
    if selection.news_cutoff == "target":
        return Window(start, t)
    return Window(start, max([start, *(close.t for close in history if not close.filled)]))
