"""Every state in a corpus with the prices that followed it, as arrays.

Axes: N states, W prices in a window, H days ahead.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from swm_jax.corpus.closes import daily_closes, known_prices, payouts
from swm_jax.corpus.horizons import MAX_HORIZON
from swm_jax.corpus.store import Corpus
from swm_jax.method.sampling import WINDOW
from swm_jax.support.progress import tracked


class Outcomes(NamedTuple):
    windows: np.ndarray  # The prices since the last gap, with NaN in front if they are few. [N, W]
    later: np.ndarray  # A closed market has its payout. NaN where there is no price. [N, H]
    times: np.ndarray  # The time of each window's last price. [N]
    markets: np.ndarray  # [N]
    events: np.ndarray  # [N]

    def where(self, mask: np.ndarray) -> "Outcomes":
        return Outcomes(*(array[mask] for array in self))


def outcomes_in(corpus: Corpus, before: float = math.inf) -> Outcomes:
    """Reads only prices from before that time. A state needs at least one later price."""
    parts = [Outcomes(np.zeros((0, WINDOW)), np.zeros((0, MAX_HORIZON)), *np.zeros((3, 0), int))]
    for market in tracked("Reading prices", corpus.markets()):
        if not (closes := daily_closes(known_prices(corpus, market, before - 1).items())):
            continue
        days, times, prices, _ = map(np.array, zip(*closes, strict=True))
        days -= days[0]
        line = np.full(WINDOW + days[-1] + MAX_HORIZON, np.nan)
        line[WINDOW - 1 + days] = prices
        for paid in payouts(corpus, market, closes[-1], MAX_HORIZON, before - 1):
            line[WINDOW - 1 + paid.day - closes[0].day] = paid.p if paid.t < before else np.nan
        windows, later = np.hsplit(sliding_window_view(line, WINDOW + MAX_HORIZON)[days], [WINDOW])
        windows[np.isnan(windows[:, ::-1].cumsum(axis=1)[:, ::-1])] = np.nan
        names = (np.full(len(days), name, object) for name in (market.market_id, market.event_id))
        parts.append(Outcomes(windows, later, times, *names).where(np.isfinite(later).any(axis=1)))
    return Outcomes(*map(np.concatenate, zip(*parts, strict=True)))
