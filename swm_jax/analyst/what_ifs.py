"""The result of a what-if: each market's path under each headline or scenario, day by day."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import date
from typing import TYPE_CHECKING, Any, NamedTuple

from swm_jax.analyst.positions import Position
from swm_jax.method.forecast import NO_NEWS
from swm_jax.method.mixture import Outlook
from swm_jax.method.quantiles import log_odds
from swm_jax.method.types import State
from swm_jax.support.errors import SwmError
from swm_jax.support.frames import as_frame, timestamp
from swm_jax.support.times import midnight

if TYPE_CHECKING:
    import pandas as pd

# The least change in log-odds for each word. From a price of 0.5 these are 17, 5 and 1 points.
STRENGTHS = {"strong": 0.7, "moderate": 0.2, "slight": 0.04}

_COLUMNS = ("news", "day", "expect", "expected_price", "weight", "effect", "price")
OWN = ("own_expected_price", "own_weight", "own_effect", "own_price")


@dataclass(frozen=True)
class Simulation:
    """What one day's hypothetical news would do.

    `expect`, `expected_price` and `weight` allow that the news may not matter, and need an
    attributor. The fields from `effect` to `range` suppose that the news is the day's cause.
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
    own_weight: float | None = None
    own_effect: float | None = None
    own_price: float | None = None
    path: tuple["Simulation", ...] = ()  # If several days were asked for, this has each of them.

    @property
    def likely_price(self) -> float:
        """The expected price, or with no attributor, the price if the news is the cause."""
        return self.price if self.expected_price is None else self.expected_price

    @property
    def own_likely_price(self) -> float | None:
        return self.own_price if self.own_expected_price is None else self.own_expected_price

    @property
    def label(self) -> str:
        """The day's headlines on one line."""
        return self.news if isinstance(self.news, str) else " + ".join(self.news)

    def as_json(self) -> dict[str, Any]:
        """The outlook's keys stand beside the others, as they do in a prediction row."""
        left_out = ("outlook", "path", *(OWN if self.own_price is None else ()))
        values = {key: value for key, value in vars(self).items() if key not in left_out}
        path = {"path": [day.as_json() for day in self.path]} if self.path else {}
        return values | (asdict(self.outlook) if self.outlook else {}) | path

    def to_frame(self) -> "pd.DataFrame":
        rows = (day.as_row() | {"news": self.label} for day in self.path or [self])
        return as_frame(rows, _COLUMNS, self.notes)

    def as_row(self) -> dict[str, Any]:
        row = {key: math.nan if (x := getattr(self, key)) is None else x for key in _COLUMNS}
        row |= {"news": self.label, "day": timestamp(midnight(self.day))}
        if self.range:
            row["range_lower"], row["range_upper"] = self.range
        row |= {} if self.own_price is None else {key: getattr(self, key) for key in OWN}
        row |= self.outlook.as_row() if self.outlook else {}
        return row | ({"reason": self.reason} if self.reason else {})


class Impact(NamedTuple):
    """What one headline or scenario does to one market."""

    name: str
    state: State
    path: list[Simulation]
    no_news: list[Simulation]  # All of a market's impacts share this list.
    read: bool  # False if no model read it, so that it only follows the rest of its event.

    @property
    def move(self) -> float:
        """The expected change by the path's last day, beyond that with no news."""
        return self.path[-1].likely_price - self.no_news[-1].likely_price

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(note for day in self.path for note in day.notes))

    @property
    def first_day(self) -> Simulation:
        """It has the whole path too, if that is longer."""
        whole = tuple(self.path) if self.path[1:] else ()
        return replace(self.path[0], news=self.name, notes=self.notes, path=whole)

    @property
    def keys(self) -> dict[str, Any]:
        """These say which market of a corpus it is. A typed market has none."""
        if self.path[0].own_price is None:
            return {}
        names = {"market_id": self.state.market_id, "event_id": self.state.event_id}
        facts = {"question": self.state.question, "before_price": self.state.last.p}
        return names | facts | {"price_at": self.state.last.t, "read": self.read}


@dataclass(frozen=True)
class Total:
    """The sum of an exclusive event's listed prices, on a path's last day."""

    name: str
    event_id: str
    markets: int
    before: float
    own: float  # The sum of the markets' own expected prices.
    after: float
    remainder: float  # What `after` leaves for the outcomes that are not listed.


class WhatIf(list[Simulation]):
    """A list with the first day of each of the `impacts`, which have the whole paths."""

    def __init__(
        self,
        impacts: list[Impact],
        totals: list[Total],
        are_headlines: bool,
        positions: Sequence[Position],
    ) -> None:
        """If nothing was supposed, `impacts` has each market's path with no news."""
        self.impacts = [x for x in impacts if x.path is not x.no_news]
        super().__init__(impact.first_day for impact in self.impacts)
        self.totals, self.are_headlines, self.positions = totals, are_headlines, positions
        self.supposed: list[str] = []  # These notes say what was pinned.
        self.frame_index: pd.Index | None = None  # That of the frame which gave the news.
        markets = {
            id(x.no_news): [x._replace(name=NO_NEWS, path=x.no_news, read=False)] for x in impacts
        }
        for impact in self.impacts:
            markets[id(impact.no_news)].append(impact)
        self.markets = list(markets.values())  # The same impacts by market, with no news first.

    @property
    def paths(self) -> dict[str, list[Simulation]]:
        """The paths of a single market by their names, first that with no news."""
        if len(self.markets) > 1:
            raise SwmError("This is about several markets. Each of its `impacts` has a `path`.")
        return {x.name: x.path for x in self.markets[0]}

    @property
    def notes(self) -> tuple[str, ...]:
        notes = [*self.supposed]
        notes += [note for own in self.markets for x in own for note in x.notes]
        shown = {x.state.market_id for x in self.impacts}
        if closed := sorted({x.market_id for x in self.positions} - shown):
            notes.append(
                "These held markets have closed or have no price on that day, so the profits leave "
                f"them out: {', '.join(closed)}."
            )
        return tuple(dict.fromkeys(notes))

    @property
    def profits(self) -> dict[str, float]:
        """The expected gain of all positions together, for each headline or scenario."""
        totals = dict.fromkeys((x.name for x in self.impacts), 0.0)
        for impact in self.impacts:
            totals[impact.name] += self.profit(impact) or 0
        return totals

    def profit(self, impact: Impact, day: int = -1) -> float | None:
        """Returns what the positions in its market gain from today's price, or None if none."""
        prices = impact.state.last.p, impact.path[day].likely_price
        gains = [x.gain(*prices) for x in self.positions if x.market_id == impact.state.market_id]
        return sum(gains) if gains else None

    def _held(self, impact: Impact, day: int = -1) -> dict[str, float]:
        return {} if (profit := self.profit(impact, day)) is None else {"profit": profit}

    def as_json(self) -> list[dict[str, Any]]:
        """Has an entry for each headline and market, or for scenarios, one for each market."""
        if self.are_headlines:
            return [x.keys | x.first_day.as_json() | self._held(x) for x in self.impacts]
        return [
            max(own, key=lambda x: x.read).keys
            | {
                "question": own[0].state.question,
                "before_price": own[0].state.last.p,
                "paths": {x.name: [day.as_json() for day in x.path] for x in own},
                "notes": tuple(dict.fromkeys(note for x in own for note in x.notes)),
            }
            | ({"profit": {x.name: self.profit(x) for x in own}} if self._held(own[0]) else {})
            for own in self.markets
        ]

    def to_frame(self) -> "pd.DataFrame":
        """Returns a row for each headline or scenario, market and day."""
        name, impacts = "news" if self.are_headlines else "scenario", self.impacts
        if in_corpus := any(x.keys for x in impacts):
            columns: Sequence[str] = (name, "market_id", "question", "day")
        elif self.are_headlines:
            columns = _COLUMNS
        else:
            columns, impacts = (name, "day", *_COLUMNS), [x for own in self.markets for x in own]
        rows = (
            x.keys
            | day.as_row()
            | {name: x.name}
            | ({"price_at": timestamp(x.state.last.t)} if in_corpus else {})
            | self._held(x, i)
            for x in impacts
            for i, day in enumerate(x.path)
        )
        frame = as_frame(rows, columns, self.notes)
        if self.frame_index is not None:
            frame.index = self.frame_index.repeat([len(x.path) for x in impacts])
        return frame


def span(lower: float, upper: float, due: str | None) -> str:
    """Writes a range, with a mark if its market is due to resolve first."""
    return f"{lower:.3f} to {upper:.3f}" + (f" (due {due})" if due else "")


def in_words(before: float, after: float) -> str:
    """Judges the move in log-odds, since a point means more at a price of 0.03 than at 0.5."""
    change = log_odds(after) - log_odds(before)
    strength = next((word for word, least in STRENGTHS.items() if abs(change) >= least), None)
    return f"{strength} {'rise' if change > 0 else 'fall'}" if strength else "no clear move"
