"""A supposition pins a market's price. The rest of its event follows by arithmetic.

Pins go by a market's place among the event's prices.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from swm_jax.corpus.events import Event
from swm_jax.method.mixture import Component, Mixture
from swm_jax.method.quantiles import LEVELS
from swm_jax.support.errors import SwmError

_TINY = 1e-9
_OUTCOMES = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}


def as_texts(given: Any) -> list[str]:
    """Takes "MARKET=yes", a list of those, or a mapping from markets to outcomes."""
    if isinstance(given, Mapping):
        given = [f"{market}={outcome}" for market, outcome in given.items()]
    elif not isinstance(given, list | tuple):
        given = [] if given is None else [given]
    texts = [text for x in given for text in (as_texts(x) if isinstance(x, Mapping) else [str(x)])]
    for text in texts:
        read_supposition(text)
    return texts


def read_supposition(text: str) -> tuple[str, float]:
    market, _, outcome = (part.strip() for part in text.rpartition("="))
    price = _OUTCOMES.get(outcome.casefold(), -1.0)
    if number := re.fullmatch(r"(\d+[.,]?\d*|[.,]\d+) ?([%¢]?)", outcome):
        price = float(number[1].replace(",", ".")) / (100 if number[2] else 1)
    if not (market and 0 <= price <= 1):
        raise SwmError(
            f"Cannot read {text[:80]!r}. Write MARKET=yes, MARKET=no, or a price as MARKET=0.8.",
            field="suppose",
        )
    return market, price


def contradicting(pins: Mapping[int, float], event: Event) -> list[int]:
    """Returns the places of pins that cannot all hold, or none."""
    rivals = [i for i in event.exclusive if pins.get(i)]
    if sum(pins[i] for i in rivals) > 1 + _TINY:
        return rivals
    for i in pins:
        for j in _implied(i, event):
            if pins.get(j, 1) < pins[i] - _TINY:
                return [i, j]
    return []


def pinned(own: Sequence[Mixture], pins: Mapping[int, float], event: Event) -> list[Mixture]:
    """A supposition is sure to be the cause, and puts all of its market's mass at one price."""
    after = _conditioned(np.array([x.mean for x in own]), pins, event).tolist()
    # Only a headline's effect is in doubt, and arithmetic adds none.
    mixtures = [
        replace(x, doubt=x.doubt * bool(x.parts)).caused(1, mean)
        for x, mean in zip(own, after, strict=True)
    ]
    for i, price in pins.items():
        part = Component(None, 1.0, price - own[i].quiet.mean, np.full(len(LEVELS), price))
        mixtures[i] = replace(mixtures[i], parts=(part,))
    return mixtures


def _conditioned(before: np.ndarray, pins: Mapping[int, float], event: Event) -> np.ndarray:
    """The outcomes that a pin does not tell apart keep their chances in proportion."""
    known, after = dict(pins), before.copy()
    if rivals := [i for i in event.exclusive if i in pins]:
        others = [i for i in event.exclusive if i not in pins]
        left, total = 1 - sum(pins[i] for i in rivals), before[list(event.exclusive)].sum()
        share = left / max(1 - before[rivals].sum(), _TINY)
        # Prices that add up to more than 1 must not come to add up to even more.
        most = (left + max(total - 1, 0)) / max(before[others].sum(), _TINY)
        after[others] *= min(share, most)
    # A market can be in two ladders, so what one settles is passed on to the other.
    waiting = list(event.ladders)
    while ladder := next((x for x in waiting if known.keys() & set(x)), None):
        waiting.remove(ladder)
        places = [-1, *(n for n, i in enumerate(ladder) if i in known), len(ladder)]
        ends = [(1.0, 1.0), *((before[i], known[i]) for i in ladder if i in known), (0.0, 0.0)]
        for (a, b), ((high, new_high), (low, new_low)) in zip(
            pairwise(places), pairwise(ends), strict=True
        ):
            for i in ladder[a + 1 : b]:
                between = np.clip((before[i] - low) / max(high - low, _TINY), 0, 1)
                known[i] = new_low + between * (new_high - new_low)
    after[list(known)] = list(known.values())
    for i, price in pins.items():
        implying = [j for j in range(len(after)) if i in _implied(j, event)]
        after[implying] = after[implying].clip(None, price)
        after[_implied(i, event)] = after[_implied(i, event)].clip(price)
    return after.clip(0, 1)


def _implied(place: int, event: Event) -> list[int]:
    """Returns the markets that must resolve Yes if this one does."""
    found = [place]
    for i in found:
        earlier = (x[x.index(i) - 1] for x in event.ladders if i in x[1:])
        found += [j for j in earlier if j not in found]
    return found[1:]
