"""Eq. 2: the distribution of the next price, as a mixture over its possible causes.

Every price, range, chance of a rise and explanation is read from a `Mixture`.

Axes: P parts, L levels.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal, NamedTuple, Self, get_args

import numpy as np

from swm_jax.method.quantiles import (
    CHANCES,
    NOISE,
    centred,
    deviations,
    reshaped,
    stretched,
    unstretched,
)
from swm_jax.support.errors import SwmError

Point = Literal["mean", "median"]

DEFAULT_LEVEL = 0.9
QUANTILES = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)  # These are the levels of `Outlook.quantiles`.
# The scale of the doubt about an effect is this times the root of its size, both in log-odds. It
# was chosen on the real causes of the training and validation days.
DOUBT = 0.45
HALF_TICK = 0.00025  # Many days are exactly flat, so a rise must be of this much.
MOST_PARTS = 64  # Each day's news multiplies the parts of a path, so more than this are merged.
LIKENESS = 0.3  # Two moves are alike if the logarithms of their sizes are about this close.
SURPRISE = 0.001  # Whatever its cause, any move has this much chance.


def check_reading(point: Point, level: float) -> None:
    if point not in get_args(Point):
        raise SwmError(f"Use 'mean' or 'median', not {point!r}.", field="point")
    if not (isinstance(level, Real) and 0 < level < 1):
        raise SwmError(f"{level} is not between 0 and 1. For 90%, give 0.9.", field="level")


def clip_price(price: float) -> float:
    return min(max(price, 0.0), 1.0)


@dataclass(frozen=True)
class Outlook:
    """The summary of a mixture."""

    point: Point  # Says whether the forecast's price is the mean or the median.
    drift: float  # How far that price would move with no news.
    mean_price: float  # The expected price, which a trader needs.
    median_price: float  # The price with the least absolute error, which MASE rewards.
    level: float
    lower: float
    upper: float
    rise_probability: float
    quantiles: tuple[float, ...]  # The prices at the levels in QUANTILES.
    due: str | None = None  # The day of the market's scheduled end, if that comes first.

    def as_row(self) -> dict[str, Any]:
        return {key: x for key, x in vars(self).items() if key != "quantiles" and x is not None}


class Component(NamedTuple):
    """One way in which news may be the cause. An item that may mean several things has several."""

    item: int | None  # None if it is no one item of the day's, but a rival's or an earlier day's.
    weight: float
    effect: float  # The mean change in price.
    row: np.ndarray | None = None  # The price's quantiles, if a model gave its own. [L]
    days: int = 1  # How many days' doubt that row holds.

    def shifted(self, by: float) -> Self:
        """Adds to the effect, and moves any row of its own along."""
        row = self.row
        if row is not None and abs(by) > 1e-9:
            row = reshaped(row, clip_price(row @ CHANCES + by), 0)
        return self._replace(effect=self.effect + by, row=row)


@dataclass(frozen=True, eq=False)
class Mixture:
    """No news has the weight that the parts leave over."""

    price: float  # The last price.
    usual: np.ndarray  # The quantiles of the price with no news. [L]
    parts: tuple[Component, ...] = ()
    drift: float = 0.0  # The mean change with no news. The paper takes it to be 0.
    doubt: float = DOUBT
    days: int = 1  # How far ahead the price is.

    @classmethod
    def still(cls, price: float, parts: Iterable[Component] = ()) -> Self:
        """As in the paper, no news means no change."""
        return cls(price, np.full(len(CHANCES), price), tuple(parts))

    @property
    def weight(self) -> float:
        """The chance that any news is the cause."""
        return min(math.fsum(part.weight for part in self.parts), 1.0)

    @property
    def change(self) -> float:
        """Eq. 5: Σ q·μ, after any drift, and before the price is kept within 0 to 1."""
        return self.drift + math.fsum(part.weight * part.effect for part in self.parts)

    @property
    def mean(self) -> float:
        return clip_price(self.price + self.change)

    @property
    def quiet(self) -> Self:
        """The mixture if no news is the cause."""
        return replace(self, parts=())

    def given(self, item: int | None = None) -> Self:
        """Supposes that this item is the cause, or without one, that any of the news is."""
        own = [part for part in self.parts if item in (None, part.item)]
        total = math.fsum(part.weight for part in own)
        return replace(self, parts=tuple(x._replace(weight=x.weight / total) for x in own))

    def possible(self) -> Self:
        """Cuts each effect to what the price allows."""
        effects = (self._prices() - self.quiet.mean).tolist()
        parts = (part._replace(effect=x) for part, x in zip(self.parts, effects, strict=True))
        return replace(self, parts=tuple(parts))

    def caused(self, weight: float, mean: float) -> Self:
        """Gives the news this weight, and this mean price if it is the cause."""
        kept, lacking = min(weight / (self.weight or 1), 1), weight - self.weight
        parts = [part._replace(weight=part.weight * kept) for part in self.parts]
        mixture = replace(self, parts=(*parts, *[Component(None, lacking, 0.0)] * (lacking > 0)))
        before, shares = mixture._prices(), np.array([x.weight for x in mixture.given().parts])
        moves = zip(mixture.parts, before, centred(before, shares, mean), strict=True)
        return replace(self, parts=tuple(self._moved(*move) for move in moves))

    def then(self, step: Self, usual: np.ndarray) -> Self:
        """Adds a day, whose own mixture starts from this one's mean.

        If that day's news is a cause, it moves each of the earlier outcomes. Otherwise they stand.
        """
        drift, stands = self.drift + step.drift, 1 - step.weight
        later = replace(self, usual=(usual + drift).clip(0, 1), drift=drift, days=self.days + 1)
        parts = [part._replace(weight=part.weight * stands) for part in self.parts if stands]
        earlier, quiet = np.append(self._prices(), self.quiet.mean), later.quiet.mean
        weights, has_rows = self._weights(), any(part.row is not None for part in step.parts)
        doubts = deviations(self.rows()) if has_rows else np.zeros(len(weights))
        for part, mean in zip(step.parts, step._prices(), strict=True):
            for w, x, doubt in zip(weights, centred(earlier, weights, mean), doubts, strict=True):
                row = part.row
                if row is not None:
                    row = reshaped(row, clip_price(row @ CHANCES + x - mean), doubt)
                parts += [Component(None, part.weight * w, x - quiet, row, later.days)] * int(w > 0)
        return replace(later, parts=_merged(parts, quiet) if parts[MOST_PARTS:] else tuple(parts))

    def at(self, point: Point) -> float:
        return self.mean if point == "mean" else self.quantiles([0.5])[0]

    def quantiles(self, levels: Sequence[float]) -> list[float]:
        return _quantiles(*self._ordered(), levels)

    def range(self, item: int | None = None) -> tuple[float, float]:
        """Returns where the price ends 4 times in 5, if the item or any news is the cause."""
        lower, upper = self.given(item).possible().quantiles([0.1, 0.9])
        return lower, upper

    def is_rough(self, item: int) -> bool:
        """Says whether the model gave more for the item than one effect."""
        own = [part for part in self.parts if part.item == item]
        return len(own) > 1 or any(part.row is not None for part in own)

    def outlook(self, point: Point, level: float, due: str | None = None) -> Outlook:
        prices, chances = self._ordered()
        levels = (1 - level) / 2, (1 + level) / 2, 0.5, *QUANTILES
        lower, upper, median, *quantiles = _quantiles(prices, chances, levels)
        rise = min(float(chances[prices > self.price + HALF_TICK].sum()), 1.0)
        drift = self.drift if point == "mean" else self.quiet.at(point) - self.price
        ranges = level, lower, upper, rise, tuple(quantiles)
        return Outlook(point, drift, self.mean, median, *ranges, due)

    def likelihoods(self, move: float, items: int) -> np.ndarray:
        """Returns how many times likelier each item makes a move like this one than no news does.

        An item that points the other way may widen the range, but it gets no credit for that.
        """
        shares = ((self.rows() - self.price) / move).clip(1e-9)
        *chances, null = SURPRISE + np.exp(-0.5 * (np.log(shares) / LIKENESS) ** 2) @ CHANCES
        sums = np.zeros((items, 3))
        for part, chance in zip(self.parts, chances, strict=True):
            sums[part.item] += part.weight * np.array([1, part.effect, chance / null])
        weights, effects, ratios = sums.T
        return np.where(effects * move > 0, ratios, np.minimum(ratios, weights)) / weights

    def rows(self) -> np.ndarray:
        """Returns each part's quantiles, and last those with no news. [P + 1, L]

        A part's are the usual ones, moved by its effect, and widened by the doubt about that.
        """
        prices, rows = self._prices(), np.tile(self.usual, (len(self.parts) + 1, 1))
        shifts = stretched(prices) - stretched(self.quiet.mean)
        moving = np.flatnonzero(abs(shifts) > 1e-9)
        # The dynamics may lean one way, and an effect adds to that, unless it settles the market.
        means = unstretched(stretched(self.usual @ CHANCES) + shifts[moving])
        means = np.where(abs(prices[moving] - 0.5) > 0.5 - 1e-12, prices[moving], means)
        rows[moving] = reshaped(
            self.usual, means, self.doubt * abs(shifts[moving, None]) ** 0.5 * NOISE
        )
        for i, part in enumerate(self.parts):
            if part.row is not None:  # The days that it does not cover add their usual moves.
                later = deviations(self.usual) * max(1 - part.days / self.days, 0) ** 0.5
                rows[i] = reshaped(part.row, part.row @ CHANCES, later).round(12)
        return rows

    def _moved(self, part: Component, before: float, after: float) -> Component:
        return part.shifted(after - before)._replace(effect=float(after) - self.quiet.mean)

    def _weights(self) -> np.ndarray:
        """Returns each part's weight, and last that of no news. [P + 1]"""
        return np.array([*(part.weight for part in self.parts), 1 - self.weight])

    def _prices(self) -> np.ndarray:
        """Returns each part's mean price. [P]"""
        return (self.price + self.drift + np.array([part.effect for part in self.parts])).clip(0, 1)

    def _ordered(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the prices of all rows in ascending order, and the chance of each.

        A small chance of a large move can pull the mean beyond nearly all of them. The outer tenth
        on that side then moves out to the mean, so that no price lies outside its own 80% range.
        """
        prices, chances = self.rows().ravel(), np.outer(self._weights(), CHANCES).ravel()
        order = np.argsort(prices, kind="stable")
        prices, chances = prices[order], chances[order]
        low, high = np.searchsorted(chances.cumsum(), [0.1, 0.9])
        prices[: low + 1] = prices[: low + 1].clip(None, self.mean)
        prices[high:] = prices[high:].clip(self.mean)
        return prices, chances


def _merged(parts: Sequence[Component], quiet: float) -> tuple[Component, ...]:
    """Joins the parts whose prices are close in log-odds, which keeps the mean.

    Each group keeps the shape of its heaviest part.
    """
    weights, effects = np.array([(part.weight, part.effect) for part in parts]).T
    bins = np.unique((4 * stretched((quiet + effects).clip(0, 1))).round(), return_inverse=True)[1]
    heaviest = {bins[i]: parts[i] for i in np.argsort(weights)}
    sums = zip(np.bincount(bins, weights), np.bincount(bins, weights * effects), strict=True)
    return tuple(
        heaviest[i].shifted(change / weight - heaviest[i].effect)._replace(item=None, weight=weight)
        for i, (weight, change) in enumerate(sums)
        if weight
    )


def _quantiles(prices: np.ndarray, chances: np.ndarray, levels: Sequence[float]) -> list[float]:
    places = np.searchsorted(chances.cumsum(), np.round(levels, 12))
    return prices[places.clip(0, len(prices) - 1)].tolist()
