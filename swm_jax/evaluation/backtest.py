"""Walks forward a month at a time, with a calibration that knows only the months before."""

import bisect
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from swm_jax.evaluation.uncertainty import uncertainty_scores
from swm_jax.inference.predictions import Prediction, method_name, outlook_keys
from swm_jax.method.forecast import expected_change
from swm_jax.method.intervals import Bootstrap, as_json
from swm_jax.models.calibration.calibration import Calibration, fit_calibration
from swm_jax.models.calibration.cases import Case
from swm_jax.support.progress import tracked
from swm_jax.support.times import day_of, midnight

log = logging.getLogger(__name__)

MIN_PAST = 30  # A month with fewer earlier transitions is not tested, but later ones use it.
MAX_PAST = 20_000  # Only this many of the latest cases of each kind are used, to bound the cost.

Month = tuple[str, Calibration, list[Prediction]]


def walk_forward(
    rows: Sequence[tuple[Prediction, Case]], prices_only: Sequence[Case], level: float
) -> Iterator[Month]:
    """A row is in the month of its last price, which is when it would have been traded.

    Each horizon gets its own calibrations.
    """
    for days in sorted({case.horizon for _, case in rows}):
        own = [(row, case) for row, case in rows if case.horizon == days]
        yield from _months(own, [case for case in prices_only if case.horizon == days], level)


def _months(
    rows: Sequence[tuple[Prediction, Case]], prices_only: Sequence[Case], level: float
) -> Iterator[Month]:
    months: defaultdict[str, list[tuple[Prediction, Case]]] = defaultdict(list)
    for row, case in sorted(rows, key=lambda pair: (pair[0].t, pair[0].market_id)):
        months[f"{day_of(row.history[-1].t):%Y-%m}"].append((row, case))
    kinds = [sorted(cases, key=_order) for cases in ([case for _, case in rows], prices_only)]
    for month in tracked("Walking forward", sorted(months)):
        start = midnight(day_of(months[month][0][0].history[-1].t).replace(day=1))
        known = (cases[: bisect.bisect(cases, start, key=lambda c: c.t)] for cases in kinds)
        past = [case for cases in known for case in cases[-MAX_PAST:]]
        if len(past) >= MIN_PAST:
            calibration = fit_calibration(past, with_gains=False)
            for misfit in calibration.misfits(level):
                log.warning("%s: %s", month, misfit)
            yield month, calibration, [_calibrated(*x, calibration, level) for x in months[month]]


def skill(rows: Sequence[Prediction]) -> dict[str, Any]:
    """MASE is measured on the median forecast, and correlation on the mean, as suits each."""
    before, true, mean, median, drift = (
        np.array([getattr(row, key) for row in rows], float)
        for key in ("before_price", "true_delta", "mean_price", "median_price", "drift")
    )
    news = [expected_change(row.news) for row in rows]
    bootstrap = Bootstrap(true, [row.event_id or row.market_id for row in rows])
    uncalibrated = bootstrap.estimates(np.clip(before + news, 0, 1) - before)
    estimates = {
        "mase": bootstrap.estimates(median - before)["mase"],
        "corr": bootstrap.estimates(mean - before)["corr"],
        "prices_only_corr": bootstrap.estimates(np.clip(before + drift, 0, 1) - before)["corr"],
        "uncalibrated_mase": uncalibrated["mase"],
        "uncalibrated_corr": uncalibrated["corr"],
    }
    counts = {"n": len(rows), "events": bootstrap.events}
    return counts | as_json(estimates) | {"uncertainty": uncertainty_scores(rows)}


def _order(case: Case) -> tuple:
    return case.t, case.event, case.signals, case.delta


def _calibrated(row: Prediction, case: Case, calibration: Calibration, level: float) -> Prediction:
    """Returns the row as it would be if its forecast had been calibrated."""
    assert case.mixture, "Only cases that the models forecast are tested."
    mixture = calibration.apply(case.signals, case.mixture)
    prices = {"raw_delta": mixture.change, "pred_delta": mixture.mean - mixture.price}
    own = {"method": method_name("mean", calibrated=True), "pred_price": mixture.mean}
    return row.model_copy(update=own | prices | outlook_keys(mixture.outlook("mean", level)))
