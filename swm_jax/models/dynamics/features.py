"""What the dynamics read of a history of daily prices.

Axes: N states, W prices in a window, F features.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from swm_jax.method.quantiles import log_odds
from swm_jax.method.sampling import WINDOW
from swm_jax.method.types import Price

TICK, COARSE_TICK = 0.0005, 0.005  # Midpoints move in steps of these sizes.
NEAR_AN_END = 0.05


def windows_of(histories: Sequence[Sequence[Price]]) -> np.ndarray:
    """Returns each history's latest prices, with NaN in front if it is short. [N, W]"""
    windows = np.full((len(histories), WINDOW), np.nan)
    for window, history in zip(windows, histories, strict=True):
        window[-len(history[-WINDOW:]) :] = [price.p for price in history[-WINDOW:]]
    return windows


def volatility(windows: np.ndarray, changes: int = WINDOW - 1) -> np.ndarray:
    """Returns the mean size of the latest changes. One that is unknown counts as usual. [N]"""
    sizes, price = abs(np.diff(windows))[:, -changes:], windows[:, -1:]
    return np.where(np.isnan(sizes), 0.09 * price * (1 - price), sizes).mean(axis=1)


def features(windows: np.ndarray, days: np.ndarray) -> np.ndarray:
    """[N, W], [N] -> [N, F]. Each feature is of the order of 1."""
    price, odds = windows[:, -1], log_odds(windows)
    steps = np.diff(odds)
    known = np.isfinite(steps)
    since = [odds[:, -1] - odds[:, -1 - back] for back in (1, 2, 3, 7, WINDOW - 1)]
    since += [odds[:, -1] - end(odds, axis=1) for end in (np.nanmin, np.nanmax, np.nanmean)]
    columns = [
        np.log(days) - 1.5,
        odds[:, -1] / 3,
        np.log(TICK + np.minimum(price, 1 - price)) / 2 + 1.5,
        2 * price - 1,
        known.mean(axis=1),
        2 * (abs(np.diff(windows)) < TICK / 2).mean(axis=1),
        *(np.log(TICK + volatility(windows, n)) / 2 + 2.5 for n in (1, 3, 7, WINDOW - 1)),
        *np.arcsinh(5 * np.nan_to_num(since)) / 2,
    ]
    return np.column_stack(columns)


def ticks(windows: np.ndarray) -> np.ndarray:
    """Returns the step in which each market has been moving, of the two usual ones. [N, 1]"""
    steps = np.diff(windows) / COARSE_TICK
    is_coarse = (abs(steps - steps.round()) < 1e-6).all(axis=1) & is_central(windows[:, -1])
    return np.where(is_coarse, COARSE_TICK, TICK)[:, None]


def is_central(price: Any) -> Any:
    """The price is a number, or an array of them."""
    return (price >= NEAR_AN_END) & (price <= 1 - NEAR_AN_END)
