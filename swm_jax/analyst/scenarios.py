"""A scenario file: markets, and named timelines of hypothetical news."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from swm_jax.analyst.pasted import Prices, with_pasted_day
from swm_jax.method.forecast import NO_NEWS
from swm_jax.method.simulations import Headline, Scenarios, Timeline
from swm_jax.method.types import Known, Query, State, news_items
from swm_jax.support.documents import read_document
from swm_jax.support.errors import Location, SwmError, located
from swm_jax.support.fields import Day, Text

MAX_DAYS = 60
MAX_ON_A_DAY = 30
MAX_PATHS = 1000


def _as_headlines(value: Any) -> Any:
    items = [] if value is None else value if isinstance(value, list | tuple) else [value]
    if any(isinstance(item, dict) for item in items):
        raise ValueError("A headline with a colon reads as a mapping. Put it in quotes.")
    return items


def _as_days(value: Any) -> Any:
    """A list has one entry for each day. A mapping numbers them, as `3` or `day 3`."""
    if not isinstance(value, Mapping):
        return dict(enumerate(value if isinstance(value, list | tuple) else [value], start=1))
    days: dict[int, Any] = {}
    for key, headlines in value.items():
        number = re.fullmatch(r"(?:day)?[ _-]*([0-9]{1,9})", str(key).strip().lower())
        if not number or not 1 <= (day := int(number[1])) <= MAX_DAYS:
            raise ValueError(
                f"{str(key)[:40]!r} is not a day. Number them from 1, the day after the last "
                f"price, to {MAX_DAYS}. Put a headline with a colon in quotes."
            )
        if day in days:
            raise ValueError(f"Day {day} is given twice. List its headlines together.")
        days[day] = headlines
    return days


def _not_reserved(name: Any) -> Any:
    if str(name).strip().lower() == NO_NEWS:
        raise ValueError(f"The path with {NO_NEWS} is always shown. Remove or rename this one.")
    return name


Headlines = Annotated[
    tuple[Text, ...], BeforeValidator(_as_headlines), Field(max_length=MAX_ON_A_DAY)
]
Days = Annotated[dict[int, Headlines], BeforeValidator(_as_days), Field(max_length=MAX_DAYS)]
Timelines = dict[Annotated[Text, BeforeValidator(_not_reserved)], Days]


class _ScenarioMarket(BaseModel):
    model_config = ConfigDict(extra="forbid")

    question: Text
    prices: Annotated[Prices, Field(min_length=1)]
    rules: str | None = None
    day: Day | None = Field(None, alias="date")
    platform: str = ""
    categories: tuple[str, ...] = ()
    known: Known = ()
    scenarios: Timelines = {}

    _dated = model_validator(mode="before")(with_pasted_day)


class _ScenarioFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    days: Annotated[int, Field(ge=1, le=MAX_DAYS)] = 1
    markets: tuple[_ScenarioMarket, ...] = ()
    scenarios: Timelines = {}


def scenarios_of(state: State, timelines: Mapping[str, Any], days: int = 1) -> Scenarios:
    """Takes timelines in any form that a scenario file may use."""
    Query.of(state, ())  # This checks the state, even if there is no timeline.
    with located():
        checked = _ScenarioFile.model_validate({"scenarios": timelines, "days": days})
    return Scenarios(state, checked.scenarios, checked.days)


def headlines_of(news: Any) -> list[Headline]:
    """Reads hypothetical news in any form that `news_items` takes. Its times are not read."""
    items = news_items(news, headline_time=None)
    for i in (i for i, item in enumerate(items) if not item.article):
        raise SwmError(
            "This item has no headline. Fill it in, or leave it out.", field=f"news[{i}]"
        )
    return [Headline(item.article, item.source, item.url) for item in items]


def each_alone(state: State, news: Any, days: int) -> Scenarios:
    """Gives each headline a timeline. They are numbered, because a headline may come twice."""
    timelines = {str(i): {1: (each,)} for i, each in enumerate(headlines_of(news))}
    return replace(scenarios_of(state, {}, days), timelines=timelines)


def timelines_of(
    news: Any, scenarios: Mapping[str, Any] | None, days: int
) -> tuple[Mapping[str, Timeline], int]:
    """Gives each headline a timeline that is named after it, or else reads the scenarios."""
    with located():
        checked = _ScenarioFile.model_validate({"scenarios": scenarios or {}, "days": days})
    alone: dict[str, Timeline] = {each.text: {1: (each,)} for each in headlines_of(news)}
    if bool(alone) == bool(checked.scenarios):
        raise SwmError("Give either news or scenarios, to say what happens.", field="news")
    if NO_NEWS in alone:
        raise SwmError(f"The path with {NO_NEWS} is always shown. Leave this out.", field="news")
    return alone | checked.scenarios, checked.days


def read_timelines(file: Location) -> tuple[Mapping[str, Timeline], int]:
    """Returns the scenarios and the days of a file whose markets are in a corpus."""
    (found,) = read_scenarios(file, State.daily("Any market?", [0.5]))
    return found.timelines, found.days


def read_scenarios(file: Location, state: State | None = None) -> list[Scenarios]:
    """If the file lists no markets, `state` is the market that its scenarios are for."""
    content = read_document(file, _ScenarioFile)
    if bool(content.markets) == bool(state):
        raise SwmError(
            "Give the markets either here, or with --question and --prices, or with --corpus.",
            file=file,
            field="markets",
        )
    found = [Scenarios(state, content.scenarios, content.days)] if state else []
    for market in content.markets:
        fields = {key: getattr(market, key) for key in ("day", "platform", "categories", "known")}
        own = State.daily(market.question, market.prices, rules=market.rules or "", **fields)
        found.append(Scenarios(own, content.scenarios | market.scenarios, content.days))
    if not all(scenarios.timelines for scenarios in found):
        raise SwmError("A market has no scenario. Add one.", file=file, field="scenarios")
    if sum(len(scenarios.timelines) for scenarios in found) > MAX_PATHS:
        raise SwmError(f"Over the limit of {MAX_PATHS:,} paths. Split the file.", file=file)
    return found
