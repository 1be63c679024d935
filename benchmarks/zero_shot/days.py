"""Reads the labelled real days that `zero-shot` is fitted and scored on."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from swm_jax.analyst.brief.moves import LARGE_MOVE
from swm_jax.corpus.records import read_transitions
from swm_jax.method.candidates import NewsPolicy, candidate_scores, choose_candidates
from swm_jax.method.sampling import JUMP_Z
from swm_jax.method.types import Query, Transition

CAUSE = 0.5  # A day has a cause if the teacher gave its best item at least this score.


class Day(NamedTuple):
    query: Query
    scores: np.ndarray
    price: float  # The price that followed.
    event: str
    is_large: bool


class Caused(NamedTuple):
    """Holds the days that had a cause. Each query has only that item."""

    queries: list[Query]
    before: np.ndarray
    after: np.ndarray
    events: list[str]


def is_large(day: Transition) -> bool:
    return abs(day.delta or 0) >= LARGE_MOVE - 1e-9 and getattr(day, "z_score", 0) > JUMP_Z


def fitted_files(data: Path) -> list[Path]:
    return [data / "train.jsonl", data / "valid.jsonl"]


def labelled_days(files: Iterable[Path]) -> list[Day]:
    """Returns the labelled days that have news and a target price, in time order."""
    days = []
    for t in (transition for file in files for transition in read_transitions(file)):
        chosen = choose_candidates(t.query, NewsPolicy(max_news=0)).indices
        if (scores := candidate_scores(t, chosen)) and t.target and t.target.p is not None:
            query = t.query.only(chosen)
            days.append(Day(query, np.array(scores), t.target.p, t.event_id, is_large(t)))
    return sorted(days, key=lambda day: day.query.t)


def caused_days(days: Sequence[Day]) -> Caused:
    days = [day for day in days if day.scores.max() >= CAUSE]
    return Caused(
        [day.query.only([int(day.scores.argmax())]) for day in days],
        np.array([day.query.state.last.p for day in days]),
        np.array([day.price for day in days]),
        [day.event for day in days],
    )
