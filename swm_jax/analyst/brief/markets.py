"""What a brief says about each market: its last move, the news behind it, and what may come."""

from dataclasses import dataclass
from datetime import date
from typing import Literal

from swm_jax.analyst.what_ifs import span

Status = Literal["explained", "unexplained", "no news", "quiet", "unknown"]


@dataclass(frozen=True)
class Story:
    title: str
    source: str | None
    published_at: str | None
    url: str | None  # Only an http or https address is passed on.
    weight: float
    effect: float | None
    reason: str | None


@dataclass(frozen=True)
class Ahead:
    day: date
    expected_price: float
    lower: float
    upper: float
    quantiles: tuple[float, ...]
    due: str | None  # The day of the market's scheduled end, if that comes first.

    @property
    def span(self) -> str:
        return span(self.lower, self.upper, self.due)


@dataclass(frozen=True)
class DayMove:
    day: date
    price: float
    change: float
    status: Status
    news: list[Story]


@dataclass(frozen=True)
class Period:
    first_day: date  # The day of `before_price`, which differs if the day asked for had no close.
    before_price: float
    change: float  # The net change, up to the latest price.
    large_days: tuple[DayMove, ...] = ()


@dataclass(frozen=True)
class MarketBrief:
    market_id: str
    event_id: str
    question: str
    price: float  # The latest daily close.
    price_at: float
    latest_price: float  # The forecasts start from this, which may be later than the close.
    history: tuple[float, ...]
    change: float | None  # The change from the close before, if there is one.
    change_days: int  # This is above 1 if the days between have no price.
    unusual: float | None  # The change's z-score.
    large: bool
    large_since: bool  # Whether the move from the close to the latest price is large.
    status: Status
    news: list[Story]  # The likely causes of the change, or else the nearest items.
    period: Period | None = None  # A brief has this if it starts from an earlier day.
    # The fields below look ahead. They are None if the model gave no readable answer.
    lower: float | None = None
    upper: float | None = None
    tomorrow: Ahead | None = None
    week: Ahead | None = None
    own_expected_price: float | None = None  # Tomorrow's, before it was fitted to the event.
    may_move: float | None = None  # The expected size of tomorrow's change, up or down.
    coming: tuple[Story, ...] = ()  # The news that may move it next.
