"""What a what-if asks: headlines or named timelines of them, from Python or a scenario file."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from swm_jax.analyst.pasted import Prices, with_pasted_day
from swm_jax.analyst.positions import Position
from swm_jax.analyst.suppositions import as_texts
from swm_jax.corpus.events import Group
from swm_jax.method.forecast import NO_NEWS
from swm_jax.method.types import Known, Query, State, news_items
from swm_jax.support.documents import read_document
from swm_jax.support.errors import Location, SwmError, located
from swm_jax.support.fields import Day, Text

MAX_DAYS = 60
MAX_ON_A_DAY = 30
MAX_PATHS = 1000


class Headline(NamedTuple):
    text: str
    source: str | None = None
    url: str | None = None

    @classmethod
    def of(cls, given: "str | Headline") -> "Headline":
        return cls(given) if isinstance(given, str) else given


# Day 1 follows the last price. The day SUPPOSED has any suppositions, as in "MARKET=yes".
Timeline = Mapping[int, tuple[str | Headline, ...]]
SUPPOSED = 0


def headlines_in(timeline: Timeline) -> list[str]:
    return [Headline.of(x).text for day, news in timeline.items() if day != SUPPOSED for x in news]


class NewsPlan(NamedTuple):
    """What happens, apart from the markets. A headline alone is a timeline named after it."""

    timelines: Sequence[tuple[str, Timeline]]
    days: int  # Paths run at least this far, and to the last headline.
    are_headlines: bool

    @classmethod
    def of(cls, news: Any, scenarios: Mapping[str, Any], days: int) -> Self:
        """Takes news as `news_items` does, without its times, and scenarios as a file has them."""
        with located():
            checked = _ScenarioFile.model_validate({"scenarios": scenarios, "days": days})
        items = news_items(news, headline_time=None)
        for i in (i for i, item in enumerate(items) if not item.article):
            raise SwmError(
                "This item has no headline. Fill it in, or leave it out.", field=f"news[{i}]"
            )
        alone = [(x.article, {1: (Headline(x.article, x.source, x.url),)}) for x in items]
        return cls([*alone, *checked.scenarios.items()], checked.days, not scenarios)

    @classmethod
    def either(
        cls, news: Any, scenarios: Mapping[str, Any] | None, days: int, suppose: Any = None
    ) -> Self:
        """Across markets, results go by name, so a headline that is given twice counts once."""
        alone, named = cls.of(news, {}, days), cls.of((), scenarios or {}, days)
        if (supposed := as_texts(suppose)) and not (alone.timelines or named.timelines):
            alone = alone._replace(timelines=[(", ".join(supposed), {})])
        if bool(alone.timelines) == bool(named.timelines):
            raise SwmError("Give either news or scenarios, to say what happens.", field="news")
        if NO_NEWS in (distinct := dict(alone.timelines)):
            raise SwmError(
                f"The path with {NO_NEWS} is always shown. Leave this out.", field="news"
            )
        plan = alone._replace(timelines=list(distinct.items())) if distinct else named
        return plan.supposing(supposed)

    def supposing(self, given: Any) -> Self:
        """Adds these suppositions to every timeline."""
        if not (texts := as_texts(given)):
            return self
        timelines = [
            (n, {**x, SUPPOSED: (*texts, *x.get(SUPPOSED, ()))}) for n, x in self.timelines
        ]
        return self._replace(timelines=timelines)

    @property
    def length(self) -> int:
        return max([self.days, *(day for _, timeline in self.timelines for day in timeline)])


class Scenario(NamedTuple):
    """One timeline, in one group of markets."""

    name: str
    timeline: Timeline
    group: Group
    followers: frozenset[State] = frozenset()  # These markets' own answers do not move the group.
    unread: frozenset[State] = frozenset()
    pins: Mapping[int, float] = {}  # The supposed prices, by their markets' places in the group.


class Asked(NamedTuple):
    scenarios: Sequence[Scenario]
    days: Mapping[Group, int]  # Each group, with the length of its paths.
    are_headlines: bool
    named: Sequence[State] = ()  # If the user named markets, only those are shown, in this order.
    positions: Sequence[Position] = ()


def typed(*markets: tuple[State, NewsPlan]) -> Asked:
    """Asks about markets that stand alone."""
    for state, plan in markets:
        Query.of(state, ())  # This checks the state, even if there is no timeline.
        if any(timeline.get(SUPPOSED) for _, timeline in plan.timelines):
            raise SwmError(
                "A supposition is about a corpus's market. Give a corpus.", field="suppose"
            )
    plans = {Group([state]): plan for state, plan in markets}
    scenarios = [Scenario(*each, group) for group, plan in plans.items() for each in plan.timelines]
    lengths = {group: plan.length for group, plan in plans.items()}
    return Asked(scenarios, lengths, markets[0][1].are_headlines)


def _as_headlines(value: Any) -> Any:
    items = [] if value is None else value if isinstance(value, list | tuple) else [value]
    if any(isinstance(item, dict) for item in items):
        raise ValueError("A headline with a colon reads as a mapping. Put it in quotes.")
    return items


def _as_suppositions(value: Any) -> list[str]:
    try:
        return as_texts(value)
    except SwmError as error:  # Only a ValueError gets its line in the file.
        raise ValueError(error.message) from None


def _as_days(value: Any) -> Any:
    """A list has one entry for each day. A mapping numbers them, as `3` or `day 3`."""
    if not isinstance(value, Mapping):
        return dict(enumerate(value if isinstance(value, list | tuple) else [value], start=1))
    days: dict[int, Any] = {}
    for key, headlines in value.items():
        if str(key).strip().lower() == "suppose":
            days[SUPPOSED] = _as_suppositions(headlines)
            continue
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
    suppose: Annotated[tuple[str, ...], BeforeValidator(_as_suppositions)] = ()
    scenarios: Timelines = {}


def read_plan(file: Location) -> NewsPlan:
    """Reads a file whose markets are in a corpus."""
    ((_, plan),) = read_scenarios(file, State.daily("Any market?", [0.5]))
    return plan


def read_scenarios(file: Location, state: State | None = None) -> list[tuple[State, NewsPlan]]:
    """If the file lists no markets, `state` is the market that its scenarios are for."""
    content = read_document(file, _ScenarioFile)
    if bool(content.markets) == bool(state):
        raise SwmError(
            "Give the markets either here, or with --question and --prices, or with --corpus.",
            file=file,
            field="markets",
        )
    found = [(state, content.scenarios)] if state else []
    for market in content.markets:
        fields = {key: getattr(market, key) for key in ("day", "platform", "categories", "known")}
        own = State.daily(market.question, market.prices, rules=market.rules or "", **fields)
        found.append((own, content.scenarios | market.scenarios))
    if content.suppose:  # With no scenario, they are one.
        found = [(own, named or {", ".join(content.suppose): {}}) for own, named in found]
    if not all(timelines for _, timelines in found):
        raise SwmError("A market has no scenario. Add one.", file=file, field="scenarios")
    if sum(len(timelines) for _, timelines in found) > MAX_PATHS:
        raise SwmError(f"Over the limit of {MAX_PATHS:,} paths. Split the file.", file=file)
    return [
        (own, NewsPlan(list(named.items()), content.days, False).supposing(content.suppose))
        for own, named in found
    ]
