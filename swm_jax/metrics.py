"""The one definition of each metric. A metric that is undefined on its input is None."""

from math import comb

import numpy as np

DEAD_BAND = 1e-6  # A change this small is no change.
MIN_WEIGHT = 1e-12  # Keeps the divergence finite when a weight was rounded to 0.


def mae(predicted: np.ndarray, true: np.ndarray) -> float | None:
    return float(np.abs(predicted - true).mean()) if true.size else None


def mase(predicted: np.ndarray, true: np.ndarray) -> float | None:
    """Absolute error relative to that of persistence, pooled over transitions."""
    return float(np.abs(predicted - true).sum() / np.abs(true).sum()) if true.any() else None


def direction_accuracy(predicted: np.ndarray, true: np.ndarray) -> float | None:
    """The share of real moves whose sign was called. Predicting no change is a miss."""
    moved = _sign(true) != 0
    return float((_sign(predicted) == _sign(true))[moved].mean()) if moved.any() else None


def correlation(predicted: np.ndarray, true: np.ndarray) -> float | None:
    # Changes are differences of prices, so a constant one still varies by rounding.
    if true.size < 2 or min(np.ptp(predicted), np.ptp(true)) < 1e-12:
        return None
    return float(np.corrcoef(predicted, true)[0, 1])


def kl_divergence(posterior: np.ndarray, weights: np.ndarray) -> float:
    """KL(π‖q) of one transition, in nats."""
    pi, q = posterior[posterior > 0], np.maximum(weights[posterior > 0], MIN_WEIGHT)
    return float(np.sum(pi * np.log(pi / q)))


def recall_at(k: int, posterior: np.ndarray, ranking: np.ndarray) -> float:
    """Whether one of the posterior's best items is among the `k` highest in `ranking`.

    A tie in the ranking earns the chance of a hit under a random order. Breaking it by position
    would reward files that list the attributed items first.
    """
    best = posterior == posterior.max()
    rank = ranking[best].max()
    tied = ranking == rank
    places = int(np.clip(k - np.sum(ranking > rank), 0, tied.sum()))
    return 1 - comb(int(np.sum(tied & ~best)), places) / comb(int(tied.sum()), places)


def _sign(change: np.ndarray) -> np.ndarray:
    return np.sign(change) * (np.abs(change) > DEAD_BAND)
