"""How far apart a state's prices are, and how far ahead its target is."""

import math
from itertools import pairwise
from statistics import median_low

from swm_jax.method.sampling import WINDOW
from swm_jax.method.types import State
from swm_jax.support.times import DAY

MAX_HORIZON = 30  # The dynamics are fitted for up to this many days ahead.
SLACK = 1.5  # A close may come some hours early or late, and still count as the next one.


def spacing(state: State) -> float | None:
    """Returns the usual days between a state's prices, or None if it has only one."""
    times = [price.t for price in state.history[-WINDOW:]]
    return median_low(b - a for a, b in pairwise(times)) / DAY if times[1:] else None


def is_daily(state: State) -> bool:
    """The dynamics know only daily prices."""
    return 1 / SLACK <= (spacing(state) or 1) <= SLACK


def horizon_of(days: float) -> int:
    """Returns the nearest whole number of days, and at least 1."""
    return max(1, math.ceil(days - 0.5))


def first_step(t: float, horizon: int | None) -> float:
    """Returns the end of the first day on the way to a target, whose news the models read."""
    return t - ((horizon or 1) - 1) * DAY
