"""The prediction row, which sets a forecast beside what happened."""

import re
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveInt,
    field_serializer,
    model_validator,
)

from swm_jax.corpus.horizons import first_step, horizon_of
from swm_jax.corpus.invented_world import INVENTED
from swm_jax.inference.weighing import with_scores
from swm_jax.method.candidates import Cutoff
from swm_jax.method.forecast import Forecast, WeighedItem
from swm_jax.method.mixture import Outlook, Point
from swm_jax.method.types import Price, Record, Transition
from swm_jax.models.dynamics.features import volatility, windows_of
from swm_jax.support.errors import Location, SwmError
from swm_jax.support.fields import Day, Id, Label, Number, Probability, Seconds, Weight
from swm_jax.support.files import OutputKind, check_version, json_kind, unzipped
from swm_jax.support.times import DAY, day_of, parse_published

FORMAT_VERSION = 1
PRIOR_METHOD = "swm-prior"
POSTERIOR_METHOD = "swm-posterior"


def _is_replaceable(path: Path) -> bool:
    """A forecast can be made again, but a ledger's row can never be issued again."""
    with unzipped(path) as lines:
        is_ledger = any(b'"issued_at"' in line for line in lines)
    return not is_ledger and json_kind("", "market_id", "pred_delta").recognises(path)


ROWS = OutputKind("an earlier forecast's rows", _is_replaceable)

Task = Literal["nowcast", "forecast"]  # A nowcast reads news from after the last price.
Level = Annotated[Number, Field(gt=0, lt=1)]
# These bounds lie far beyond any price, and keep every score from overflowing.
Scored = Annotated[Number, Field(ge=-1000, le=1000)]

Moment = Annotated[
    Seconds, BeforeValidator(lambda t: parse_published(t) if isinstance(t, str) else t)
]

TASKS: dict[Cutoff | None, Task] = {"target": "nowcast", "last-price": "forecast"}


def method_name(point: Point, calibrated: bool) -> str:
    if calibrated:
        return f"swm-calibrated-{point}"
    return PRIOR_METHOD if point == "mean" else f"{PRIOR_METHOD}-{point}"


class Origin(NamedTuple):
    """What every row of one job says about the method that made it."""

    method: str
    cutoff: Cutoff
    records: Location | None
    model_date: str | None  # The last day that the method may know of, or "unknown".
    invented: bool = False  # Whether it learned from invented records.
    fitted_until: date | None = None
    unlearned: bool = False
    reads_news: bool = True
    model: str | None = None
    model_id: str | None = None
    model_recipe: str | None = None
    model_seed: str | None = None


def _day_or_unknown(text: str) -> str:
    if not re.fullmatch(r"\d{4}-\d\d-\d\d|unknown", text):
        raise ValueError(f"Cannot read {text[:40]!r}. Write a day as 2025-11-30, or unknown.")
    return text


def _completed(news: Any) -> Any:
    """Rows from elsewhere may leave out an item's place or its weight, or give null for them."""
    if not isinstance(news, list):
        return news
    return [
        {"news_idx": i} | {key: value for key, value in item.items() if value is not None}
        if isinstance(item, dict)
        else item
        for i, item in enumerate(news)
    ]


class Prediction(Record):
    """Most keys are optional, so that the authors' rows and hand-made ones can be scored too."""

    format_version: int = FORMAT_VERSION
    method: str = "unknown"
    model: Label = None  # A short name of the models. A baseline has none but its method's.
    model_id: Label = None  # A hash that tells apart models of the same name.
    model_recipe: Label = None  # A hash that is the same for files that differ only in their seed.
    model_seed: Label = None  # The world model's and then the attributor's, as in 1+42.
    model_date: Annotated[str, AfterValidator(_day_or_unknown)] | None = None
    fitted_until: Day | None = None  # The latest target that the method was fitted on.
    unlearned: bool = False  # On validation, a model did worse than step 0 or its baseline.
    task: Task | None = None
    records: str | None = None  # The name of the transition's file.
    platform: Label = None  # The market's exchange, if its record names one.
    market_id: Id
    event_id: Id | None = None
    t: Seconds
    horizon: PositiveInt | None = None  # The whole days from the last price to the target.
    question: str | None = None
    before_price: Probability | None = None
    pred_delta: Scored | None  # None if the answer is missing.
    raw_delta: Number | None = None
    pred_price: Number | None = None
    true_delta: Scored | None = None
    true_price: Probability | None = None
    following_delta: Scored | None = None  # The change after the target, if the record has it.
    unreadable: bool = False  # The method gave no answer. A baseline's row then has no change.
    no_news_delta: Scored | None = None  # The control for memory.
    invented: bool = False  # The record is invented, or the model learned from such.
    notes: tuple[str, ...] = ()
    attributed: bool | None = None
    null_weight: Weight | None = None
    unread_weight: Weight | None = None  # The weight of the items that got no effect.
    news: Annotated[tuple[WeighedItem, ...], BeforeValidator(_completed)] = ()
    news_cutoff: Cutoff | None = None
    news_dropped: dict[str, int] = Field(default_factory=dict)
    categories: tuple[str, ...] | None = None
    history: tuple[Price, ...] = ()
    # These are the fields of an `Outlook`.
    point: Point | None = None
    drift: Number | None = None
    mean_price: Number | None = None
    median_price: Number | None = None
    level: Level | None = None
    lower: Scored | None = None
    upper: Scored | None = None
    rise_probability: Weight | None = None
    quantiles: Annotated[tuple[Probability, ...], Field(min_length=7, max_length=7)] | None = None
    due: Label = None

    # A ledger's rows have the fields below.
    issued_at: Moment | None = None
    written_at: Moment | None = None  # This is later than `issued_at` in a replay.
    replayed: bool = False
    price_at: Moment | None = None  # The time of `before_price`.
    ranges: Label = None  # What gave the range: "plain", or a hash of the fitted numbers.

    @property
    def priced_at(self) -> float:
        return self.price_at or max((price.t for price in self.history), default=0)

    @property
    def days(self) -> int | None:
        """The row's horizon. If it names none, its history may still tell."""
        last = max((price.t for price in self.history), default=None)
        return self.horizon or (None if last is None else horizon_of((self.t - last) / DAY))

    @property
    def first_day(self) -> date:
        """A model that knows of this day has seen a part of the move."""
        return day_of(first_step(self.t, self.days))

    @property
    def is_fitted(self) -> bool:
        return self.fitted_until is not None and self.first_day <= self.fitted_until

    @property
    def last_delta(self) -> float | None:
        """The change that led up to the last price."""
        prices = sorted(self.history, key=lambda price: price.t)
        return prices[-1].p - prices[-2].p if len(prices) > 1 else None

    @property
    def volatility(self) -> float | None:
        """This is all that the plain band needs of a row's prices, beside the last one."""
        if self.lower is None or not self.history:
            return None
        return float(volatility(windows_of([sorted(self.history, key=lambda x: x.t)]))[0])

    @property
    def named_task(self) -> Task | None:
        """The row's task. If it names none, its cutoff may still tell."""
        return self.task or TASKS.get(self.news_cutoff)

    @field_serializer("fitted_until")
    def _as_text(self, day: date | None) -> str | None:
        return day.isoformat() if day else None

    @field_serializer("news")
    def _as_stored(self, news: tuple[WeighedItem, ...]) -> list[dict[str, Any]]:
        """Leaves out the keys that only some models or only explanations fill in."""
        rare = ("range", "reason", "prior", "fits")
        return [{k: v for k, v in vars(item).items() if v or k not in rare} for item in news]

    @model_validator(mode="before")
    @classmethod
    def _known_version(cls, row: Any) -> Any:
        """Checks the version first, since a newer one may have changed the other keys."""
        if isinstance(row, dict):
            check_version(row.get("format_version", FORMAT_VERSION), FORMAT_VERSION)
        return row

    @model_validator(mode="after")
    def _has_a_forecast(self) -> Self:
        if self.pred_delta is None and not self.unreadable:
            raise SwmError("Give a number, or mark the row as unreadable.", field="pred_delta")
        return self

    @model_validator(mode="after")
    def _whole_interval(self) -> Self:
        if (self.lower is None) != (self.upper is None) or (self.lower or 0) > (self.upper or 0):
            raise SwmError("Give both lower and upper, with lower ≤ upper.", field="lower")
        return self


def outlook_keys(outlook: Outlook | None) -> dict[str, Any]:
    return outlook.as_row() | {"quantiles": outlook.quantiles} if outlook else {}


def prediction_row(transition: Transition, forecast: Forecast, origin: Origin) -> Prediction:
    """Adds the hindsight fields to a finished forecast. No other code writes them to a row."""
    changes = {
        "pred_delta": forecast.delta,
        "raw_delta": forecast.raw_delta,
        "pred_price": forecast.price,
    }
    extra = outlook_keys(forecast.outlook)
    extra |= dict.fromkeys(changes) if forecast.unreadable else changes
    if forecast.unread_weight > 0:
        extra["unread_weight"] = min(forecast.unread_weight, 1.0)
    if forecast.no_news_delta is not None:
        extra["no_news_delta"] = forecast.no_news_delta
    if (following := _following_delta(transition)) is not None:
        extra["following_delta"] = following
    if platform := getattr(transition, "platform", None):
        extra["platform"] = platform
    if origin.model:
        extra |= {"model": origin.model, "model_id": origin.model_id}
    if origin.model_recipe:
        extra |= {"model_recipe": origin.model_recipe, "model_seed": origin.model_seed}
    last_price = transition.history[-1].t
    built_early = getattr(transition, "news_cutoff", None) == "last-price" and all(
        (item.published or 0) < last_price for item in transition.news
    )
    return Prediction(
        format_version=FORMAT_VERSION,
        method=origin.method,
        model_date=origin.model_date,
        fitted_until=origin.fitted_until,
        unlearned=origin.unlearned,
        task=TASKS[origin.cutoff] if origin.reads_news and not built_early else "forecast",
        records=Path(origin.records).name if origin.records else None,
        unreadable=forecast.unreadable or forecast.fell_back,
        invented=origin.invented or transition.teacher == INVENTED,
        notes=forecast.notes,
        market_id=transition.market_id,
        event_id=transition.event_id,
        t=forecast.t,
        horizon=horizon_of(transition.step),
        question=transition.question,
        before_price=forecast.before_price,
        true_delta=transition.delta,
        true_price=transition.target.p if transition.target else None,
        # This uses all of the record's scores, so that every method is scored on the same subset.
        attributed=None if transition.scores is None else any(transition.scores),
        null_weight=forecast.null_weight,
        news=with_scores(forecast.news, transition),
        news_cutoff=origin.cutoff,
        news_dropped=dict(forecast.dropped),
        categories=transition.categories,
        history=transition.history,
        **extra,
    )


def _following_delta(transition: Transition) -> float | None:
    """SWM-Bench's records list later prices as `future`. Others may use that key for anything."""
    target, future = transition.target, getattr(transition, "future", None)
    if target and target.p is not None and isinstance(future, list | tuple) and future:
        with suppress(ValueError):
            price = Price.model_validate(future[0])
            if round((price.t - target.t) / (transition.step * DAY)) == 1:
                return price.p - target.p
    return None
