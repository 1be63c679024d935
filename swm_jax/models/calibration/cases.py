"""The numbers that a calibration reads from a forecast, and the past cases it is fitted on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from swm_jax.corpus.horizons import horizon_of
from swm_jax.method.mixture import Mixture
from swm_jax.method.sampling import WINDOW, recent_changes
from swm_jax.method.types import Price, Transition
from swm_jax.support.times import DAY

MIN_GROUPS = 5  # Cross-validation needs at least this many groups of cases.


class Signals(NamedTuple):
    """Holds numbers for one forecast, or arrays for many. None of them depends on the target."""

    price: Any
    last_change: Any
    volatility: Any  # The mean size of the recent changes.
    known: Any  # The history's number of changes, as a share of a full window's.
    null_weight: Any
    # The weighted mean and median of the effects, where no news has an effect of 0.
    mean: Any
    median: Any

    @classmethod
    def of(cls, history: Sequence[Price], mixture: Mixture | None = None) -> "Signals":
        """Reads the signals. Without a mixture, they are those of a day with no news."""
        changes = recent_changes(history)
        last, volatility = (changes[-1], abs(changes).mean()) if changes.size else (0.0, 0.0)
        news = (1.0, 0.0, 0.0)
        if mixture and mixture.parts:
            weights = [1 - mixture.weight, *(part.weight for part in mixture.parts)]
            effects = [0, *(part.effect for part in mixture.parts)]
            median = np.quantile(effects, 0.5, weights=weights, method="inverted_cdf")
            news = (weights[0], mixture.change, float(median))
        return cls(history[-1].p, last, volatility, changes.size / (WINDOW - 1), *news)

    @property
    def prices(self) -> np.ndarray:
        """The three terms that the drift is linear in, with shape [..., 3].

        Each changes its sign if Yes and No are swapped, so the drift does too.
        """
        side = self.price - 0.5
        return np.stack([self.last_change, side, self.volatility * side], axis=-1)


class Case(NamedTuple):
    """One past transition: its signals, and the change that really followed."""

    signals: Signals
    delta: float
    event: str
    t: float
    # The models' own forecast, if they made one without having trained on it. Other cases cannot
    # teach how far to trust the news.
    mixture: Mixture | None
    horizon: int = 1

    @classmethod
    def of(cls, transition: Transition, mixture: Mixture | None = None) -> "Case":
        assert transition.delta is not None, "Transitions with no target price are left out."
        signals = Signals.of(transition.history, mixture)
        facts = transition.delta, transition.event_id, transition.t
        return cls(signals, *facts, mixture, horizon_of(transition.step))


class Cases(NamedTuple):
    """Holds many cases as arrays."""

    signals: Signals
    delta: np.ndarray
    # The cases of one event or week move together, so a fold takes all of a group or none of it.
    group: np.ndarray
    held_out: np.ndarray

    @classmethod
    def of(cls, cases: Sequence[Case]) -> "Cases":
        signals, delta, events, times, mixtures, _ = zip(*cases, strict=True)
        groups = [int(t // (7 * DAY)) for t in times] if has_few_events(cases) else events
        numbers = np.unique(np.array(groups, object), return_inverse=True)[1]
        held_out = np.array([mixture is not None for mixture in mixtures])
        return cls(Signals(*np.array(signals).T), np.array(delta), numbers, held_out)

    def where(self, mask: np.ndarray) -> "Cases":
        signals = Signals(*(values[mask] for values in self.signals))
        return Cases(signals, self.delta[mask], self.group[mask], self.held_out[mask])


def has_few_events(cases: Sequence[Case]) -> bool:
    """Returns whether there are too few events to cross-validate by.

    Cases are then grouped by week, so that even a single market can be calibrated.
    """
    events = {case.event for case in cases if case.mixture} or {case.event for case in cases}
    return len(events) < MIN_GROUPS
