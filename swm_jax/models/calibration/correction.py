"""A correction gives the calibrated change: drift + shrink × the models' news term."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from swm_jax.method.mixture import Mixture, Point
from swm_jax.models.calibration.cases import MIN_GROUPS, Cases, Signals

FOLDS = 5
RIDGE = 0.3  # The ridge penalty, as a share of each signal's own sum of squares.
TICK = 0.001  # When the median is fitted, errors below this count as squared errors.
SHRINKS = np.linspace(0, 1, 51)
GATES = (1.0, 0.9, 0.7, 0.5, 0.3)

Share = Annotated[float, Field(ge=0, le=1)]


class Correction(BaseModel):
    """The fitted numbers for the mean or for the median. The defaults forecast no change."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")

    drift: tuple[float, float, float] = (0.0, 0.0, 0.0)  # The coefficients of `Signals.prices`.
    shrink: Share = 0.0  # The share of the news term that is kept.
    gate: Share = 1.0  # News counts only where the null weight is no more than this.

    def from_prices(self, signals: Signals) -> Any:
        return signals.prices @ self.drift

    def kept(self, null_weight: Any) -> Any:
        """Returns the share of the news term that counts on a day with this null weight."""
        return self.shrink * (null_weight <= self.gate + 1e-9)

    def shrunk(self, mixture: Mixture) -> Mixture:
        kept = self.kept(1 - mixture.weight)
        parts = (x.shifted(kept * x.effect - x.effect) for x in mixture.parts)
        return replace(mixture, parts=tuple(parts))


def loss(errors: np.ndarray, point: Point) -> np.ndarray:
    """Returns the loss that this point minimises: squared for the mean, absolute for the median."""
    return errors**2 if point == "mean" else abs(errors)


def fit_correction(cases: Cases, point: Point) -> Correction:
    """Fits the drift first, so that the news is credited only with what prices cannot explain.

    A mixture has one effect for each item, so only the mean's correction shrinks the news.
    """
    drift, trust = _fit_and_test(cases, point, _fit_drift)
    prices = Correction(drift=tuple(trust * np.array(drift.drift)))
    if point == "median":
        return prices
    rest = cases._replace(delta=cases.delta - prices.from_prices(cases.signals))
    news, trust = _fit_and_test(rest.where(cases.held_out), point, _fit_news)
    return Correction(
        drift=prices.drift, shrink=trust * news.shrink, gate=news.gate if trust else 1.0
    )


def out_of_fold(
    cases: Cases, point: Point, fit: Callable[[Cases, Point], Correction] = fit_correction
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each case's drift, and the share of its news that is kept.

    Both come from a correction that was fitted without the case's group.
    """
    drift, kept = np.zeros((2, len(cases.delta)))
    for fold in _folds(cases):
        correction, signals = fit(cases.where(~fold), point), cases.where(fold).signals
        drift[fold] = correction.from_prices(signals)
        kept[fold] = correction.kept(signals.null_weight)
    return drift, kept


def _folds(cases: Cases) -> Iterator[np.ndarray]:
    """Yields a mask of the cases in each fold.

    The groups are dealt to the folds in turn. Those with held-out cases go first, so that every
    fold gets its share of them.
    """
    groups, index = np.unique(cases.group, return_inverse=True)
    order = np.argsort(~np.isin(groups, cases.group[cases.held_out]), kind="stable")
    fold = (np.argsort(order) % FOLDS)[index]
    return (fold == number for number in np.unique(fold))


def _fit_and_test(
    cases: Cases, point: Point, fit: Callable[[Cases, Point], Correction]
) -> tuple[Correction, float]:
    """Returns a fitted correction, and the share of it to keep.

    The share is 1 − 1/t², where t is the t statistic of its gain out of fold. If t ≤ 1, it is 0.
    """
    groups, index = np.unique(cases.group, return_inverse=True)
    if len(groups) < MIN_GROUPS - 1:  # One group may be set aside in an outer fold.
        return Correction(), 0.0
    drift, kept = out_of_fold(cases, point, fit)
    errors = cases.delta - drift - kept * cases.signals.mean
    gains = np.bincount(index, loss(cases.delta, point) - loss(errors, point))
    gain, standard_error = gains.mean(), gains.std(ddof=1) / np.sqrt(len(gains))
    if gain > standard_error:
        return fit(cases, point), float(1 - (standard_error / gain) ** 2)
    return Correction(), 0.0


def _fit_drift(cases: Cases, point: Point) -> Correction:
    x, y = cases.signals.prices, cases.delta
    if point == "mean":
        squares = x.T @ x
        return Correction(drift=_solve(squares + RIDGE * np.diag(squares.diagonal()), x.T @ y))
    drift = _solve(x.T @ x, x.T @ y)
    for _ in range(30):  # Reweighted least squares converges to the least absolute error.
        weighted = x.T / np.maximum(abs(y - x @ drift), TICK)
        drift = _solve(weighted @ x, weighted @ y)
    return Correction(drift=drift)


def _fit_news(cases: Cases, point: Point) -> Correction:
    kept = [Correction(shrink=1, gate=gate).kept(cases.signals.null_weight) for gate in GATES]
    terms = np.array(kept) * cases.signals.mean
    losses = np.array([loss(cases.delta - s * terms, point).sum(axis=1) for s in SHRINKS])
    # On a tie, `argmin` picks the least weight on the news and then the widest gate.
    shrink, gate = np.unravel_index(losses.argmin(), losses.shape)
    return Correction(shrink=SHRINKS[shrink], gate=GATES[gate])


def _solve(a: np.ndarray, b: np.ndarray) -> Any:
    """Solves by least squares, because a constant or repeated signal makes `a` singular."""
    return tuple(np.linalg.lstsq(a, b, rcond=1e-10)[0])
