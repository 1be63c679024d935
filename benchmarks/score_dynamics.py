"""Fits the dynamics on a corpus before one day, and scores them on its days from then on.

python benchmarks/score_dynamics.py corpus.db --until 2025-11-01

The peers are the plain band, and a conformal band that is scaled by volatility and fitted on the
same days. A market that stopped trading with no known payout has no outcome, which hides the moves
that end markets. So the rows marked "also stopped" give such a market its latest price.
"""

from collections.abc import Iterator
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer

from swm_jax import calibrate
from swm_jax.corpus.outcomes import Outcomes, outcomes_in
from swm_jax.corpus.store import open_corpus
from swm_jax.interfaces.cli.options import day_option
from swm_jax.interfaces.cli.runner import run
from swm_jax.method.intervals import Bootstrap
from swm_jax.method.metrics import DEAD_BAND, interval_score
from swm_jax.method.mixture import Mixture
from swm_jax.method.quantiles import LEVELS
from swm_jax.models.calibration.band import FLOOR
from swm_jax.models.dynamics.features import is_central, volatility
from swm_jax.models.dynamics.fitted import FittedDynamics
from swm_jax.models.dynamics.plain import plain_quantile
from swm_jax.support.tables import Table
from swm_jax.support.times import DAY, midnight

DAYS = (1, 7, 30)
ENDS = np.array([0.05, 0.95])

Row = dict[str, Any]

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command(help=__doc__)
def score(corpus: Path, until: Annotated[date, day_option("The first day of the test.")]) -> None:
    with TemporaryDirectory() as scratch:
        dynamics = calibrate(out=Path(scratch, "dynamics.json"), corpus=corpus, until=until)
    with open_corpus(corpus) as opened:
        past, every = outcomes_in(opened, midnight(until)), outcomes_in(opened)
        last = opened.latest_price()
        ends = {market.market_id: market.scheduled_end or np.inf for market in opened.markets()}
    test = every.where((every.times >= midnight(until)) & np.isfinite(every.windows[:, 0]))
    targets = test.times[:, None] + DAY * np.arange(1, test.later.shape[1] + 1)
    latest = np.where(targets < last + DAY / 2, pd.DataFrame(test.later).ffill(axis=1), np.nan)
    stopped = test._replace(later=latest)
    cases = [({"Markets": "Priced", "Days ahead": days}, test, days) for days in DAYS]
    cases += [({"Markets": "Also stopped", "Days ahead": days}, stopped, days) for days in DAYS[1:]]

    rows = [name | _scores(dynamics, past, some, days) for name, some, days in cases]
    formats = dict.fromkeys(["Fitted", "Conformal", "Plain"], ".4f")
    formats |= dict.fromkeys(["Gain over conformal", "Gain over plain"], ".1%")
    print(Table("The score of 90% intervals", rows, formats=formats).to_markdown())
    rows = [name | row for name, some, days in cases for row in _coverage(dynamics, some, days)]
    print(Table("Coverage: strictly inside, and inside or on an end", rows).to_markdown())
    scheduled = np.array([ends[market] for market in test.markets])
    rows = [row for days in DAYS for row in _past_end(dynamics, test, stopped, scheduled, days)]
    print(Table("Undecided markets whose scheduled end is before the target", rows).to_markdown())


def _known(outcomes: Outcomes, days: int) -> tuple[Outcomes, np.ndarray]:
    """Keeps the states that have a whole window, and a price so many days later."""
    kept = outcomes.where(np.isfinite(outcomes.windows[:, 0] + outcomes.later[:, days - 1]))
    return kept, kept.later[:, days - 1]


def _fitted(dynamics: FittedDynamics, test: Outcomes, days: int, levels: Any) -> np.ndarray:
    """Gives the quantiles as a forecast with no news does. [levels, states]"""
    rows = dynamics.of_windows(test.windows, np.full(len(test.windows), days), LEVELS.tolist())
    mixtures = map(Mixture, test.windows[:, -1], rows)
    return np.transpose([mixture.quantiles(levels) for mixture in mixtures])


def _plain(test: Outcomes, days: int) -> np.ndarray:
    return plain_quantile(test.windows[:, -1], volatility(test.windows), days, ENDS[:, None])


def _inside(ends: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Returns how far inside its interval each price is, which is negative for a miss."""
    return np.minimum(true - ends[0], ends[1] - true)


def _scores(dynamics: FittedDynamics, past: Outcomes, test: Outcomes, days: int) -> Row:
    (past, then), (test, true) = _known(past, days), _known(test, days)
    errors = (then - past.windows[:, -1]) / (FLOOR + volatility(past.windows))
    price, size = test.windows[:, -1], volatility(test.windows)
    band = (price + np.quantile(errors, ENDS)[:, None] * (FLOOR + size)).clip(0, 1)
    found = _fitted(dynamics, test, days, [0.05, 0.5, 0.95])
    ours, theirs, plain = (
        interval_score(x[0], x[-1], true, 0.9) for x in (found, band, _plain(test, days))
    )
    bootstrap = Bootstrap(true - price, test.events.tolist())
    return {
        "n": len(true),
        "Fitted": ours.mean(),
        "Conformal": theirs.mean(),
        "Plain": plain.mean(),
        "Gain over conformal": bootstrap.ratio(theirs - ours, theirs),
        "Gain over plain": bootstrap.ratio(plain - ours, plain),
        "MASE of the median": bootstrap.estimates(found[1] - price)["mase"],
    }


def _coverage(dynamics: FittedDynamics, test: Outcomes, days: int) -> Iterator[Row]:
    (test, true), levels = _known(test, days), np.array([0.5, 0.8, 0.9, 0.98])
    ends = _fitted(dynamics, test, days, [*(1 - levels) / 2, *(1 + levels) / 2])
    for name, own in {"All": true >= 0, "0.05 to 0.95": is_central(test.windows[:, -1])}.items():
        row: Row = {"Prices": name}
        for i, level in enumerate(levels):
            inside = _inside(ends[i :: len(levels)], true)[own]
            shares = np.mean(inside > DEAD_BAND), np.mean(inside >= -DEAD_BAND)
            row[f"{level:.0%}"] = "{:.3f}, {:.3f}".format(*shares)
        yield row | {"Plain, 90%": np.mean(_inside(_plain(test, days), true)[own] >= -DEAD_BAND)}


def _past_end(
    dynamics: FittedDynamics, test: Outcomes, stopped: Outcomes, scheduled: np.ndarray, days: int
) -> Iterator[Row]:
    true, left = stopped.later[:, days - 1], (scheduled - test.times) / DAY
    is_over = np.isnan(test.later[:, days - 1]) | (np.minimum(true, 1 - true) <= 0.01)
    held = _inside(_fitted(dynamics, test, days, ENDS), true) >= -DEAD_BAND
    for name, own in {"Ahead": (left > 0) & (left < days), "Passed": left <= 0}.items():
        own = own & np.isfinite(true) & is_central(test.windows[:, -1])
        if own.any():
            yield {
                "Days ahead": days,
                "The end": name,
                "n": int(own.sum()),
                "Events": len(set(test.events[own])),
                "Stopped, or within 0.01 of 0 or 1": is_over[own].mean(),
                "The 90% range held": held[own].mean(),
            }


if __name__ == "__main__":
    run(app)
