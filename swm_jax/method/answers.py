"""Asking the models. Any object may be one, so their answers are checked here."""

from collections.abc import Iterable, Sequence

import numpy as np

from swm_jax.errors import SwmError
from swm_jax.method.protocols import Attributor, Remarking, Remarks, Rough, WorldModel, about
from swm_jax.records.types import Query


def ask_effects(world_model: WorldModel, queries: Sequence[Query]) -> list[np.ndarray]:
    """A query with no news needs no model."""
    asked = [query for query in queries if query.news]
    answers = iter(_checked(world_model, asked, world_model.effects(asked) if asked else [], 0))
    return [next(answers) if query.news else np.zeros(0) for query in queries]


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
    return world_model.ranges(query) if query.news and isinstance(world_model, Rough) else ()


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
