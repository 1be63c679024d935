"""How good the intervals and the probabilities of a rise are."""

from typing import Any

import numpy as np
import pandas as pd

from swm_jax.evaluation.rows import Rows, bootstrap_of, scoring_frame
from swm_jax.inference.ledger_index import QUANTILE_COLUMNS
from swm_jax.method.intervals import as_json
from swm_jax.method.metrics import DEAD_BAND, interval_score
from swm_jax.method.mixture import QUANTILES
from swm_jax.models.dynamics.plain import plain_quantile

TITLES = {
    "coverage": "Coverage",
    "width": "Width",
    "interval_score": "Interval score",
    "plain_interval_score": "That of the plain band",
    "interval_gain": "Gain over the plain band",
    "brier": "Brier",
    "constant_brier": "Brier of a constant",
}


def uncertainty_scores(rows: Rows) -> dict[str, Any] | None:
    """Scores the rows that have an interval. A score is None if some row lacks what it needs."""
    if (kept := scoring_frame(rows).dropna(subset=["lower", "upper", "before_price"])).empty:
        return None
    keys = ["before_price", "true_delta", "lower", "upper", "level", "rise_probability"]
    before, delta, lower, upper, level, chance = kept[keys].to_numpy().T
    true, rose = before + delta, delta > DEAD_BAND
    days, size = kept[["days", "volatility"]].to_numpy().T
    plain = (plain_quantile(before, size, days, (1 + side * level) / 2) for side in (-1, 1))
    terms = {
        "coverage": (lower - DEAD_BAND <= true) & (true <= upper + DEAD_BAND),
        "width": upper - lower,
        "interval_score": interval_score(lower, upper, true, level),
        "plain_interval_score": interval_score(next(plain), next(plain), true, level),
        "brier": (chance - rose) ** 2,
        "constant_brier": (rose.mean() - rose) ** 2,
    }
    bootstrap = bootstrap_of(kept)
    estimates = {name: bootstrap.ratio(x, np.ones(len(kept))) for name, x in terms.items()}
    theirs = terms["plain_interval_score"]
    estimates["interval_gain"] = bootstrap.ratio(theirs - terms["interval_score"], theirs)
    shared_level = float(level[0]) if (level == level[0]).all() else None
    counts = {"n": len(kept), "level": shared_level}
    return counts | as_json(estimates) | {"reliability": _reliability(kept)}


def _reliability(rows: pd.DataFrame) -> list[dict[str, float]]:
    """Returns the shares of true prices below each quantile, and below or on it.

    Many prices do not move at all, so a right quantile's level need only lie between the two.
    """
    if (known := rows[rows[QUANTILE_COLUMNS[0]].notna()]).empty:
        return []
    true = (known["before_price"] + known["true_delta"]).to_numpy()
    gaps = (known[name].to_numpy() - true for name in QUANTILE_COLUMNS)
    return [
        {
            "level": level,
            "below": np.mean(x > DEAD_BAND).item(),
            "up_to": np.mean(x >= -DEAD_BAND).item(),
        }
        for level, x in zip(QUANTILES, gaps, strict=True)
    ]
