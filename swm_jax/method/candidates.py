"""Which of a query's news items a model gets to weigh. Scores and targets play no part in it."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Literal, get_args

import numpy as np

from swm_jax.method.sampling import draw
from swm_jax.method.types import NewsItem, Query, Transition
from swm_jax.support.errors import SwmError, expected

log = logging.getLogger(__name__)

Cutoff = Literal["target", "last-price"]

_REASONS = {
    "late": "published at or after the cutoff",
    "undated": "with no published_at, which counts as late",
    "empty": "with no title and no description",
    "duplicate": "repeating another item's text",
    "over_limit": "beyond max_news, picked at random (set max_news to 0 to weigh them all)",
}


@dataclass(frozen=True)
class NewsPolicy:
    cutoff: Cutoff | None = None  # News must be before this. None means the models' own cutoff.
    max_news: int = 0  # If there are more candidates, a random sample is taken. 0 keeps all.
    seed: int = 0
    max_effects: int = 0  # Only this many of the heaviest items get an effect. 0 gives all one.

    def __post_init__(self) -> None:
        if self.cutoff not in (None, *get_args(Cutoff)):
            raise SwmError(f"Use 'target' or 'last-price', not {self.cutoff!r}.", field="cutoff")
        for name in ("max_news", "max_effects"):
            if not isinstance(limit := getattr(self, name), Integral) or limit < 0:
                raise SwmError("Give a positive whole number, or 0 for no limit.", field=name)

    @property
    def news_cutoff(self) -> Cutoff:
        """The cutoff, which is the paper's unless the user or a model has set one."""
        return self.cutoff or "target"


PAPER_POLICY = NewsPolicy(max_news=30)


def checked_policy(policy: NewsPolicy | None) -> NewsPolicy:
    remedy = 'Write it as NewsPolicy(cutoff="last-price").'
    return NewsPolicy() if policy is None else expected(NewsPolicy, policy, remedy, "policy")


@dataclass(frozen=True)
class Candidates:
    indices: list[int]  # Their places in the query's news, in ascending order.
    dropped: Counter[str] = field(default_factory=Counter)  # How many were left out, by reason.


def choose_candidates(query: Query, policy: NewsPolicy) -> Candidates:
    cutoff = query.t if policy.news_cutoff == "target" else query.state.last.t
    dropped: Counter[str] = Counter()
    in_time = []
    for i, item in enumerate(query.news):
        published = item.published
        if not item.article:
            dropped["empty"] += 1
        elif published is None:
            dropped["undated"] += 1
        elif published >= cutoff:
            dropped["late"] += 1
        else:
            in_time.append((published, item.article, i))

    earliest: dict[str, int] = {}
    for *_, i in sorted(in_time):
        earliest.setdefault(_identity(query.news[i]), i)
    dropped["duplicate"] = len(in_time) - len(earliest)

    # The sample goes by text and not by place, because some files list the attributed items first.
    def lot(text: str) -> bytes:
        return draw(policy.seed, f"{query.t:.0f}", text)

    drawn = sorted(earliest, key=lot)[: policy.max_news or None]
    dropped["over_limit"] = len(earliest) - len(drawn)
    return Candidates(sorted(earliest[text] for text in drawn), +dropped)


def worth_reading(
    weights: np.ndarray, max_items: int | None, min_odds: float, max_effects: int = 0
) -> list[int]:
    """Returns the indices of the heaviest items, within the model's limit and the user's.

    A model with a limit of its own is slow, so it also skips items that can hardly matter.
    """
    least = 0 if max_items is None else min_odds * weights[-1]
    heaviest = np.argsort(-weights[:-1], kind="stable")[:max_items][: max_effects or None]
    return sorted(i for i in heaviest.tolist() if weights[i] >= least)


def candidate_scores(transition: Transition, indices: list[int]) -> list[float] | None:
    """Returns the chosen items' scores. An item that was listed several times takes its highest."""
    scores = transition.scores
    if scores is None:
        return None
    best: dict[str, float] = {}
    for text, score in zip(map(_identity, transition.news), scores, strict=True):
        best[text] = max(score, best.get(text, 0.0))
    return [best[_identity(transition.news[i])] for i in indices]


def dropped_notes(dropped: Mapping[str, int]) -> list[str]:
    return [f"News items left out: {n} {_REASONS[reason]}." for reason, n in dropped.items()]


def report_dropped(dropped: Mapping[str, int]) -> None:
    for note in dropped_notes(dropped):
        log.warning("%s", note)


def _identity(item: NewsItem) -> str:
    return item.article.casefold()
