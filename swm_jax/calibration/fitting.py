"""From past cases to a calibration."""

from collections.abc import Sequence
from typing import get_args

import numpy as np

from swm_jax.calibration.band import fit_band
from swm_jax.calibration.calibration import Calibration, Gain, Source
from swm_jax.calibration.layer import fit_layer, loss, out_of_fold
from swm_jax.calibration.signals import Case, Cases
from swm_jax.records.forecast import Point

MIN_CASES = 10


def fit_calibration(past: Sequence[Case], source: Source | None = None) -> Calibration:
    """Gains and errors come from folds around the whole fit, its own cross-validation included."""
    cases = Cases.of(past)
    layers = {point: fit_layer(cases, point) for point in get_args(Point)}
    unseen = {point: out_of_fold(cases, point) for point in get_args(Point)}
    prices, news = unseen["median"]
    uses_news = layers["median"].shrink > 0
    band = fit_band(cases, prices + news * uses_news, uses_news)
    gains = {point: _gain(cases, point, *unseen[point]) for point in unseen}
    return Calibration(source=source, gains=gains, band=band, **layers)


def _gain(cases: Cases, point: Point, prices: np.ndarray, news: np.ndarray) -> Gain:
    def removed(change: np.ndarray) -> float:
        before, after = (loss(cases.delta - c, point)[cases.held_out].sum() for c in (0, change))
        return float(1 - after / before) if before else 0.0

    return Gain(
        prices=removed(prices),
        news=removed(prices + news) - removed(prices),
        uncalibrated=removed(cases.signals.news(point)),
    )
