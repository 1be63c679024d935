from itertools import permutations
from math import log

import numpy as np
import pytest

from swm_jax import metrics

PREDICTED = np.array([0.1, -0.1, 0.0, 0.2])
TRUE = np.array([0.2, 0.1, -0.1, 0.0])


def test_forecast_metrics_by_hand():
    assert metrics.mae(PREDICTED, TRUE) == pytest.approx(0.6 / 4)
    assert metrics.mase(PREDICTED, TRUE) == pytest.approx(0.6 / 0.4)
    # One right, one wrong, one abstention; the last did not move.
    assert metrics.direction_accuracy(PREDICTED, TRUE) == pytest.approx(1 / 3)
    assert metrics.correlation(np.array([1, 2, 3]), np.array([1, 3, 2])) == pytest.approx(0.5)


def test_changes_within_the_dead_band_are_no_change():
    assert metrics.direction_accuracy(np.array([1e-7, 1, 1]), np.array([1, 1e-7, 1])) == 0.5


def test_undefined_metrics_are_none():
    zeros, empty = np.zeros(4), np.zeros(0)
    assert metrics.correlation(zeros, TRUE) is None
    assert metrics.correlation(np.array([0.3 - 0.2, 0.6 - 0.5, 0.8 - 0.7, 0.1]), TRUE) is None
    assert metrics.mase(PREDICTED, zeros) is None
    assert metrics.direction_accuracy(PREDICTED, zeros) is None
    for metric in (metrics.mae, metrics.mase, metrics.direction_accuracy, metrics.correlation):
        assert metric(empty, empty) is None


def test_kl_is_forward():
    kl = metrics.kl_divergence(np.array([0.75, 0.25, 0]), np.array([0.25, 0.5, 0.25]))
    assert kl == pytest.approx(0.75 * log(3) + 0.25 * log(0.5))


@pytest.mark.parametrize("seed", range(30))
def test_recall_is_the_mean_over_every_way_to_break_ties(seed):
    rng = np.random.default_rng(seed)
    posterior, ranking = rng.integers(0, [[5], [3]], (2, rng.integers(1, 7)))
    hits = [
        posterior[sorted(order, key=lambda i: -ranking[i])[:3]].max() == posterior.max()
        for order in permutations(range(len(ranking)))
    ]
    assert metrics.recall_at(3, posterior, ranking) == pytest.approx(np.mean(hits))
