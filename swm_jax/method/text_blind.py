"""The control for hindsight: a rule that gives every headline the effect a + b × (price − 0.5).

The posterior says on which days a price moved, and so does keeping to the attributed transitions.
On those days even this rule beats no change, so only a gain over it can come from reading.

Axes: N transitions, E events.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from swm_jax.method.intervals import Bootstrap, Estimate, as_json

_STORED = ("text_blind", "minus_blind", "minus_blind_lower", "minus_blind_upper")


def blind_changes(
    price: np.ndarray, weight: np.ndarray, true: np.ndarray, events: Sequence[str] | np.ndarray
) -> np.ndarray:
    """Returns the rule's forecasts when it is fitted on other events, and on all events. [2, N]

    `weight` is each forecast's total weight on news. Least squares fits the forecast, weight ×
    effect, and not the effect, so that a model cannot win merely by scaling its effects up.
    """
    z, (names, event) = price - 0.5, np.unique(events, return_inverse=True)
    terms = weight * np.stack([weight, weight * z, weight * z * z, true, true * z])
    own = np.stack([np.bincount(event, x, len(names)) for x in terms])  # [5, E]
    total = own.sum(axis=1, keepdims=True)
    tiny = 1e-10 * total[0]  # Subtracting an event's sums leaves rounding errors below this.

    def changes(sums: np.ndarray) -> np.ndarray:
        ww, wwz, wwzz, wy, wyz = sums
        ww = np.where(ww > tiny, ww, np.inf)  # With nothing to learn from, it predicts no change.
        spread = wwzz - wwz * wwz / ww
        b = (wyz - wwz * wy / ww) / np.where(spread > tiny, spread, np.inf)
        a = (wy - b * wwz) / ww
        return np.clip(price + weight * (a + b * z), 0, 1) - price

    return np.stack([changes((total - own)[:, event]), changes(total)])


def blind_scores(bootstrap: Bootstrap, predicted: np.ndarray, blind: np.ndarray) -> dict[str, Any]:
    """Returns the rule's metrics, and the paired `difference` of `predicted` from them.

    Leaving an event out is a small but steady handicap, which the same rule with good constants
    would "clearly" beat. So each interval also covers the difference from the fit on all events.
    A poor fit may lose to no change, so a `clear_gain` must beat that too. For several seeds,
    `predicted` is [seeds, N] and `blind` is [2, seeds, N].
    """
    held_out, whole = (bootstrap.estimates(predicted, changes) for changes in blind)
    difference = {name: _covering(held_out[name], whole[name]) for name in held_out}
    gains = [(difference["mase"].upper, 0), (bootstrap.estimates(predicted)["mase"].upper, 1)]
    return as_json(bootstrap.estimates(blind[0])) | {
        "difference": as_json(difference),
        "clear_gain": all(upper is not None and upper < mark - 1e-9 for upper, mark in gains),
    }


def as_stored(control: Mapping[str, Any]) -> dict[str, dict[str, float | None]]:
    """Regroups the MASE and the correlation for a run's log and card, which hold only numbers."""
    found = {n: (control[n], *Estimate.of(control["difference"], n)) for n in ("mase", "corr")}
    return {side: {n: found[n][i] for n in found} for i, side in enumerate(_STORED)}


def stored_control(scores: Mapping[str, float], name: str) -> tuple[float, Estimate] | None:
    """Returns a validation's control and the difference from it. Earlier runs recorded neither."""
    value, *difference = (scores.get(f"{side}_{name}") for side in _STORED)
    return None if value is None else (value, Estimate(*difference))


def _covering(estimate: Estimate, other: Estimate) -> Estimate:
    if None in (*estimate, *other):
        return estimate
    ends = np.array([*estimate[1:], *other[1:]])
    return Estimate(estimate.value, float(ends.min()), float(ends.max()))
