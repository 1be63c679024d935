"""Dynamics that were fitted on a corpus: a few small networks, and a conformal correction.

Axes: N states, W prices in a window, E networks, K fitted levels, H anchor horizons, F features.
"""

from collections.abc import Sequence
from datetime import date
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator
from scipy.special import ndtri

from swm_jax.corpus.horizons import MAX_HORIZON
from swm_jax.method.sampling import WINDOW
from swm_jax.method.types import State
from swm_jax.models.dynamics.features import TICK, features, is_central, ticks, windows_of
from swm_jax.support.errors import Location
from swm_jax.support.files import atomic, check_output, json_kind

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 2  # Version 1 has no `settling`.
DYNAMICS = json_kind("fitted dynamics", "kind", "corrections")
LEVELS = np.array([0.005, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975, 0.995])
HORIZONS = (1, 3, 7, 14, MAX_HORIZON)  # The correction is measured at these, and interpolated.
_MIDDLE = len(LEVELS) // 2

Matrices = list[list[list[float]]]


class FittedDynamics(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")

    format_version: int = FORMAT_VERSION
    kind: Literal["dynamics"] = "dynamics"
    last_day: date  # The day of the latest price that it was fitted on.
    markets: int
    days: int  # The number of states that it was fitted on.
    # For each anchor horizon, how the 90% intervals did on markets that a network had not seen.
    held_out: list[dict[str, float]]
    layers: list[Matrices]  # Each is [E, inputs + 1, outputs], and its last row is the bias.
    # The first is for prices near 0 or 1, which would otherwise hide errors in the rest. [2, H, K]
    corrections: Matrices
    # The least chance, for each day ahead, that a market has settled at 0 or 1.
    settling: float = Field(0, ge=0, le=1, exclude_if=lambda chance: not chance)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        try:
            shape = self._fitted(np.full((1, WINDOW), 0.5), np.ones(1)).shape
        except (ValueError, IndexError):
            shape = ()
        if shape != (1, len(LEVELS)):
            raise ValueError("These numbers are incomplete. Run `swm calibrate --corpus` again.")
        return self

    def save(self, file: Location) -> None:
        check_output(Path(file), DYNAMICS)
        with atomic(Path(file)) as temporary:
            temporary.write_text(self.model_dump_json() + "\n")

    def to_frame(self) -> "pd.DataFrame":
        """Returns the 90% intervals' scores on held-out markets, with a row for each horizon."""
        import pandas as pd

        return pd.DataFrame(self.held_out).astype({"horizon": int, "n": int})

    def quantiles(
        self, states: Sequence[State], days: Sequence[float], levels: Sequence[float]
    ) -> np.ndarray:
        windows = windows_of([state.history for state in states]).repeat(len(days), axis=0)
        found = self.of_windows(windows, np.tile(np.array(days, float), len(states)), levels)
        return found.reshape(len(states), len(days), len(levels))

    def of_windows(
        self, windows: np.ndarray, days: np.ndarray, levels: Sequence[float]
    ) -> np.ndarray:
        """[N, W], [N] -> [N, levels]"""
        price = windows[:, -1:]
        changes = self._fitted(windows, days.clip(1, MAX_HORIZON)) - price
        changes *= np.sqrt(np.maximum(days / MAX_HORIZON, 1))[:, None]
        # The ends of the price's range stand in for the levels beyond those that were fitted.
        known = np.hstack([-price, changes.clip(-price, 1 - price), 1 - price])
        changes = known @ _between_levels(tuple(levels))
        # Many days are exactly flat, so an end that is under half a tick away is the last price.
        tick = ticks(windows)
        found = np.maximum.accumulate(price + tick * (changes / tick).round(), axis=1).clip(0, 1)
        return with_payouts(found, np.array(levels), price, self.settling * days[:, None])

    def _fitted(self, windows: np.ndarray, days: np.ndarray) -> np.ndarray:
        *layers, corrections = self._arrays
        price = windows[:, -1]
        raw = network_quantiles(layers, features(windows, days), price).mean(axis=0)
        shares = _interpolation(np.log(days), np.log(HORIZONS))
        own = np.einsum("NH,NHK->NK", shares, corrections[is_central(price).astype(int)])
        return np.sort(raw + own * spread(raw), axis=1)

    @cached_property
    def _arrays(self) -> list[np.ndarray]:
        return [np.array(each) for each in (*self.layers, self.corrections)]


def network_quantiles(layers: Sequence[Any], x: Any, price: Any, xp: Any = np) -> Any:
    """Returns each network's quantiles of the price. `xp` is NumPy or jax.numpy. [E, N, K]

    The outputs are the median's shift in log-odds, and the logarithms of the gaps between
    neighbouring quantiles, so the quantiles can neither cross nor leave the range of a price.
    """
    for i, layer in enumerate(layers):
        x = (xp.tanh(x) if i else x) @ layer[:, :-1] + layer[:, -1:]
    climbed = xp.cumsum(xp.exp(xp.minimum(x - 2, 3)), axis=-1)
    shift = climbed - climbed[..., _MIDDLE, None] + 0.1 * x[..., :1]
    start = xp.clip(price, TICK, 1 - TICK)[..., None]
    moved = 0.5 + 0.5 * xp.tanh((xp.log(start / (1 - start)) + shift) / 2)
    return xp.clip(price[..., None] + moved - start, 0, 1)


def with_payouts(quantiles: np.ndarray, levels: np.ndarray, price: Any, chance: Any) -> np.ndarray:
    """Moves so much of the chance from the tails to 0 and 1, in the shares that the price gives.

    Prices seldom show that a deadline is near, so any market may be about to settle. The
    quantiles in between stay as they are. [N, levels], [levels], [N, 1], [N, 1] -> [N, levels]
    """
    chance = np.minimum(chance, 1)
    pays_no, pays_yes = levels < chance * (1 - price), 1 - levels < chance * price
    return np.where(pays_no, 0, np.where(pays_yes, 1, quantiles))


def spread(quantiles: np.ndarray) -> np.ndarray:
    """Returns the unit of a correction, which is about the 80% interval's width. [N, 1]"""
    return TICK + quantiles[:, _MIDDLE + 2, None] - quantiles[:, _MIDDLE - 2, None]


@lru_cache(maxsize=16)
def _between_levels(levels: tuple[float, ...]) -> np.ndarray:
    """Returns the weights of 0, the fitted quantiles and 1 in each level. [K + 2, levels]"""
    return _interpolation(ndtri(levels), [-6, *ndtri(LEVELS), 6]).T


def _interpolation(at: Any, knots: Any) -> np.ndarray:
    """Returns the weights that interpolate linearly between the knots. [at, knots]"""
    return np.column_stack([np.interp(at, knots, unit) for unit in np.eye(len(knots))])
