"""States, news items and transitions. A transition has the fields of an SWM-Bench record."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    model_validator,
)

from swm_jax.support.errors import SwmError, located
from swm_jax.support.fields import (
    Id,
    Index,
    Label,
    OptionalText,
    Probability,
    Published,
    Score,
    Seconds,
    Text,
    checked_day,
    checked_time,
)
from swm_jax.support.frames import (
    as_frame,
    daily_prices,
    is_numbered,
    is_pandas,
    news_rows,
    timestamp,
)
from swm_jax.support.text import plain
from swm_jax.support.times import DAY, day_of, iso_time, midnight, parse_published

if TYPE_CHECKING:
    import pandas as pd
    from pydantic._internal._model_construction import ModelMetaclass
else:
    ModelMetaclass = type(BaseModel)


class _RaisingSwmError(ModelMetaclass):
    """Makes a call such as `NewsItem(...)` raise `SwmError`, as all other bad input does."""

    def __call__(cls, *args: Any, **fields: Any) -> Any:
        try:
            return super().__call__(*args, **fields)
        except ValidationError:
            with located():
                raise


class Record(BaseModel, metaclass=_RaisingSwmError):
    """Keeps the keys that it does not know, so that they survive a rewrite."""

    model_config = ConfigDict(frozen=True, extra="allow")


class Price(Record):
    t: Seconds
    p: Probability


class Target(Record):
    t: Seconds
    p: Probability | None = None


def _in_time_order(prices: tuple[Price, ...]) -> tuple[Price, ...]:
    if not prices:
        raise ValueError("There is no price to start from. Give at least one.")
    by_time: dict[float, Price] = {}
    for price in prices:
        first = by_time.setdefault(price.t, price)
        if first.p != price.p:
            raise ValueError(
                f"Time {price.t:.0f} has two prices, {first.p:g} and {price.p:g}. Keep one."
            )
    return tuple(by_time[t] for t in sorted(by_time))


History = Annotated[tuple[Price, ...], AfterValidator(_in_time_order)]


class NewsItem(Record):
    """One piece of news. `published_at` is ISO text, a Timestamp, a date or Unix seconds."""

    title: OptionalText = None
    description: OptionalText = None
    published_at: Published = None
    url: OptionalText = None
    source: OptionalText = None

    @property
    def published(self) -> float | None:
        text = (self.published_at or "").strip()
        return parse_published(text) if text else None

    @property
    def article(self) -> str:
        """The title and the description, which is all that a model reads apart from the age."""
        parts = (plain(self.title or ""), plain(self.description or ""))
        return " | ".join(part for part in parts if part)


class Attribution(Record):
    news_idx: Index
    score: Score = None
    reason: Label = None  # The teacher's reason for the score. It is hindsight, as the score is.


Plain = str | int | float | bool | None
# Pairs stand for a dict here, because a state must be hashable.
Known = Annotated[
    tuple[tuple[str, Plain], ...],
    BeforeValidator(lambda x: tuple(x.items()) if isinstance(x, Mapping) else x),
]


class State(BaseModel, metaclass=_RaisingSwmError):
    """A market's question, its rules and its prices so far.

    Our own prompts show only those. A user's template may also show the other fields. `known` is a
    dict of the user's own values, which must have been known at the last price. An exchange may
    have edited `scheduled_end` after the fact, so it only marks ranges, and no model gets it.
    `known_end` is the scheduled end as it stood at the last price, and so models do get that.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    question: Text
    history: History
    rules: str = ""
    market_id: str = ""
    event_id: str = ""
    platform: str = ""
    categories: tuple[str, ...] = ()
    known: Known = ()
    scheduled_end: Seconds | None = None
    known_end: Seconds | None = None

    @classmethod
    def daily(
        cls,
        question: str,
        prices: Iterable[float],
        *,
        rules: str = "",
        day: date | None = None,
        **fields: Any,
    ) -> Self:
        """Takes one price a day, oldest first. The last is at 00:00 UTC on `day`, or else today.

        A pandas Series that is indexed by date keeps its own dates, as in `from_series`.
        `fields` are any others of a state, such as `categories`.
        """
        series: Any = prices
        if is_pandas(series) and (series.ndim > 1 or not is_numbered(series.index)):
            if day is not None:
                raise SwmError("The series has its own dates, so leave this out.", field="day")
            return cls.from_series(question, series, rules=rules, **fields)
        if isinstance(prices, str | Mapping) or not isinstance(prices, Iterable):
            raise SwmError("Give a list of prices, oldest first, or a Series.", field="prices")
        prices = list(prices)
        last = datetime.now(UTC) if day is None else checked_day(day)
        start = midnight(last) - (len(prices) - 1) * DAY
        history = [{"t": start + i * DAY, "p": p} for i, p in enumerate(prices)]
        with located():
            return cls.model_validate(
                fields | {"question": question, "history": history, "rules": rules}
            )

    @classmethod
    def from_series(
        cls,
        question: str,
        series: "pd.Series",
        *,
        rules: str = "",
        end_of_day: bool = False,
        **fields: Any,
    ) -> Self:
        """Takes a pandas Series of prices that is indexed by time, in any order.

        Missing prices are left out, the last price of each day stands for that day, and times with
        no zone are in UTC. A date alone means the start of that day, or its end if `end_of_day` is
        set or the series is named `close`.
        """
        history = []
        for moment, price in daily_prices(series, end_of_day):
            try:
                history.append(Price(t=moment.timestamp(), p=price))
            except SwmError as error:
                raise SwmError(error.message, field=f"the price of {moment.date()}") from None
        return cls(question=question, history=tuple(history), rules=rules, **fields)

    @property
    def last(self) -> Price:
        return self.history[-1]

    @property
    def usual_move(self) -> float:
        """The mean size of its changes. It counts one more of 0.02, so that it is never 0."""
        moves = [abs(b.p - a.p) for a, b in pairwise(self.history[-16:])]
        return (sum(moves) + 0.02) / (len(moves) + 1)

    @property
    def blind(self) -> Self:
        """The state as a model gets it."""
        return self.model_copy(update={"scheduled_end": None}) if self.scheduled_end else self

    def due_by(self, t: float) -> str | None:
        """Returns the day of the scheduled end, if that has come by `t`."""
        end = self.scheduled_end
        return str(day_of(end)) if end and end <= t else None

    def to_frame(self) -> "pd.DataFrame":
        """Returns the prices, indexed by their times in UTC."""
        rows = ({"time": timestamp(price.t), "price": price.p} for price in self.history)
        return as_frame(rows, ()).set_index("time")


def news_items(news: Any, headline_time: float | None) -> tuple[NewsItem, ...]:
    """Reads news from a DataFrame, a Series, or any mix of items, dicts and headlines.

    A headline that is only a string is dated at `headline_time`. With None, times do not matter.
    """
    items = []
    for i, row in enumerate(news_rows(news, timed=headline_time is not None)):
        if isinstance(row, str):
            if not plain(row):
                raise SwmError("A headline is empty. Say what happens.", field="news")
            row = {"title": row, "published_at": headline_time and iso_time(headline_time)}
        try:
            with located():
                items.append(NewsItem.model_validate(row))
        except SwmError as error:
            field = ".".join(filter(None, [f"news[{i}]", error.field]))
            raise SwmError(error.message, field=field) from None
    return tuple(items)


@dataclass(frozen=True)
class Query:
    """All that a forecaster may see: no target and no scores. It asks for the price at `t`."""

    state: State
    news: tuple[NewsItem, ...]
    t: float
    # Supposed news, as in a what-if, is taken as true and new. Real news may be priced already.
    supposed: bool = False

    @classmethod
    def of(cls, state: State, news: Any, t: float | date | str | None = None) -> Self:
        """Without `t`, asks for the day after the last price. See `news_items` for the news.

        A headline with no time is taken to break halfway to `t`, or through the first day.
        """
        if not isinstance(state, State):
            raise SwmError("Give a State, from State.daily or State.from_series.", field="state")
        t = state.last.t + DAY if t is None else checked_time(t)
        if not t > state.last.t:
            raise SwmError("The forecast's time must come after the last price.", field="t")
        return cls(state, news_items(news, state.last.t + min(t - state.last.t, DAY) / 2), t)

    def only(self, indices: Iterable[int]) -> Self:
        """Returns the query as a model gets it, with these items."""
        return replace(self, state=self.state.blind, news=tuple(self.news[i] for i in indices))


def _null_as_empty(value: Any) -> Any:
    return () if value is None else value


class Transition(Record):
    """Eq. 1: a state, the news that followed it, and the next price."""

    market_id: Id
    event_id: Id
    question: Text
    description: str | None = None
    categories: tuple[str, ...] | None = None
    history: History
    target: Annotated[Target | None, BeforeValidator(lambda x: None if x == {} else x)] = None
    news: Annotated[tuple[NewsItem, ...], BeforeValidator(_null_as_empty)] = ()
    attributions: tuple[Attribution, ...] | None = None
    known_end: Seconds | None = None  # The scheduled end, as it stood at the last price.
    teacher: str | None = None
    labelled_by: tuple[dict[str, Any], ...] | None = None  # Who scored it, and with what.

    @model_validator(mode="after")
    def _target_comes_last(self) -> Self:
        if self.target and self.target.t <= self.history[-1].t:
            raise SwmError(
                f"The target ({iso_time(self.target.t)}) is not after the last price "
                f"({iso_time(self.history[-1].t)}). End the history before the target.",
                field="target.t",
            )
        return self

    @model_validator(mode="after")
    def _attributions_match_news(self) -> Self:
        seen: dict[int, float | None] = {}
        for i, entry in enumerate(self.attributions or ()):
            if not 0 <= entry.news_idx < len(self.news):
                problem = f"is not among the record's {len(self.news)}. Count from 0."
            elif seen.setdefault(entry.news_idx, entry.score) != entry.score:
                problem = "has two different scores. Keep one."
            else:
                continue
            raise SwmError(
                f"News item {entry.news_idx} {problem}", field=f"attributions[{i}].news_idx"
            )
        return self

    @property
    def t(self) -> float:
        """The target's time, or without a target, the day after the last price."""
        return self.target.t if self.target else self.history[-1].t + DAY

    @property
    def key(self) -> tuple[str, float]:
        return self.market_id, self.t

    @property
    def history_keys(self) -> list[tuple[str, float]]:
        """The keys of the transitions whose targets this one's history gives away."""
        return [(self.market_id, price.t) for price in self.history]

    @property
    def step(self) -> float:
        """The days from the last price to the target."""
        return (self.t - self.history[-1].t) / DAY

    @property
    def delta(self) -> float | None:
        if self.target is None or self.target.p is None:
            return None
        return self.target.p - self.history[-1].p

    @property
    def item_scores(self) -> list[float | None]:
        """Each news item's score, or None where it is missing. An omitted item scores 0."""
        if self.attributions is None:
            return [None] * len(self.news)
        given = {entry.news_idx: entry.score for entry in self.attributions}
        return [given.get(i, 0.0) for i in range(len(self.news))]

    @property
    def scores(self) -> list[float] | None:
        """One score for each news item, or None if the transition is unlabelled."""
        known = [score for score in self.item_scores if score is not None]
        return known if self.attributions is not None and len(known) == len(self.news) else None

    @property
    def needs_scores(self) -> bool:
        return bool(self.news) and self.scores is None

    @property
    def query(self) -> Query:
        # Only the fields named here are copied, because any other key may hold hindsight.
        history = tuple(Price(t=price.t, p=price.p) for price in self.history)
        news = tuple(
            NewsItem(
                title=item.title,
                description=item.description,
                published_at=item.published_at,
                url=item.url,
                source=item.source,
            )
            for item in self.news
        )
        # Others' records may use these three keys for anything, and must still be read.
        platform, known, end = (
            getattr(self, x, None) for x in ("platform", "known", "scheduled_end")
        )
        own = known.items() if isinstance(known, dict) else ()
        state = State(
            question=self.question,
            history=history,
            rules=self.description or "",
            market_id=self.market_id,
            event_id=self.event_id,
            platform=platform if isinstance(platform, str) else "",
            categories=self.categories or (),
            known=tuple((str(key), x if isinstance(x, Plain) else str(x)) for key, x in own),
            scheduled_end=end if isinstance(end, int | float) and 1e8 < end < 1e10 else None,
            known_end=self.known_end,
        )
        return Query(state, news, self.t)
