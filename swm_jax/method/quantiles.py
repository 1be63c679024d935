"""A price's distribution as a row of its quantiles, and the ways to reshape such a row.

Axes: L levels.
"""

from typing import Any

import numpy as np

# A range of any whole percentage ends on two of these levels.
_TAIL = np.array([0.0005, 0.001, 0.0025])
LEVELS = np.concatenate([_TAIL, np.arange(1, 200) / 200, 1 - _TAIL[::-1]])
# The price at each level stands for all of the levels that are nearest to it.
CHANCES = np.diff((LEVELS[:-1] + LEVELS[1:]) / 2, prepend=0, append=1)
MIDDLE = len(LEVELS) // 2
NOISE = np.log(LEVELS / (1 - LEVELS))  # A logistic distribution.

EDGE = 0.005  # This much room at each end keeps the log-odds of 0 and 1 finite.
_TINY = 1e-12


def log_odds(price: Any) -> Any:
    price = np.clip(price, EDGE, 1 - EDGE)
    return np.log(price / (1 - price))


def stretched(price: Any) -> Any:
    """These are log-odds that still tell apart the prices within `EDGE` of 0 or 1."""
    return np.log((price + EDGE) / (1 - price + EDGE))


def unstretched(odds: Any) -> Any:
    return np.clip(0.5 + (0.5 + EDGE) * np.tanh(odds / 2), 0, 1)


def deviations(rows: np.ndarray) -> np.ndarray:
    """Returns how far each quantile lies from the median, in log-odds. [..., L] -> [..., L]"""
    return stretched(rows) - stretched(rows[..., MIDDLE, None])


def centred(prices: np.ndarray, chances: np.ndarray, mean: Any) -> np.ndarray:
    """Draws all prices towards 0, or all towards 1, until they have this mean. [..., n], [n]"""
    now, mean = (prices @ chances)[..., None], np.asarray(mean)[..., None]
    lowered = prices * mean / np.maximum(now, _TINY)
    raised = 1 - (1 - prices) * (1 - mean) / np.maximum(1 - now, _TINY)
    return np.where(mean < now, lowered, raised).clip(0, 1)


def reshaped(row: np.ndarray, means: Any, more: Any) -> np.ndarray:
    """Moves a row to each of the means, and adds `more` deviations, as independent errors add up.

    [L], [...], [..., L] -> [..., L]
    """
    shifts = np.asarray(stretched(means) - stretched(row @ CHANCES))[..., None]
    away = np.sign(NOISE) * np.hypot(deviations(row), more)
    return centred(unstretched(stretched(row[MIDDLE]) + shifts + away), CHANCES, means)


def through(lower: float, upper: float, mean: float) -> np.ndarray:
    """Returns a row with this 80% range, and as nearly as that allows, this mean. [L]"""
    ends, is_inside = stretched(np.array([lower, upper])), abs(LEVELS - 0.5) < 0.399
    row = unstretched(ends.mean() + np.ptp(ends) / 2 * NOISE / np.log(9))
    chances, width = CHANCES[is_inside], max(upper - lower, _TINY)
    # The prices inside the range make up whatever the mean lacks.
    shares = ((row[is_inside] - lower) / width).clip(0, 1)
    wanted = (shares @ chances + (mean - row @ CHANCES) / width) / chances.sum()
    row[is_inside] = lower + width * centred(shares, chances / chances.sum(), np.clip(wanted, 0, 1))
    return row.clip(0, 1)
