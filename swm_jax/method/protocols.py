"""What the method needs of its models, and what more they may offer.

Any object may be a model, so the `ask_` functions check each answer.

A query's news has been cut to its candidates, so every item has text and a time. An array of NaN
says that the model gave no readable answer to that query.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from swm_jax.method.candidates import Cutoff, NewsPolicy
from swm_jax.method.forecast import Forecast
from swm_jax.method.quantiles import LEVELS
from swm_jax.method.types import Query, State
from swm_jax.support.errors import SwmError
from swm_jax.support.progress import Advance


@dataclass(frozen=True)
class About:
    """What a model is, and what it may know."""

    name: str
    identity: str = ""  # This changes whenever its answers would. If empty, the name serves.
    released: date | None = None  # When its pretrained model was published.
    last_training_date: date | None = None  # The latest target that it was fitted or chosen on.
    fitted_until: date | None = None  # It may have learned the targets up to this day by heart.
    news_cutoff: Cutoff | None = None  # The cutoff that it learned with.
    longest_step: float | None = (
        None  # The most days between prices that it knows, or None for any.
    )
    unlearned: bool = False  # On validation, its start or a rule that reads no news did better.
    data_sha256: Mapping[str, Sequence[str]] = field(default_factory=dict)
    invented: bool = False  # It learned from the demo's invented records.
    max_items: int | None = None  # A slow world model reads only a forecast's heaviest items.
    min_odds: float = 1 / 6  # Nor does it read an item with lower odds against no news.
    two_sizes: bool = False  # It sizes supposed news apart, so real days cannot calibrate that.
    notes: tuple[str, ...] = ()  # Caveats that go with each of its answers.
    recipe: str | None = None  # This is the same for runs that differ only in their seed.
    seed: int | None = None


class WorldModel(Protocol):
    """Predicts how one news item would move a price."""

    @property
    def about(self) -> About: ...

    def effects(self, queries: Sequence[Query]) -> list[np.ndarray]:
        """Returns μ, the change in price if an item is the cause. [items] for each query."""


class Attributor(Protocol):
    """Weighs which of a day's news items is the cause of the next move."""

    @property
    def about(self) -> About: ...

    def weights(self, queries: Sequence[Query]) -> list[np.ndarray]:
        """Returns q, the chance that each item is the cause, and last that none is. [items + 1]"""


class Dynamics(Protocol):
    """Says how far a price may move, with no regard to news."""

    def quantiles(
        self, states: Sequence[State], days: Sequence[float], levels: Sequence[float]
    ) -> np.ndarray:
        """Returns the price at each of the ascending levels. [states, days, levels]"""


class Forecaster(Protocol):
    """Anything whose forecasts can be scored: a `Predictor`, or a fitted baseline."""

    @property
    def remembering(self) -> "Remembering | None":
        """The model to ask again without the news, if one may recall how past days ended."""

    def forecast_many(
        self, queries: Iterable[Query], policy: NewsPolicy, advance: Advance
    ) -> Iterator[Forecast]:
        """Gives one forecast for each query, in order."""


class Remarks(NamedTuple):
    """What a model says about one query. `reasons` is empty, or has an entry for each item."""

    notes: Sequence[str] = ()
    reasons: Sequence[str] = ()


@runtime_checkable
class Remarking(Protocol):
    def remarks(self, query: Query) -> Remarks:
        """Returns the notes and reasons for a query that the model has already answered."""


@runtime_checkable
class Branching(Protocol):
    """A world model that knows several things that an item may mean."""

    def branches(self, queries: Sequence[Query]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Returns the chance and the effect of each, if the item is the cause. [items, branches]"""


@runtime_checkable
class Distributed(Protocol):
    """A world model that gives the whole distribution of the next price."""

    def distributions(
        self, queries: Sequence[Query], levels: np.ndarray
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Returns the effects [items], and each item's prices at the levels [items, levels]."""


@runtime_checkable
class Rough(Protocol):
    """A world model that knows an effect's size only roughly."""

    def ranges(self, query: Query) -> Sequence[tuple[float, float]]:
        """Returns, for each item, where the price ends 4 times in 5 if the item is the cause."""


@runtime_checkable
class Remembering(Protocol):
    """A model that may recall how a past day ended."""

    def without_news(self, queries: Sequence[Query]) -> np.ndarray:
        """Returns the change that it forecasts when it is shown none of the news. [queries]"""


@runtime_checkable
class Limited(Protocol):
    def check(self, query: Query) -> None:
        """Refuses a state that it could not read, without running the model."""


@runtime_checkable
class Slow(Protocol):
    def warm_up(self) -> None:
        """Loads and compiles now, so that no later answer waits for that."""


def about(model: WorldModel | Attributor) -> About:
    """A user's own object need not describe itself."""
    return getattr(model, "about", None) or About(type(model).__name__)


class Effects(NamedTuple):
    """What each of a query's items does, if it is the cause."""

    chances: np.ndarray  # [items, branches]
    changes: np.ndarray  # [items, branches]
    rows: Sequence[np.ndarray] = ()  # Each item's quantiles, if the model gives its own.


def ask_effects(world_model: WorldModel, queries: Sequence[Query]) -> list[Effects]:
    """A plain effect is one sure branch. A query with no news needs no model."""
    found, asked = [], [query for query in queries if query.news]
    if asked and isinstance(world_model, Branching):
        found = [Effects(*each) for each in world_model.branches(asked)]
    elif asked:
        if isinstance(world_model, Distributed):
            effects, rows = zip(*world_model.distributions(asked, LEVELS), strict=True)
        else:
            effects, rows = tuple(world_model.effects(asked)), (None,) * len(asked)
        found = [
            Effects(np.ones((len(each), 1)), each[:, None], _rows(world_model, own, each))
            for each, own in zip(_checked(world_model, asked, effects, 0), rows, strict=True)
        ]
    answers, none = iter(found), np.zeros((0, 1))
    return [next(answers) if query.news else Effects(none, none) for query in queries]


def ask_weights(attributor: Attributor, queries: Sequence[Query]) -> list[np.ndarray]:
    asked = [query for query in queries if query.news]
    weights = _checked(attributor, asked, attributor.weights(asked) if asked else [], 1)
    if any((q < 0).any() or abs(q.sum() - 1) > 1e-4 for q in weights):
        raise SwmError(
            f"{about(attributor).name} gave weights that are negative or do not add up to 1. "
            "Give probabilities, with that of no news last."
        )
    answers = iter(weights)
    return [next(answers) if query.news else np.ones(1) for query in queries]


def ask_remarks(model: WorldModel | Attributor | None, query: Query) -> Remarks:
    return model.remarks(query) if query.news and isinstance(model, Remarking) else Remarks()


def ask_ranges(world_model: WorldModel, query: Query) -> Sequence[tuple[float, float]]:
    if not (query.news and isinstance(world_model, Rough)):
        return ()
    ends = np.array(world_model.ranges(query), float)
    if ends.size and (ends.shape != (len(query.news), 2) or not (np.diff(ends) >= 0).all()):
        raise SwmError(
            f"{about(world_model).name} must give each news item a range of two prices, the lower "
            "one first."
        )
    return ends.clip(0, 1).tolist()


def _rows(world_model: WorldModel, prices: Any, effects: np.ndarray) -> list[np.ndarray]:
    """Quantiles that were learned apart can cross, so they are sorted."""
    if prices is None or np.isnan(effects).any():
        return []
    if np.shape(prices) != (len(effects), len(LEVELS)) or np.isnan(prices).any():
        raise SwmError(f"{about(world_model).name} must give each news item a price at each level.")
    return list(np.sort(np.asarray(prices, float)).clip(0, 1))


def _checked(
    model: WorldModel | Attributor, queries: Sequence[Query], answers: Iterable, nulls: int
) -> list[np.ndarray]:
    arrays = [np.asarray(answer, float) for answer in answers]
    shapes = [(len(query.news) + nulls,) for query in queries]
    if [array.shape for array in arrays] != shapes or any(np.isinf(a).any() for a in arrays):
        raise SwmError(
            f"{about(model).name} must give one array for each query, with a finite number for "
            f"each news item{', and a last one for no news' * nulls}."
        )
    return arrays
