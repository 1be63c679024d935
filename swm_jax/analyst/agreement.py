"""Fits the mixtures of one event's markets to each other."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from swm_jax.corpus.events import Event, Group, coherent
from swm_jax.method.forecast import Forecast
from swm_jax.method.mixture import Mixture


def agreeing(own: Sequence[Mixture], event: Event | None) -> list[Mixture]:
    """News that is the cause for any of these markets is so for all, since they are tied.

    So they all get the largest weight, and their prices if it is the cause are made coherent. The
    expected prices lie between those and the prices with no news, so they are coherent too.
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
    if not (weight := max(x.weight for x in own)):
        return own
    alone = quiet + [x.weight / weight * (x.given().change - x.drift) for x in own]
    after = coherent(quiet, alone.clip(0, 1), event)
    return [x.caused(weight, mean) for x, mean in zip(own, after.tolist(), strict=True)]


def agreeing_forecasts(group: Group, own: Mapping[str, Forecast]) -> dict[str, Forecast]:
    """The forecasts are by their markets' ids. A market that has none only follows the others."""
    found = [own.get(state.market_id) for state in group.states]
    mixtures = [
        (x and x.mixture) or Mixture.still(state.last.p)
        for state, x in zip(group.states, found, strict=True)
    ]
    return {
        state.market_id: x.read(new, x.outlook.point, x.outlook.level, x.outlook.due)
        for state, x, new in zip(group.states, found, agreeing(mixtures, group.event), strict=True)
        if x and x.outlook and group.states[1:]
    }
