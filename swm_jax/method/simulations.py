"""What hypothetical news would do: on one day, or along timelines of several."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import date
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from swm_jax.method.forecast import NO_NEWS, Forecast, Outlook, clip_price, log_odds
from swm_jax.method.mixture import mix
from swm_jax.method.protocols import Attributor, WorldModel, ask_weights
from swm_jax.method.types import Price, Query, State
from swm_jax.support.errors import SwmError
from swm_jax.support.frames import as_frame, timestamp
from swm_jax.support.progress import Advance
from swm_jax.support.times import DAY, day_of, midnight

if TYPE_CHECKING:
    import pandas as pd

# The least change in log-odds for each word. From a price of 0.5 these are 17, 5 and 1 points.
STRENGTHS = {"strong": 0.7, "moderate": 0.2, "slight": 0.04}

_COLUMNS = ("news", "day", "expect", "expected_price", "weight", "effect", "price")

_OWN = ("own_expected_price", "own_effect", "own_price")


class Headline(NamedTuple):
    text: str
    source: str | None = None
    url: str | None = None

    @classmethod
    def of(cls, given: "str | Headline") -> "Headline":
        return cls(given) if isinstance(given, str) else given


Timeline = Mapping[int, tuple[str | Headline, ...]]  # Day 1 follows the last price.
_WhatIf = tuple[State, tuple[Headline, ...]]  # A state, and the headlines of the day after it.


@dataclass(frozen=True)
class Simulation:
    """What one day's hypothetical news would do.

    `expect`, `expected_price` and `weight` allow that the news may not matter, and need an
    attributor. The fields from `effect` on suppose that the news is the day's cause.
    """

    news: str | tuple[str, ...]  # One headline from `simulate`, or on a path, all of the day's.
    day: date  # The day of the simulated price.
    expect: str | None  # The direction and strength of the expected move, in words.
    expected_price: float | None  # weight × price + (1 − weight) × the price with no news.
    weight: float | None  # The chance that this news is the cause, against no news.
    shares: tuple[float, ...]  # Each headline's share of the effect.
    effect: float  # The price change beyond any drift. It stops where the price reaches 0 or 1.
    price: float  # The price before, plus the drift and the effect.
    range: tuple[float, float] | None  # An 80% range of `price`, if the model is unsure of size.
    outlook: Outlook | None  # The range of the day's price. It needs daily prices.
    reason: str | None
    notes: tuple[str, ...]
    # On a corpus, these are the market's own answers, before they were fitted to its event.
    own_expected_price: float | None = None
    own_effect: float | None = None
    own_price: float | None = None
    path: tuple["Simulation", ...] = ()  # If several days were asked for, this has each of them.

    @property
    def likely_price(self) -> float:
        """The expected price, or with no attributor, the price if the news is the cause."""
        return self.price if self.expected_price is None else self.expected_price

    @property
    def label(self) -> str:
        """The day's headlines on one line."""
        return self.news if isinstance(self.news, str) else " + ".join(self.news)

    def as_json(self) -> dict[str, Any]:
        """The outlook's keys stand beside the others, as they do in a prediction row."""
        left_out = ("outlook", "path", *(_OWN if self.own_price is None else ()))
        values = {key: value for key, value in vars(self).items() if key not in left_out}
        path = {"path": [day.as_json() for day in self.path]} if self.path else {}
        return values | (asdict(self.outlook) if self.outlook else {}) | path

    def to_frame(self) -> "pd.DataFrame":
        return Simulations([self]).to_frame()

    def as_row(self) -> dict[str, Any]:
        row = {key: math.nan if (x := getattr(self, key)) is None else x for key in _COLUMNS}
        row |= {"news": self.label, "day": timestamp(midnight(self.day))}
        if self.range:
            row["range_lower"], row["range_upper"] = self.range
        row |= {} if self.own_price is None else {key: getattr(self, key) for key in _OWN}
        row |= self.outlook.as_row() if self.outlook else {}
        return row | ({"reason": self.reason} if self.reason else {})


class Simulations(list[Simulation]):
    """The simulations of several headlines, or of the days along one path."""

    _rows: "pd.Series | None" = None  # The simulations, by the index of the news that they are for.

    def indexed(self, index: "pd.Index") -> Self:
        import pandas as pd

        self._rows = pd.Series(list(self), index, object)
        return self

    @property
    def notes(self) -> tuple[str, ...]:
        return _distinct_notes(self)

    def to_frame(self) -> "pd.DataFrame":
        """Returns a row for each simulation, under the index of the frame that gave the news.

        A headline that was followed for several days has a row for each of them.
        """
        rows = (day.as_row() | {"news": x.label} for x in self for day in x.path or [x])
        frame = as_frame(rows, _COLUMNS, self.notes)
        if self._rows is not None and self._rows.tolist() == self:  # The list may have been sorted.
            frame.index = self._rows.index.repeat([len(x.path) or 1 for x in self])
        return frame


@dataclass(frozen=True)
class Scenarios:
    """One market's state, and the timelines to follow from it."""

    state: State
    timelines: Mapping[str, Timeline]
    days: int = 1  # Paths run at least this far, and to the last headline.

    @property
    def length(self) -> int:
        return max([self.days, *(day for timeline in self.timelines.values() for day in timeline)])


@dataclass(frozen=True)
class Rollout:
    state: State
    paths: Mapping[str, Simulations]  # The path with no news comes first.

    @property
    def notes(self) -> tuple[str, ...]:
        return _distinct_notes(self.paths.values())

    def as_json(self) -> dict[str, Any]:
        return {
            "question": self.state.question,
            "before_price": self.state.last.p,
            "paths": {name: [day.as_json() for day in path] for name, path in self.paths.items()},
            "notes": self.notes,
        }

    def to_frame(self) -> "pd.DataFrame":
        """Returns a row for each day of each scenario."""
        rows = ({"scenario": n} | day.as_row() for n, path in self.paths.items() for day in path)
        return as_frame(rows, ("scenario", "day", *_COLUMNS), self.notes)


class Simulator(NamedTuple):
    world_model: WorldModel
    attributor: Attributor | None
    finish: Callable[[Query, Forecast], Forecast]  # Applies any calibration, and adds notes.

    def roll_out(self, markets: Sequence[Scenarios], advance: Advance) -> list[Rollout]:
        """Takes each day of all paths together, so that they share batches.

        A timeline is followed twice: once from the prices that its news would cause, and once from
        the expected prices. An effect depends on the price it starts from, so both must be asked.
        """
        timelines = [(m, t) for m in markets for t in ({}, *m.timelines.values())]
        if not self.attributor and any(len(day) > 1 for _, t in timelines for day in t.values()):
            raise SwmError("Several headlines on one day need an attributor. Give --attributor.")
        states = [(market.state, market.state) for market, _ in timelines]
        paths = [Simulations() for _ in timelines]
        for day in range(1, max(market.length for market in markets) + 1):
            running = [i for i, (market, _) in enumerate(timelines) if day <= market.length]
            news = {i: tuple(map(Headline.of, timelines[i][1].get(day, ()))) for i in running}
            steps = self._simulate([(state, news[i]) for i in running for state in states[i]])
            for i, step, likely in zip(running, steps[::2], steps[1::2], strict=True):
                step = replace(step, expect=likely.expect, expected_price=likely.expected_price)
                paths[i].append(step if day == 1 else replace(step, outlook=None))
                states[i] = _next(states[i][0], step.price), _next(states[i][1], step.likely_price)
            advance()
        rest = iter(paths)
        return [Rollout(m.state, {n: next(rest) for n in (NO_NEWS, *m.timelines)}) for m in markets]

    def _simulate(self, what_ifs: Sequence[_WhatIf]) -> list[Simulation]:
        """A what-if supposes that a headline is the cause, so its effect leaves out the null."""
        queries = {what_if: _query(*what_if) for what_if in dict.fromkeys(what_ifs)}
        asked = list(queries.values())
        if self.attributor:
            weights = ask_weights(self.attributor, asked)
        else:
            weights = [np.array([1.0, 0.0] if query.news else [1.0]) for query in asked]
        forecasts = mix(self.world_model, self.attributor, asked, list(map(_without_null, weights)))
        answers = {
            what_if: self._answer(
                tuple(x.text for x in what_if[1]), queries[what_if], float(q[:-1].sum()), forecast
            )
            for what_if, q, forecast in zip(queries, weights, forecasts, strict=True)
        }
        return [answers[what_if] for what_if in what_ifs]

    def _answer(
        self, news: tuple[str, ...], query: Query, weight: float, caused: Forecast
    ) -> Simulation:
        subject = f"the headline {news[0][:80]!r}" if news else ""
        caused = self.finish(query, caused.checked(subject))
        drift = caused.outlook.drift if caused.outlook else 0
        quiet = self.finish(query.only(()), Forecast(query.t, caused.before_price, 0)).price
        expected = weight * caused.price + (1 - weight) * quiet
        main = max(caused.news, key=lambda item: item.weight, default=None)
        return Simulation(
            news=news,
            day=day_of(query.t),
            expect=in_words(quiet, expected) if self.attributor else None,
            expected_price=expected if self.attributor else None,
            weight=weight if self.attributor and news else None,
            shares=tuple(item.weight for item in caused.news),
            effect=caused.price - clip_price(caused.before_price + drift),
            price=caused.price,
            range=None if caused.outlook else _widest(caused),
            outlook=caused.outlook,
            reason=main.reason if main else None,
            notes=caused.notes,
        )


def as_what_if(path: Simulations) -> Simulation:
    """Returns the first day of one headline's path, with the whole path if that is longer."""
    whole = tuple(path) if path[1:] else ()
    return replace(path[0], news=path[0].label, notes=path.notes, path=whole)


def in_words(before: float, after: float) -> str:
    """Judges the move in log-odds, since a point means more at a price of 0.03 than at 0.5."""
    change = log_odds(after) - log_odds(before)
    strength = next((word for word, least in STRENGTHS.items() if abs(change) >= least), None)
    return f"{strength} {'rise' if change > 0 else 'fall'}" if strength else "no clear move"


def _query(state: State, headlines: Sequence[Headline]) -> Query:
    query = Query.of(state, [headline.text for headline in headlines])
    news = (
        item.model_copy(update={"source": headline.source, "url": headline.url})
        for item, headline in zip(query.news, headlines, strict=True)
    )
    return replace(query, news=tuple(news), supposed=True)


def _without_null(weights: np.ndarray) -> np.ndarray:
    if len(weights) == 1:
        return weights
    items = weights[:-1] if weights[:-1].any() else np.ones(len(weights) - 1)
    return np.append(items / items.sum(), 0)


def _widest(forecast: Forecast) -> tuple[float, float] | None:
    """Any of the day's headlines may be the cause, so the day's range holds each one's."""
    ends = [end for item in forecast.news for end in item.range or ()]
    return (min(ends), max(ends)) if ends else None


def _next(state: State, price: float) -> State:
    history = (*state.history, Price(t=state.last.t + DAY, p=price))
    return state.model_copy(update={"history": history})


def _distinct_notes(results: Iterable[Simulation | Simulations]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(note for result in results for note in result.notes))
