"""Makes the answers for one event's markets agree with each other.

A model answers for one market at a time, so its answers may add up to more than certainty, or make
"by March" likelier than "by June".
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from swm_jax.method.types import State

_TINY = 1e-9
_MAX_ROUNDS = 200


class Event(NamedTuple):
    """How an event's markets depend on each other. The numbers are places among its prices."""

    exclusive: tuple[int, ...] = ()  # At most one of these can happen.
    ladders: tuple[tuple[int, ...], ...] = ()  # In each, a market implies the one before it.


@dataclass(frozen=True, eq=False)
class Group:
    """Markets whose prices are tied to each other, or a market that stands alone."""

    states: Sequence[State]
    event: Event | None = None  # A typed market has none, as it is in no corpus.

    @classmethod
    def alone(cls, state: State) -> Self:
        return cls([state], Event())


def coherent(before: np.ndarray, own: np.ndarray, event: Event) -> np.ndarray:
    """Returns prices near the markets' `own` answers that the event allows.

    `before` has the prices with no news. Answers that already agree are returned as they are.
    """
    after, exclusive = np.array(own, float), list(event.exclusive)
    if exclusive:
        after[exclusive] = _keeping_the_total(before[exclusive], own[exclusive])
    # A market can be in two ladders, by its deadline and by its threshold, so they take turns.
    for _ in range(_MAX_ROUNDS):
        earlier = after.copy()
        for rungs in map(list, event.ladders):
            after[rungs] = _in_order(before[rungs], after[rungs])
        if np.allclose(after, earlier, rtol=0, atol=_TINY):
            break
    return after


def _keeping_the_total(before: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Rises first take what the falls give up.

    What is left of a move then multiplies that outcome's odds. So it draws on all of the others,
    and on the remainder, in proportion to their prices. A rise that the falls paid for in full is
    set aside first, or a long shot's small rise would win it much of what the favourites give up.
    """
    change = own - before
    rises, falls = change.clip(0, None), -change.clip(None, 0)
    if not (larger := max(rises.sum(), falls.sum())):
        return own
    settled = before + (rises * falls.sum() - falls * rises.sum()) / larger
    # The remainder is the chance that the prices leave for outcomes that are not listed.
    rest = max(1 - before.sum(), _TINY)
    paid = rises * (falls.sum() > rises.sum())
    total, own, settled = before.sum() + rest - paid.sum(), own - paid, settled - paid
    sizes = own * (total - settled) / np.maximum(total - own, _TINY)
    return np.minimum(total * sizes / (sizes.sum() + rest) + paid, 1)


def _in_order(before: np.ndarray, own: np.ndarray) -> np.ndarray:
    """A market that moved pushes those that did not. Disorder in `before` may stay, not grow."""
    from scipy.optimize import isotonic_regression

    allowed = np.append(0, np.diff(before).clip(0, None).cumsum())
    if (np.diff(own - allowed) <= _TINY).all():
        return own
    fit = isotonic_regression(own - allowed, weights=abs(own - before) + _TINY, increasing=False)
    return (fit.x + allowed).clip(0, 1)
