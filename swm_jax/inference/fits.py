"""What past prices add to the models' answers: the dynamics, and any calibration."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Self

import numpy as np

from swm_jax.corpus.horizons import horizon_of, is_daily
from swm_jax.inference import caveats
from swm_jax.method.forecast import Forecast
from swm_jax.method.mixture import Mixture
from swm_jax.method.protocols import Dynamics
from swm_jax.method.quantiles import LEVELS
from swm_jax.method.types import Query, State
from swm_jax.models.calibration.calibration import Calibration
from swm_jax.models.calibration.cases import Signals
from swm_jax.models.dynamics.default import default_dynamics
from swm_jax.models.dynamics.plain import PlainBand
from swm_jax.support.cache import cache_key
from swm_jax.support.errors import SwmError
from swm_jax.support.times import DAY, day_of


@dataclass(frozen=True)
class Fits:
    calibration: Calibration | None = None
    dynamics: Dynamics | None = None  # None stands for the default ones.
    notes: tuple[str, ...] = ()  # These say what was left out.

    @property
    def last_day(self) -> date | None:
        """The day of the latest price that either was fitted on."""
        source = self.calibration.source if self.calibration else None
        days = source.last_target if source else None, getattr(self.dynamics, "last_day", None)
        return max(filter(None, days), default=None)

    def before(self, day: date) -> Self:
        """Leaves out whichever saw a price from `day` on."""
        fits = self
        if (until := Fits(None, self.dynamics).last_day) and until >= day:
            fits = replace(fits, dynamics=None, notes=(*fits.notes, caveats.LATER_RANGES))
        if (until := Fits(self.calibration).last_day) and until >= day:
            fits = replace(fits, calibration=None, notes=(*fits.notes, caveats.LATER_CALIBRATION))
        return fits

    def fair_to(self, state: State) -> Self:
        return self.before(day_of(state.last.t + DAY))

    def ranges_id(self, state: State) -> str:
        dynamics = self.dynamics or default_dynamics(state)
        if isinstance(dynamics, PlainBand) and not self.calibration:
            return "plain"
        return cache_key(repr(dynamics), repr(self.calibration)).hex()[:8]

    def usual(self, state: State, days: Sequence[int]) -> np.ndarray:
        """Returns the quantiles with no news. [days, levels]

        The dynamics know only daily prices. The plain band's single step suits any spacing.
        """
        dynamics = self.dynamics or default_dynamics(state)
        if not is_daily(state):
            dynamics, days = PlainBand(), [1] * len(days)
        found = np.asarray(dynamics.quantiles([state.blind], days, LEVELS.tolist()), float)
        is_whole = found.shape == (1, len(days), len(LEVELS))
        if not (is_whole and (np.diff(found, prepend=0, append=1) >= 0).all()):
            raise SwmError(
                f"{type(dynamics).__name__} must give an array [states, days, levels] of prices "
                "from 0 to 1, which do not fall as the level rises."
            )
        return found[0]

    def with_dynamics(self, query: Query, forecast: Forecast) -> Forecast:
        """Puts the models' mixture around the usual moves, which gives rough items their ranges."""
        if not forecast.mixture:
            return forecast
        days = horizon_of((query.t - query.state.last.t) / DAY)
        mixture = replace(forecast.mixture, usual=self.usual(query.state, [days])[0], days=days)
        news = tuple(
            replace(x, range=mixture.range(i)) if mixture.is_rough(i) else x
            for i, x in enumerate(forecast.news)
        )
        return replace(forecast, news=news, mixture=mixture)

    def calibrated(self, state: State, mixture: Mixture, on_jumps: bool = False) -> Mixture:
        """Applies as much of the calibration as suits the day."""
        if not self.calibration:
            return mixture
        if self.has_band(state, mixture.days, on_jumps):
            return self.calibration.apply(Signals.of(state.history), mixture)
        return self.calibration.mean.shrunk(mixture)

    def has_band(self, state: State, days: int, on_jumps: bool = False) -> bool:
        """Says whether the calibration's drift and band suit this horizon and this kind of day."""
        if not self.calibration or (self.calibration.favours_jumps and not on_jumps):
            return False
        return days == horizon_of(self.calibration.step or 1) or not is_daily(state)

    def caveats(self, state: State, days: int, level: float, on_jumps: bool = False) -> list[str]:
        notes = [*self.notes, *caveats.of_dynamics(self.dynamics, state)]
        if self.calibration:
            notes += [caveats.WITHHELD] * (self.calibration.favours_jumps and not on_jumps)
            if self.has_band(state, days, on_jumps):
                notes += self.calibration.misfits(level, on_jumps)
        return notes
