"""Looks up in a corpus what happened after a forecast."""

import math
from typing import Any

import numpy as np
import pandas as pd

from swm_jax.corpus.closes import NEAR, daily_closes, ended_at, known_prices, pays_from
from swm_jax.corpus.store import Corpus, Market
from swm_jax.support.progress import Advance, no_progress

# The move to a payout is among a market's largest, so scores may lack only this share of such rows.
MAX_UNPAID = 0.001
_FOUND = ["true_price", "latest_at", "latest_price", "priced_until", "ended_at", "pays_from"]


def outcomes_of(
    rows: pd.DataFrame,
    corpus: Corpus | None,
    now: float = math.inf,
    interrupt: Advance = no_progress,
) -> pd.DataFrame:
    """Returns what the corpus knew at `now` of each row's market. What it lacks is NaN.

    `true_price` is the price at the target `t`, or from `pays_from` on, the payout.
    `latest_price` is the last one known when the row was issued, and `latest_at` is its time.
    `priced_until` is the time of the market's last price, and `ended_at` is when trading ended.
    """
    found = np.full((len(_FOUND), len(rows)), np.nan)
    targets = rows["t"].to_numpy()
    issued = np.minimum(rows.get("issued_at", 0), targets - NEAR)
    for market_id, own in rows.groupby("market_id", observed=True).indices.items():
        interrupt(0)
        if corpus and (market := corpus.market(str(market_id))):
            values = _of_market(corpus, market, now, targets[own], np.asarray(issued)[own])
            found[:, own] = np.broadcast_arrays(*values)
    return pd.DataFrame(found.T, rows.index, _FOUND, copy=False)


def with_outcomes(rows: pd.DataFrame, found: pd.DataFrame) -> pd.DataFrame:
    """Adds the outcome that a row lacks."""
    change = rows["true_delta"].fillna(found["true_price"] - rows["before_price"])
    return rows.assign(true_delta=change, true_price=rows["before_price"] + change)


def is_in_doubt(price: Any) -> Any:
    """Says whether a price, or each of many, is over a point away from both payouts."""
    return (price > 0.01) & (price < 0.99)


def _of_market(
    corpus: Corpus, market: Market, now: float, targets: np.ndarray, issued: np.ndarray
) -> list[np.ndarray | float]:
    known = known_prices(corpus, market, now)
    # The first entry answers for any time before the market's first price.
    times, prices = np.array([(-np.inf, np.nan), *known.items()]).T
    closes = np.array([-np.inf, *(close.t for close in daily_closes(known.items()))])
    close = closes[closes.searchsorted(targets + NEAR, "right") - 1]
    at = np.where(np.isin(targets, times), targets, close)
    true = np.where(at >= targets - NEAR, prices[times.searchsorted(at)], np.nan)
    end = ended_at(corpus, market, now)
    start = pays_from(end, times[-1])
    if (payout := market.paid(now)) is not None:
        true[targets >= start] = payout
    late: dict[Any, int] = corpus.known_times(market.market_id)
    known_at = np.maximum.accumulate([late.get(t, t) for t in times]) if late else times
    latest = known_at.searchsorted(issued, "right") - 1
    return [true, times[latest], prices[latest], times[-1], end, start]
