"""Fits the answers for one event's markets to each other.

The markets that steer an event depend only on the event and the news, so that a market has one
answer however it was asked for.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from swm_jax.corpus.events import Event, Group, coherent
from swm_jax.inference.predictor import Predictor
from swm_jax.method.forecast import Forecast
from swm_jax.method.mixture import Mixture
from swm_jax.method.types import Query, State
from swm_jax.models.related import Related

SERIOUS = 0.02  # A market that is nearer to 0 or 1 is all but decided.
LONG_SHOTS, RUNGS = 5, 40  # Only so many of a race's or a ladder's decided markets steer it.
FITTED = "This forecast was fitted to those of its event's other markets, whose news moves it too."


def is_serious(state: State) -> bool:
    return SERIOUS <= state.last.p <= 1 - SERIOUS


def followers(group: Group, *headlines: Sequence[str]) -> frozenset[State]:
    """Returns the decided markets that are not among the nearest to any of the lists of headlines.

    A race's favourite always steers it, however sure it is.
    """
    is_race = bool(group.event and group.event.exclusive)
    decided = [x for x in group.states if not (is_serious(x) or (is_race and x.last.p > 0.5))]
    most = LONG_SHOTS if is_race else RUNGS
    if not decided[most:]:
        return frozenset()
    if not any(headlines):
        return frozenset(decided)
    related = Related([state.question for state in decided])
    nearest = {i for each in headlines for i in related.ranked(each)[:most]}
    return frozenset(state for i, state in enumerate(decided) if i not in nearest)


def agreeing(own: Sequence[Mixture], event: Event | None) -> list[Mixture]:
    """News that is the cause for one of these markets is so for all, since they are tied.

    So they all get one weight, and their prices if it is the cause are made coherent. The expected
    prices lie between those and the prices with no news, so they are coherent too.
    """
    if not (event and own[1:]):
        return list(own)
    # A calibration lets each market drift alone, so the prices with no news are fitted first.
    before, drifted = np.array([(x.price, x.quiet.mean) for x in own]).T
    quiet = coherent(before, drifted, event)
    own = [
        replace(x, usual=(x.usual + change).clip(0, 1), drift=x.drift + change).possible()
        for x, change in zip(own, (quiet - drifted).tolist(), strict=True)
    ]
    moves = np.array([x.weight * (x.given().change - x.drift) for x in own])
    # The weight is that of the market that moves most, unless another's move needs more.
    _, weight = max(zip(abs(moves), (x.weight for x in own), strict=True))
    room = np.where(moves > 0, 1 - quiet, quiet).clip(1e-12)
    if not (weight := min(max(weight, float((abs(moves) / room).max())), 1.0)):
        return own
    after = coherent(quiet, (quiet + moves / weight).clip(0, 1), event)
    return [x.caused(weight, mean) for x, mean in zip(own, after.tolist(), strict=True)]


def forecast_together(
    predictor: Predictor,
    groups: Iterable[Group],
    queries: Mapping[str, Query],
    wanted: Collection[str],
    **options: Any,
) -> dict[str, tuple[Forecast, Forecast]]:
    """Returns each wanted market's own forecast, and the one that agrees with its group.

    All goes by the markets' ids. A market with no query or no readable answer only follows.
    """
    following: dict[Group, set[str]] = {}
    for group in groups:
        news = (queries[x.market_id].news for x in group.states if x.market_id in queries)
        texts = sorted({item.article for items in news for item in items})
        following[group] = {state.market_id for state in followers(group, texts)}
    unread = set().union(*following.values()).difference(wanted)
    asked = (query.only(()) if key in unread else query for key, query in queries.items())
    own = dict(zip(queries, predictor.forecast_many(asked, **options), strict=True))
    fitted = dict(own)
    for group in (group for group in following if group.states[1:]):
        mixtures = []
        for state in group.states:
            found = own.get(state.market_id)
            mixture = (found and found.mixture) or Mixture.still(state.last.p)
            mixtures.append(mixture.quiet if state.market_id in following[group] else mixture)
        for state, new in zip(group.states, agreeing(mixtures, group.event), strict=True):
            if state.market_id in wanted and (x := own[state.market_id]).outlook:
                y = x.read(new, x.outlook.point, x.outlook.level, x.outlook.due)
                fitted[state.market_id] = y.noting(*[FITTED] * (abs(y.price - x.price) >= 5e-4))
    return {key: (own[key], fitted[key]) for key in wanted}
