"""Asks the two models about each query's news, and mixes the effects by the weights."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from swm_jax.corpus.horizons import horizon_of
from swm_jax.method.candidates import (
    Candidates,
    NewsPolicy,
    candidate_scores,
    choose_candidates,
    worth_reading,
)
from swm_jax.method.forecast import Forecast, WeighedItem
from swm_jax.method.mixture import Component, Mixture, clip_price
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
from swm_jax.method.quantiles import through
from swm_jax.method.types import Query, Transition
from swm_jax.support.chunks import chunks
from swm_jax.support.errors import SwmError
from swm_jax.support.times import DAY, iso_time

_LEAST_WEIGHT = 1e-100  # Even an item with no weight can be supposed to be the cause.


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
    for query, q, read, indices, (chances, changes, quantiles) in zip(
        queries, weights, asked, heavy, ask_effects(world_model, asked), strict=True
    ):
        price, effects = query.state.last.p, (chances * changes).sum(axis=1)
        if np.isnan([*q, *effects]).any():
            yield Forecast(query.t, price, math.nan, null_weight=None)
            continue
        on_effects, on_weights = ask_remarks(world_model, read), ask_remarks(attributor, query)
        effect = dict(zip(indices, effects.tolist(), strict=True))
        reasons = dict(enumerate(on_weights.reasons))
        reasons |= zip(indices, on_effects.reasons, strict=False)
        news = tuple(
            WeighedItem(
                i, x.title, x.published_at, float(q[i]), effect.get(i), None, reasons.get(i)
            )
            for i, x in enumerate(query.news)
        )
        branches = dict(zip(indices, np.stack([chances, changes], axis=2).tolist(), strict=True))
        ranges = zip(indices, ask_ranges(world_model, read), strict=False)
        rows = {i: through(*ends, clip_price(price + effect[i])) for i, ends in ranges}
        rows |= zip(indices, quantiles, strict=False)
        days = horizon_of((query.t - query.state.last.t) / DAY)
        parts = (
            Component(i, max(item.weight, _LEAST_WEIGHT) * chance, change, rows.get(i), days)
            for i, item in enumerate(news)
            for chance, change in branches.get(i, [(1.0, 0.0)])
        )
        mixture = Mixture.still(price, parts)
        notes = [*on_effects.notes, *on_weights.notes]
        if len(indices) < len(news):
            notes.append("The lighter items were not read, so they add nothing to the forecast.")
        forecast = Forecast(query.t, price, mixture.change, float(q[-1]), news, mixture=mixture)
        yield forecast.noting(*notes)


def with_scores(news: Sequence[WeighedItem], transition: Transition) -> tuple[WeighedItem, ...]:
    """Adds the teacher's scores and the posterior to the items of a finished forecast."""
    scores = candidate_scores(transition, [item.news_idx for item in news])
    if scores is None:
        return tuple(news)
    return tuple(
        replace(item, score=score, posterior=pi)
        for item, score, pi in zip(news, scores, posterior(scores)[:-1].tolist(), strict=True)
    )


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
