"""Fits the dynamics on a corpus before one day, and scores them on its days from then on.

python benchmarks/score_dynamics.py corpus.db --until 2025-11-01

The peer is a conformal band that is scaled by volatility, and fitted on the same days.
"""

from collections.abc import Iterator
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
import typer

from swm_jax import calibrate
from swm_jax.corpus.outcomes import Outcomes, outcomes_in
from swm_jax.corpus.store import open_corpus
from swm_jax.evaluation.intervals import Bootstrap
from swm_jax.interfaces.cli.options import day_option
from swm_jax.interfaces.cli.runner import run
from swm_jax.method.forecast import QUANTILES
from swm_jax.method.metrics import DEAD_BAND, interval_score
from swm_jax.models.calibration.band import FLOOR
from swm_jax.models.dynamics.features import is_central, volatility
from swm_jax.models.dynamics.fitted import FittedDynamics
from swm_jax.models.dynamics.plain import plain_quantile
from swm_jax.support.tables import Table
from swm_jax.support.times import DAY, midnight

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command(help=__doc__)
def score(corpus: Path, until: Annotated[date, day_option("The first day of the test.")]) -> None:
    with TemporaryDirectory() as scratch:
        dynamics = calibrate(out=Path(scratch, "dynamics.json"), corpus=corpus, until=until)
    with open_corpus(corpus) as opened:
        past, every = outcomes_in(opened, midnight(until)), outcomes_in(opened)
        end = opened.latest_price()
        still_open = list(opened.priced_between(end - DAY / 2, end))
    test = every.where(every.times >= midnight(until))
    groups = {"All": test, "Open at the end": test.where(np.isin(test.markets, still_open))}
    rows = [
        {"Markets": name, "Days ahead": days} | _scores(dynamics, past, some, days)
        for name, some in groups.items()
        for days in (1, 7, 30)
    ]
    formats = dict.fromkeys(["Fitted", "Conformal band", "Plain band"], ".4f") | {"Gain": ".1%"}
    print(Table("The score of 90% intervals", rows, formats=formats).to_markdown())
    rows = [row for days in (1, 7, 30) for row in _coverage(dynamics, test, days)]
    print(Table("Coverage: strictly inside, and inside or on an end", rows).to_markdown())


def _known(outcomes: Outcomes, days: int) -> tuple[Outcomes, np.ndarray]:
    """Keeps the states that have a whole window, and a price so many days later."""
    kept = outcomes.where(np.isfinite(outcomes.windows[:, 0] + outcomes.later[:, days - 1]))
    return kept, kept.later[:, days - 1]


def _scores(dynamics: FittedDynamics, past: Outcomes, test: Outcomes, days: int) -> dict[str, Any]:
    (past, then), (test, true) = _known(past, days), _known(test, days)
    errors = (then - past.windows[:, -1]) / (FLOOR + volatility(past.windows))
    price, size = test.windows[:, -1], volatility(test.windows)
    band = (price + np.quantile(errors, [0.05, 0.95])[:, None] * (FLOOR + size)).clip(0, 1)
    plain = plain_quantile(price, size, days, np.array([[0.05], [0.95]]))
    found = dynamics.of_windows(test.windows, np.full(len(true), days), [0.05, 0.5, 0.95]).T
    ours, theirs, usual = (interval_score(x[0], x[-1], true, 0.9) for x in (found, band, plain))
    bootstrap = Bootstrap(true - price, test.events.tolist())
    return {
        "n": len(true),
        "Fitted": ours.mean(),
        "Conformal band": theirs.mean(),
        "Plain band": usual.mean(),
        "Gain": bootstrap.ratio(theirs - ours, theirs),
        "MASE of the median": bootstrap.estimates(found[1] - price)["mase"],
    }


def _coverage(dynamics: FittedDynamics, test: Outcomes, days: int) -> Iterator[dict[str, Any]]:
    test, true = _known(test, days)
    gaps = dynamics.of_windows(test.windows, np.full(len(true), days), QUANTILES).T - true
    ends = np.array([[0.05], [0.95]])
    low, high = plain_quantile(test.windows[:, -1], volatility(test.windows), days, ends) - true
    for name, own in {"All": true >= 0, "0.05 to 0.95": is_central(test.windows[:, -1])}.items():
        row: dict[str, Any] = {"Days ahead": days, "Prices": name}
        for i in (2, 1, 0):
            inside = np.minimum(-gaps[i], gaps[-1 - i])[own]
            shares = np.mean(inside > DEAD_BAND), np.mean(inside >= -DEAD_BAND)
            row[f"{1 - 2 * QUANTILES[i]:.0%}"] = "{:.3f}, {:.3f}".format(*shares)
        yield row | {"Plain band, 90%": np.mean(np.minimum(-low, high)[own] >= -DEAD_BAND)}


if __name__ == "__main__":
    run(app)
