"""Conformal quantiles, which are built from the errors of past forecasts.

Each error is divided by a scale that says how uncertain its forecast was. A new forecast's
quantiles are then its own scale times those of the scaled errors.
"""

import math
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, NonNegativeFloat

from swm_jax.method.metrics import DEAD_BAND
from swm_jax.method.mixture import clip_price
from swm_jax.method.quantiles import LEVELS, MIDDLE
from swm_jax.models.calibration.cases import Cases, Signals

FLOOR = 0.003  # The scale is at least this, because a market that has stood still can still move.
MAX_ERRORS = 9999  # More errors than this are thinned evenly by rank, to keep the file small.
TICK = 0.001  # Even a market that has never moved may move by this, one day in ten.

Errors = Annotated[tuple[float, ...], AfterValidator(lambda x: tuple(sorted(x)))]


class Band(BaseModel):
    """The scaled errors of past forecasts, and the numbers that define the scale."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")

    usual_volatility: NonNegativeFloat  # This stands in for the changes that a short history lacks.
    spread: NonNegativeFloat = 0.0  # Stored files have this. A mixture has the effects' own spread.
    # These are the median's scaled errors, on days that moved and on flat ones.
    moved: Errors = ()
    still: Errors = ()

    def scale(self, signals: Signals) -> Any:
        """Returns how large an error to expect, up to a constant factor."""
        known = signals.known
        return FLOOR + known * signals.volatility + (1 - known) * self.usual_volatility

    def row(self, signals: Signals, median: float) -> np.ndarray:
        """Returns the price's quantiles around a median change. [levels]

        On days like the fitted ones, no more than its share of the outcomes falls beyond each.
        """
        away = np.maximum(self.scale(signals) * self._away, TICK * (abs(LEVELS - 0.5) > 0.449))
        return (clip_price(signals.price + median) + np.sign(LEVELS - 0.5) * away).clip(0, 1)

    @property
    def highest_level(self) -> float:
        """The highest level that there are enough errors for. Above it, an interval is 0 to 1."""
        return 1 - 2 / (len(self.moved) + len(self.still) + 1)

    @cached_property
    def _away(self) -> np.ndarray:
        """How far the error at each level's conformal rank lies out from the median."""
        errors = np.sort([-math.inf, *self.moved, *self.still, math.inf])
        ranks = ((len(errors) - 1) * LEVELS[:MIDDLE]).round(9).astype(int)
        return np.concatenate([-errors[ranks], [0], errors[-1 - ranks[::-1]]])


def fit_band(cases: Cases, median: np.ndarray) -> Band:
    """`median` is each case's median change, as forecast out of fold."""
    known = cases.signals.known
    usual = float(known @ cases.signals.volatility / (known.sum() or 1))
    errors = (cases.delta - median) / Band(usual_volatility=usual).scale(cases.signals)
    ranks = np.linspace(0, len(errors) - 1, min(len(errors), MAX_ERRORS)).round().astype(int)
    kept = np.argsort(errors, kind="stable")[ranks]
    errors, still = errors[kept].round(5), abs(cases.delta[kept]) <= DEAD_BAND
    return Band(usual_volatility=usual, moved=errors[~still].tolist(), still=errors[still].tolist())
