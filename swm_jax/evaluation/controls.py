"""Altered test sets that show where a gain comes from."""

import random
from collections.abc import Sequence
from typing import Literal

from swm_jax.inference.predictions import POSTERIOR_METHOD, Prediction
from swm_jax.method.forecast import WeighedItem, expected_change
from swm_jax.method.mixture import clip_price
from swm_jax.method.sampling import draw
from swm_jax.method.types import NewsItem, Transition
from swm_jax.support.times import iso_time

MAX_TRIES = 100  # The search for another event must end, since a set may have only one.

Order = Literal["random", "prior", "posterior"]


def shuffle_news(transitions: Sequence[Transition], seed: int = 0) -> list[Transition]:
    """Gives each transition the news of another event, and removes its scores.

    News of its own event could come from its future. Each item keeps its age, because otherwise the
    cutoff would remove many and the control would be little more than persistence.
    """
    rng, events = random.Random(seed), [transition.event_id for transition in transitions]
    order = rng.sample(range(len(transitions)), len(transitions))
    donors = dict(zip(order, order[1:] + order[:1], strict=True))
    for i in order:
        for _ in range(MAX_TRIES):
            if events[donors[i]] != events[i]:
                break
            if events[i] not in (events[j := rng.choice(order)], events[donors[j]]):
                donors[i], donors[j] = donors[j], donors[i]
    shuffled = []
    for i, transition in enumerate(transitions):
        donor = transitions[donors[i]]
        news = tuple(_delayed(item, transition.t - donor.t) for item in donor.news)
        shuffled.append(transition.model_copy(update={"news": news, "attributions": None}))
    return shuffled


def remove_news(transitions: Sequence[Transition]) -> list[Transition]:
    return [t.model_copy(update={"news": (), "attributions": None}) for t in transitions]


def trim_history(transitions: Sequence[Transition], window: int) -> list[Transition]:
    return [t.model_copy(update={"history": t.history[-window:]}) for t in transitions]


def _delayed(item: NewsItem, seconds: float) -> NewsItem:
    if item.published is None:
        return item
    return item.model_copy(update={"published_at": iso_time(item.published + seconds)})


def with_pool(row: Prediction, size: int | None, order: Order, seed: int = 0) -> Prediction:
    """Works out a row's forecast from only its first `size` items, without running a model.

    This is exact for a trained attributor, which scores each item alone. Other attributors have
    seen all of the items, so renormalising their weights is an approximation.
    """
    if row.pred_delta is None:
        return row

    def rank(item: WeighedItem) -> tuple[float, bytes]:
        # Ties go by lot, because some files list the attributed items first.
        lot = draw(seed, row.market_id, row.t, item.title, item.published_at)
        value = {"random": 0, "prior": item.weight, "posterior": item.posterior}[order]
        return -(value or 0), lot

    kept = sorted(row.news, key=rank)[:size]
    total = (row.null_weight or 0) + sum(item.weight for item in kept)
    change = expected_change(kept) / (total or 1)
    before = row.before_price or 0
    update = {
        "method": POSTERIOR_METHOD if order == "posterior" else row.method,  # It is hindsight.
        "pred_delta": clip_price(before + change) - before,
        "null_weight": (row.null_weight or 0) / total if total else 1.0,
        "news": (),
    }
    return row.model_copy(update=update)
