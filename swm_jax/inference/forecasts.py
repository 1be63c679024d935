"""Last price + Σ weight · effect, with the attributor's weights or the posterior's."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import TypeVar

import numpy as np

from swm_jax.calibration.calibration import Calibration
from swm_jax.errors import SwmError
from swm_jax.inference.finished import FinishedModel
from swm_jax.progress import Advance
from swm_jax.records.candidates import Candidates, NewsPolicy, candidate_scores, choose_candidates
from swm_jax.records.forecast import Forecast, Point, WeighedItem
from swm_jax.records.posterior import credible_posterior
from swm_jax.records.times import iso_time
from swm_jax.records.types import Query, State, Transition

CHUNK = 512  # Queries that are packed together. More share more prefixes, but hold more memory.

T = TypeVar("T")


def prior_forecasts(
    world_model: FinishedModel,
    attributor: FinishedModel,
    queries: Iterable[Query],
    policy: NewsPolicy,
    advance: Advance,
) -> Iterator[Forecast]:
    def half(amount: float = 1, status: str = "") -> None:
        advance(amount / 2)

    for chunk in _chunks(queries):
        chosen = [choose_candidates(query, policy) for query in chunk]
        pruned = [query.only(c.indices) for query, c in zip(chunk, chosen, strict=True)]
        weights = [
            softmax(x, attributor.card.temperature) for x in attributor.outputs(pruned, half)
        ]
        yield from map(mix, pruned, chosen, weights, world_model.outputs(pruned, half))


def posterior_forecasts(
    world_model: FinishedModel,
    transitions: Iterable[Transition],
    policy: NewsPolicy,
    advance: Advance,
) -> Iterator[Forecast]:
    policy = replace(policy, max_news=0)  # The limit is the attributor's.
    for chunk in _chunks(transitions):
        chosen = [choose_candidates(transition.query, policy) for transition in chunk]
        pruned = [t.query.only(c.indices) for t, c in zip(chunk, chosen, strict=True)]
        weights = list(map(_posterior_weights, chunk, chosen))
        yield from map(mix, pruned, chosen, weights, world_model.outputs(pruned, advance))


def finish(
    forecast: Forecast, state: State, calibration: Calibration | None, point: Point, level: float
) -> Forecast:
    """The paper's forecast is the mixture's mean, so that one passes unchanged."""
    if calibration:
        return calibration.apply(state.history, forecast, point, level)
    return forecast if point == "mean" else replace(forecast, raw_delta=forecast.mixture()[1])


def softmax(logits: np.ndarray, temperature: float) -> np.ndarray:
    odds = np.exp((logits - logits.max()) / temperature)
    return odds / odds.sum()


def _posterior_weights(transition: Transition, chosen: Candidates) -> np.ndarray:
    scores = candidate_scores(transition, chosen.indices) if chosen.indices else []
    if scores is None:
        raise SwmError(
            f"Market {transition.market_id} is unlabelled at {iso_time(transition.t)}. "
            "Score all of its news, or forecast with an attributor."
        )
    return credible_posterior(scores)


def mix(query: Query, chosen: Candidates, weights: np.ndarray, effects: np.ndarray) -> Forecast:
    """The null outcome's weight comes last. Its effect is 0, so nothing is renormalised."""
    news = tuple(
        WeighedItem(index, item.title, item.published_at, float(weights[i]), float(effects[i]))
        for i, (index, item) in enumerate(zip(chosen.indices, query.news, strict=True))
    )
    change = float(weights[:-1] @ effects)
    return Forecast(query.t, query.state.last.p, change, float(weights[-1]), news, chosen.dropped)


def _chunks(items: Iterable[T]) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, CHUNK)):
        yield chunk
