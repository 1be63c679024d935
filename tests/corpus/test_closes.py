from statistics import mean, pstdev

import numpy as np
import pytest

from swm_jax.corpus.closes import daily_closes, traded, z_scores
from tests.corpora import daily
from tests.helpers import T0


@pytest.mark.parametrize(
    ("hours", "expected"),
    [
        # The exchange records each price just after midnight.
        ([0.002, 24.001, 48.003], [0.002, 24.001, 48.003]),
        ([0, 24, 48, 51], [0, 24, 48]),  # The download ends in the middle of a day.
        (range(1, 60), [24, 48]),
        # The day ends at midnight in New York, and the clocks change.
        ([4, 28, 53, 77], [4, 28, 53, 77]),
        ([9, 15, 30, 41, 55], [15, 41]),
        ([0, 72], [0, 72]),
    ],
)
def test_a_close_is_the_price_nearest_to_the_days_end(hours, expected):
    closes = daily_closes((T0 + round(hour * 3600), hour / 100) for hour in hours)
    assert [close.p for close in closes] == [hour / 100 for hour in expected]


def test_only_short_gaps_are_filled_and_only_from_the_past():
    closes = daily_closes(daily([0.1, None, 0.2, None, None, 0.3]).items(), fill_days=1)
    assert [(c.p, c.filled) for c in closes] == [(0.1, 0), (0.1, 1), (0.2, 0), (0.3, 0)]


@pytest.mark.parametrize("spread", [0.003, 0.1])
def test_z_is_the_papers(spread):
    prices = np.random.default_rng(0).normal(0.5, spread, 60).tolist()
    changes = np.abs(np.diff(prices)).tolist()
    expected = [0.0] * 11
    for i in range(10, 59):
        earlier = changes[max(0, i - 30) : i]
        expected.append((changes[i] - mean(earlier)) / max(pstdev(earlier), 0.01))
    assert z_scores(daily_closes(daily(prices).items())) == pytest.approx(expected, abs=1e-4)


def test_a_move_over_a_gap_is_no_jump():
    assert not z_scores(daily_closes(daily([0.2] * 20 + [None] + [0.8] * 5).items())).any()


@pytest.mark.parametrize(
    ("prices", "kept"),
    [
        ([0.0015, 0.5, 0.002], [0, 2]),
        ([0.9, 0.504, 0.5, 0.91], [0, 3]),
        ([0.02, 0.5, 0.09], [0, 2]),
        ([0.9, 0.5, 1], [0]),
        ([0.004, 0.5, 0.5], [0]),
        ([0.15, 0.5], [0, 1]),
        ([0.495, 0.05, 0.06], [1, 2]),
        ([0.6, 0.604, 1, 1], [0, 1]),
        ([0.3, 0.37, 0.0005, 0.0005], range(4)),  # A leap to the last tick is a real move.
        ([0.31, 0.999, 1], [0, 1]),
        ([0.05, 0.06, 0.5], [0, 1]),  # A market that was cancelled pays out 0.5.
        ([0.3, 0.5, 0.7], [0, 1, 2]),
        ([0.45, 0.5, 0.44], [0, 1, 2]),
        ([0.01, 0.002, 0.0005], [0, 1, 2]),  # An unlikely outcome fades by real trades.
        ([0.5] * 9 + [0.8], range(10)),
    ],
)
def test_placeholders_and_payouts_are_not_prices(prices, kept):
    times = list(daily(prices))
    assert traded(daily(prices).items()) == {times[i]: prices[i] for i in kept}
