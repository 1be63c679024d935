"""The dynamics that give a range unless the user brings others.

`swm calibrate --corpus corpus.db --until 2025-11-01` fitted default.json on Polymarket's prices.
"""

from functools import cache
from pathlib import Path

from swm_jax.method.types import State
from swm_jax.models.dynamics.fitted import FittedDynamics
from swm_jax.models.dynamics.plain import PlainBand
from swm_jax.support.times import day_of


def default_dynamics(state: State) -> FittedDynamics | PlainBand:
    """The fit would be hindsight on its own days, so those get the plain band."""
    return _shipped() if day_of(state.last.t) >= _shipped().last_day else PlainBand()


@cache
def _shipped() -> FittedDynamics:
    return FittedDynamics.model_validate_json(Path(__file__).with_suffix(".json").read_bytes())
