"""Eq. 2's mixture: an item's weight is its chance to be the cause, and its effect is the move."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import TypeVar

import numpy as np

from swm_jax.method.candidates import Candidates, NewsPolicy, candidate_scores, choose_candidates
from swm_jax.method.forecast import Forecast, WeighedItem, expected_change
from swm_jax.method.posterior import credible_posterior, posterior
from swm_jax.method.protocols import (
    Attributor,
    WorldModel,
    about,
    ask_effects,
    ask_ranges,
    ask_remarks,
    ask_weights,
)
from swm_jax.method.types import Query, Transition
from swm_jax.support.errors import SwmError
from swm_jax.support.times import iso_time

# A model gets this many queries at once. More would share more prefixes, but need more memory.
CHUNK = 512

T = TypeVar("T")


def prior_forecasts(
    world_model: WorldModel, attributor: Attributor, queries: Iterable[Query], policy: NewsPolicy
) -> Iterator[Forecast]:
    """Forecasts with the attributor's weights q, which know nothing of the target."""
    for chunk in chunks(queries):
        chosen = [choose_candidates(query, policy) for query in chunk]
        pruned = [query.only(c.indices) for query, c in zip(chunk, chosen, strict=True)]
        weights = ask_weights(attributor, pruned)
        forecasts = mix(world_model, attributor, pruned, weights, policy)
        yield from map(_renumbered, forecasts, chosen)


def posterior_forecasts(
    world_model: WorldModel, transitions: Iterable[Transition], policy: NewsPolicy
) -> Iterator[Forecast]:
    """Forecasts with the posterior π as the weights, which is hindsight."""
    policy = replace(policy, max_news=0)  # The paper limits the news only for the attributor.
    for chunk in chunks(transitions):
        chosen = [choose_candidates(transition.query, policy) for transition in chunk]
        pruned = [t.query.only(c.indices) for t, c in zip(chunk, chosen, strict=True)]
        weights = list(map(_posterior_weights, chunk, chosen))
        forecasts = mix(world_model, None, pruned, weights, policy)
        yield from map(_renumbered, forecasts, chosen)


def mix(
    world_model: WorldModel,
    attributor: Attributor | None,
    queries: Sequence[Query],
    weights: Sequence[np.ndarray],
    policy: NewsPolicy | None = None,
) -> Iterator[Forecast]:
    """Asks the world model for the items' effects, and mixes them by the given weights.

    Each query's weights end with the null outcome's. The attributor only adds its remarks. With no
    `policy`, as in a what-if, every item is read.
    """
    known = about(world_model)
    own, most = (known.max_items, policy.max_effects) if policy else (None, 0)
    heavy = [worth_reading(q, own, known.min_odds, most) for q in weights]
    asked = [query.only(indices) for query, indices in zip(queries, heavy, strict=True)]
    for query, q, read, indices, effects in zip(
        queries, weights, asked, heavy, ask_effects(world_model, asked), strict=True
    ):
        if np.isnan([*q, *effects]).any():
            yield Forecast(query.t, query.state.last.p, math.nan, null_weight=None)
            continue
        on_effects, on_weights = ask_remarks(world_model, read), ask_remarks(attributor, query)
        effect = dict(zip(indices, effects.tolist(), strict=True))
        ranges = dict(zip(indices, ask_ranges(world_model, read), strict=False))
        reasons = dict(enumerate(on_weights.reasons))
        reasons |= zip(indices, on_effects.reasons, strict=False)
        news = tuple(
            WeighedItem(
                news_idx=i,
                title=item.title,
                published_at=item.published_at,
                weight=float(q[i]),
                effect=effect.get(i),
                range=ranges.get(i),
                reason=reasons.get(i),
            )
            for i, item in enumerate(query.news)
        )
        notes = [*on_effects.notes, *on_weights.notes]
        if len(indices) < len(news):
            notes.append("The lighter items were not read, so they add nothing to the forecast.")
        forecast = Forecast(query.t, query.state.last.p, expected_change(news), float(q[-1]), news)
        yield forecast.noting(*notes)


def worth_reading(
    weights: np.ndarray, max_items: int | None, min_odds: float, max_effects: int = 0
) -> list[int]:
    """Returns the indices of the heaviest items, within the model's limit and the user's.

    A model with a limit of its own is slow, so it also skips items that can hardly matter.
    """
    least = 0 if max_items is None else min_odds * weights[-1]
    heaviest = np.argsort(-weights[:-1], kind="stable")[:max_items][: max_effects or None]
    return sorted(i for i in heaviest.tolist() if weights[i] >= least)


def with_scores(news: Sequence[WeighedItem], transition: Transition) -> tuple[WeighedItem, ...]:
    """Adds the teacher's scores and the posterior to the items of a finished forecast."""
    scores = candidate_scores(transition, [item.news_idx for item in news])
    if scores is None:
        return tuple(news)
    return tuple(
        replace(item, score=score, posterior=pi)
        for item, score, pi in zip(news, scores, posterior(scores)[:-1].tolist(), strict=True)
    )


def softmax(logits: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    odds = np.exp((logits - logits.max()) / temperature)
    return odds / odds.sum()


def chunks(items: Iterable[T], size: int | None = None) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size or CHUNK)):
        yield chunk


def _posterior_weights(transition: Transition, chosen: Candidates) -> np.ndarray:
    scores = candidate_scores(transition, chosen.indices) if chosen.indices else []
    if scores is None:
        raise SwmError(
            f"Market {transition.market_id} is unlabelled at {iso_time(transition.t)}. "
            "Score all of its news, or forecast with an attributor."
        )
    return credible_posterior(scores)


def _renumbered(forecast: Forecast, chosen: Candidates) -> Forecast:
    """The models saw only the candidates, so give each item its place in the whole query again."""
    news = tuple(replace(item, news_idx=chosen.indices[item.news_idx]) for item in forecast.news)
    return replace(forecast, news=news, dropped=chosen.dropped)
