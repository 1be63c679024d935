"""What the API takes and gives, with its limits."""

from dataclasses import dataclass
from datetime import date
from io import StringIO
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from swm_jax.analyst.brief.result import Brief
from swm_jax.analyst.pasted import Prices, with_pasted_day
from swm_jax.analyst.scenarios import MAX_DAYS, Timelines
from swm_jax.analyst.what_ifs import Simulation, Total
from swm_jax.corpus.horizons import MAX_HORIZON
from swm_jax.inference.predictions import Level
from swm_jax.method.candidates import Cutoff
from swm_jax.method.forecast import WeighedItem
from swm_jax.method.mixture import DEFAULT_LEVEL, Outlook, Point
from swm_jax.method.types import NewsItem
from swm_jax.support.fields import Day, Id, Text

MAX_ITEMS = 30  # One request may have this many headlines or news items.
MAX_PRICES = 1000
MAX_RULES = 20_000  # This counts characters. Each headline's prompt repeats the rules.
MAX_FOUND = 50
MAX_ACROSS = 5  # Each of these headlines is read for dozens of markets.
MAX_BRIEFED = 12  # With no watchlist, a brief has this many markets.

_PASTED = {"question": "Will the Ashholt bridge open this year?", "prices": [0.41, 0.44]}
_HEADLINE = "Cracks halt all work on the Ashholt bridge"


def _example(**body: Any) -> ConfigDict:
    return ConfigDict(extra="forbid", json_schema_extra={"examples": [body]})


def _as_item(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError("Give each item as an object, with a title and a published_at.")
    return value


def _count_entries(schema: dict[str, Any]) -> None:
    """Pydantic describes the limits of a list that may be given as text as those of a text."""
    listed = schema["anyOf"][0]
    listed["minItems"], listed["maxItems"] = listed.pop("minLength"), listed.pop("maxLength")


class MarketBody(BaseModel):
    """A loaded market, or one that is pasted."""

    market_id: Id | None = Field(None, description="A loaded market. Or give question and prices.")
    day: Day | None = Field(
        None, description="The day of its target, in UTC. By default the latest."
    )
    question: Text | None = None
    prices: Annotated[Prices, Field(min_length=1, max_length=MAX_PRICES)] | None = Field(
        None, description="One a day, oldest first, from 0 to 1.", json_schema_extra=_count_entries
    )
    rules: str = Field("", max_length=MAX_RULES, description="How a pasted market resolves.")
    date: Day | None = Field(
        None, description="The day of its last price. By default today, in UTC."
    )
    point: Point = Field("mean", description="The mean suits a trade, and the median suits MASE.")
    level: Level = Field(DEFAULT_LEVEL, description="The share of outcomes that a range covers.")

    _dated = model_validator(mode="before")(with_pasted_day)

    @model_validator(mode="after")
    def _one_market(self) -> Self:
        loaded = self.market_id and not (self.question or self.prices or self.rules or self.date)
        pasted = self.question and self.prices and not (self.market_id or self.day)
        if not (loaded or pasted):
            raise ValueError(
                "Give either market_id, and maybe day; or question and prices, and maybe rules "
                "and date."
            )
        return self


class ForecastBody(MarketBody):
    model_config = _example(
        **_PASTED,
        date="2026-01-01",
        news=[{"title": _HEADLINE, "published_at": "2026-01-01T12:00:00Z"}],
    )

    news: list[Annotated[NewsItem, BeforeValidator(_as_item)]] | None = Field(
        None, max_length=MAX_ITEMS, description="By default a loaded market's own, or none."
    )
    days: int | None = Field(
        None, ge=1, le=MAX_HORIZON, description="How far ahead to look. By default the next price."
    )
    news_cutoff: Cutoff | None = Field(
        None, description="News must be before this. By default, the cutoff that the models use."
    )


class SimulateBody(MarketBody):
    model_config = _example(**_PASTED, news=[_HEADLINE], days=3)

    news: list[Text] = Field([], description="Headlines, each taken alone on the first day.")
    scenarios: Timelines = Field({}, description="Named timelines: headlines by day, from 1.")
    days: int = Field(1, ge=1, le=MAX_DAYS, description="Paths run at least this far.")

    @model_validator(mode="after")
    def _few_headlines(self) -> Self:
        in_paths = (sum(map(len, timeline.values())) or 1 for timeline in self.scenarios.values())
        if (count := len(self.news) + sum(in_paths)) > MAX_ITEMS:
            raise ValueError(f"{count} headlines are over the limit of {MAX_ITEMS}. Give fewer.")
        return self


class HoldingBody(BaseModel):
    positions: list[dict[str, str | float | None]] | str | None = Field(
        None,
        description="What you hold: objects with market, side, shares and maybe cost, or such a "
        "table as text. It is neither stored nor logged.",
    )

    @property
    def held(self) -> Any:
        """Text is a pasted table, and must never be taken for the name of a file."""
        given = self.positions or None
        return StringIO(given) if isinstance(given, str) else given


class AcrossBody(HoldingBody):
    model_config = _example(news=[_HEADLINE], days=7)

    news: list[Text] = Field([], max_length=MAX_ACROSS, description="Headlines, each taken alone.")
    suppose: list[Text] = Field(
        [],
        max_length=MAX_ITEMS,
        description="Pinned prices, as MARKET=yes, MARKET=no or MARKET=0.8.",
    )
    event_id: Id | None = Field(None, description="Keep to the markets of this event.")
    market_ids: list[Id] = Field([], max_length=MAX_ITEMS, description="Keep to these markets.")
    date: Day | None = Field(None, description="The day of the last prices. By default the latest.")
    days: int = Field(1, ge=1, le=MAX_DAYS, description="How many days each path runs.")
    level: Level = Field(DEFAULT_LEVEL, description="The share of outcomes that a range covers.")


class BriefBody(HoldingBody):
    model_config = _example()

    now: str | None = Field(
        None, max_length=40, description="A past moment to replay, as ISO text."
    )
    since: Day | None = Field(None, description="Give the net moves after this day's close.")
    html: bool = Field(False, description="Whether to add the brief as the page shows it.")


class ExplainBody(BaseModel):
    model_config = _example(market_id="invented-0-Kelthorn")

    market_id: Id = Field(description="A loaded market, as /api/markets lists them.")
    day: Day | None = Field(
        None,
        description="The day of the price that the move ended at, in UTC. By default the latest.",
    )
    news_cutoff: Cutoff | None = Field(None, description="News must be before this.")


@dataclass(frozen=True)
class Health:
    status: str


@dataclass(frozen=True)
class Loaded:
    attributor: bool
    calibration: bool
    markets: int
    invented: bool  # A model learned from invented records.
    last_day: date | None


@dataclass(frozen=True)
class Match:
    market_id: str
    question: str
    event_id: str
    price: float | None
    last_day: date | None
    open: bool


@dataclass(frozen=True)
class Found:
    total: int
    markets: list[Match]


@dataclass(frozen=True)
class TimedPrice:
    t: float
    p: float | None  # None for a target that is yet to come.


@dataclass(frozen=True)
class MarketAsRead:
    """The market that the request named, as the server understood it."""

    question: str
    history: list[TimedPrice]
    target: TimedPrice  # No model sees its price.
    day: date  # The day of the target.
    headlines_to_try: tuple[str, ...]  # Only a market of the invented world has these.
    market_id: str | None = None
    days: tuple[date, ...] = ()  # All the days that a loaded market can be asked about.
    invented: bool = False
    event_id: str | None = None
    open: bool = True
    last_day: date | None = None


@dataclass(frozen=True)
class ForecastReply:
    market: MarketAsRead
    price: float
    change: float
    null_weight: float | None
    news: tuple[WeighedItem, ...]
    outlook: Outlook | None
    notes: tuple[str, ...]


@dataclass(frozen=True)
class SimulateReply:
    market: MarketAsRead
    no_news: list[Simulation]
    simulations: list[Simulation]  # Each headline's first day, with its whole `path`.
    scenarios: dict[str, list[Simulation]]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class ImpactReply:
    name: str
    market_id: str
    event_id: str
    question: str
    history: list[TimedPrice]
    before_price: float
    price_at: float
    read: bool
    move: float
    path: list[Simulation]
    no_news: list[Simulation]
    profit: float | None


@dataclass(frozen=True)
class AcrossReply:
    impacts: list[ImpactReply]
    totals: list[Total]
    profits: dict[str, float]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class BriefReply:
    brief: Brief
    html: str | None


@dataclass(frozen=True)
class Moved:
    market_id: str
    question: str
    day: date
    price: float
    change: float | None


@dataclass
class Progress:
    moves: list[Moved]
    readings: int = 0


@dataclass(frozen=True)
class Fault:
    error: str
    field: str | None = None
