"""A forecast: the next price, and each news item's part in it."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from swm_jax.method.mixture import Mixture, Outlook, Point, clip_price
from swm_jax.support.errors import SwmError
from swm_jax.support.fields import Number, Published, Score, Weight
from swm_jax.support.frames import as_frame, published_timestamp, timestamp

if TYPE_CHECKING:
    import pandas as pd

NO_NEWS = "no news"  # What tables call the null outcome.


@dataclass(frozen=True)
class WeighedItem:
    """One news item's part in a forecast, an explanation or a prediction row."""

    news_idx: int  # Its place in the query's news.
    title: str | None = None
    published_at: Published = None
    weight: Weight = math.nan  # The chance that it is the cause. Other people's rows may omit it.
    effect: Number | None = None  # The price change if it is the cause. None if it was not read.
    range: tuple[Number, Number] | None = None  # An 80% range of the price if it is the cause.
    reason: str | None = None
    # The fields below are hindsight, and are filled in only after the forecast has been made.
    score: Score = None  # The teacher's score.
    posterior: Weight | None = None
    # In an explanation, `weight` allows for the move, and `prior` is the attributor's weight.
    prior: Weight | None = None
    fits: bool | None = None  # Whether it makes the move much likelier than no news does.

    def as_row(self) -> dict[str, Any]:
        lower, upper = self.range or (None, None)
        row = {
            "news_idx": self.news_idx,
            "title": self.title,
            "published_at": published_timestamp(self.published_at),
            "weight": self.weight,
            "effect": math.nan if self.effect is None else self.effect,
        }
        hindsight = {key: getattr(self, key) for key in ("score", "posterior", "prior", "fits")}
        rest = {"range_lower": lower, "range_upper": upper, "reason": self.reason} | hindsight
        return row | {key: value for key, value in rest.items() if value is not None}


def expected_change(news: Iterable[WeighedItem]) -> float:
    """Returns Eq. 5's Σ q·μ from the items of a stored row."""
    return math.fsum(item.weight * item.effect for item in news if item.effect)


def news_frame(
    news: Iterable[WeighedItem], null_weight: float | None, notes: Iterable[str]
) -> "pd.DataFrame":
    """Has a row for each item and a last one for no news, so that the weights add up to 1."""
    null = WeighedItem(-1, NO_NEWS, None, math.nan if null_weight is None else null_weight, 0.0)
    rows = [*(item.as_row() for item in news), null.as_row() | {"news_idx": None}]
    return as_frame(rows, (), notes).astype({"news_idx": "Int64"})


@dataclass(frozen=True)
class Forecast:
    t: float
    before_price: float
    raw_delta: float  # The change before the price is kept within 0 to 1. NaN if there is none.
    null_weight: float | None = 1.0  # None from a method that weighs no news.
    news: tuple[WeighedItem, ...] = ()
    dropped: Mapping[str, int] = field(default_factory=dict)  # Items left out, by reason.
    outlook: Outlook | None = None
    notes: tuple[str, ...] = ()
    no_news_delta: float | None = None  # The control for memory: the change when shown no news.
    fell_back: bool = False  # A baseline's answer was unreadable, so it is scored as no change.
    mixture: Mixture | None = field(default=None, repr=False, compare=False)

    @property
    def unreadable(self) -> bool:
        """Whether a model gave no readable answer, so that there is no forecast."""
        return math.isnan(self.raw_delta)

    def checked(self, subject: str = "this day's news") -> Self:
        """Raises an error if there is no forecast, for callers who asked just one question."""
        if self.unreadable:
            raise SwmError(
                f"The model gave no readable answer about {subject}. Ask again, or use another."
            )
        return self

    def read(self, mixture: Mixture, point: Point, level: float, due: str | None = None) -> Self:
        """Takes its price and its range from the mixture. The items stay the models' own."""
        outlook = mixture.outlook(point, level, due)
        change = mixture.change if point == "mean" else outlook.median_price - mixture.price
        return replace(self, raw_delta=change, outlook=outlook, mixture=mixture)

    def noting(self, *notes: str) -> Self:
        return replace(self, notes=tuple(dict.fromkeys((*self.notes, *notes))))

    @property
    def price(self) -> float:
        return clip_price(self.before_price + self.raw_delta)

    @property
    def delta(self) -> float:
        return self.price - self.before_price

    @property
    def unread_weight(self) -> float:
        """The total weight of the items that got no effect, and so count as having none."""
        return math.fsum(item.weight for item in self.news if item.effect is None)

    @property
    def shown_news(self) -> tuple[WeighedItem, ...]:
        """The items, with each effect cut to what the price allows. `news` has the model's own."""
        low, high = -self.before_price, 1 - self.before_price
        return tuple(
            replace(x, effect=x.effect and min(max(x.effect, low), high)) for x in self.news
        )

    def to_frame(self) -> "pd.DataFrame":
        """Returns each item's weight and effect, with a last row for no news."""
        return news_frame(self.shown_news, self.null_weight, self.notes)


class Forecasts(Iterator[Forecast]):
    """Forecasts that are computed as they are read, so they can be read only once."""

    def __init__(self, forecasts: Iterable[Forecast]) -> None:
        self._forecasts = iter(forecasts)

    def __next__(self) -> Forecast:
        return next(self._forecasts)

    def to_frame(self) -> "pd.DataFrame":
        """Returns a row for each forecast that has not been read yet, in the queries' order."""
        columns = ("before_price", "price", "delta", "null_weight", "unread_weight", "notes")
        rows: list[dict[str, Any]] = [
            {"time": timestamp(forecast.t)}
            | {column: getattr(forecast, column) for column in columns}
            | (forecast.outlook.as_row() if forecast.outlook else {})
            for forecast in self
        ]
        return as_frame(rows, ("time", *columns), (note for row in rows for note in row["notes"]))
