"""The mixture, against arithmetic by hand and as properties."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from swm_jax import State
from swm_jax.inference.fits import Fits
from swm_jax.method.mixture import QUANTILES, Component, Mixture
from swm_jax.method.quantiles import CHANCES, LEVELS, NOISE, through
from swm_jax.models.calibration.correction import Correction

PRICE = st.integers(0, 1000).map(lambda x: x / 1000)
SHARE = st.floats(1e-6, 1)


@st.composite
def mixtures(draw):
    """Has the default dynamics, of a day that gets the plain band or of one that does not."""
    prices, days = draw(st.lists(PRICE, min_size=1, max_size=4)), draw(st.integers(1, 30))
    state = State.daily("Q?", prices, day=draw(st.sampled_from(["2025-01-01", "2026-01-01"])))
    outcomes = draw(st.lists(st.tuples(SHARE, st.floats(-1, 1)), max_size=4))
    total = sum(weight for weight, _ in outcomes) + draw(st.floats(0, 3))
    parts = (Component(i, weight / total, effect) for i, (weight, effect) in enumerate(outcomes))
    return Mixture(prices[-1], Fits().usual(state, [days])[0], tuple(parts))


def even(price, *outcomes, width=0.02):
    """With no news, the price is spread evenly around where it is."""
    parts = tuple(Component(i, *outcome) for i, outcome in enumerate(outcomes))
    return Mixture(price, price + width * (LEVELS - 0.5), parts)


def test_two_sure_outcomes_by_hand():
    mixture = replace(even(0.3, (0.25, 0.4), width=0), doubt=0)
    outlook = mixture.outlook("mean", 0.6)
    assert (outlook.mean_price, outlook.median_price) == pytest.approx((0.4, 0.3))
    assert (outlook.lower, outlook.upper, outlook.rise_probability) == pytest.approx(
        (0.3, 0.7, 0.25)
    )
    assert mixture.given(0).mean == pytest.approx(0.7)
    assert mixture.quiet.mean == 0.3


def test_with_no_effect_the_quantiles_are_the_dynamics_own():
    for mixture in (even(0.3), even(0.3, (0.9, 0))):
        assert mixture.quantiles([0.005, 0.125, 0.9]) == pytest.approx([0.2901, 0.2925, 0.308])
        assert mixture.outlook("mean", 0.9).rise_probability == pytest.approx(0.4875, abs=0.003)


@given(mixtures(), st.sampled_from([0.5, 0.8, 0.9]))
def test_quantiles_are_ordered_and_the_range_is_two_of_them(mixture, level):
    outlook = mixture.outlook("mean", level)
    at = dict(zip(QUANTILES, outlook.quantiles, strict=True))
    assert (np.diff([0, *mixture.quantiles(np.linspace(0.001, 0.999, 77)), 1]) >= 0).all()
    assert (outlook.lower, outlook.upper) == (at[round((1 - level) / 2, 9)], at[(1 + level) / 2])
    assert outlook.median_price == at[0.5] == mixture.at("median")
    assert at[0.1] <= outlook.mean_price <= at[0.9]
    for quantile, price in at.items():  # The chance of a rise agrees with them too.
        rises = price > mixture.price + 0.00025
        assert rises == (
            outlook.rise_probability > 1 - quantile
        ) or outlook.rise_probability == pytest.approx(1 - quantile)


@given(mixtures())
def test_the_mean_is_the_papers(mixture):
    change = sum(part.weight * part.effect for part in mixture.parts)
    assert mixture.mean == pytest.approx(np.clip(mixture.price + change, 0, 1), abs=1e-12)


@given(st.integers(20, 980), PRICE)
def test_widening_an_effect_keeps_its_mean(thousandths, after):
    price = thousandths / 1000
    row, _ = even(price, (0.5, after - price)).rows()
    assert row @ CHANCES == pytest.approx(after, abs=1e-9)
    assert (np.diff(row) >= 0).all()


@pytest.mark.parametrize(
    ("lower", "upper", "mean"), [(0.45, 0.7, 0.5), (0.02, 0.9, 0.7), (0.6, 0.6, 0.6)]
)
def test_a_models_own_range_and_mean_both_hold(lower, upper, mean):
    row = through(lower, upper, mean)
    mixture = even(0.4, (0.5, mean - 0.4, row))
    assert mixture.range(0) == pytest.approx((lower, upper), abs=1e-9)
    assert row @ CHANCES == pytest.approx(mean)


def test_a_models_own_range_widens_on_later_days():
    mixture = even(0.4, (0.5, 0.1, through(0.45, 0.55, 0.5)), width=0.4)
    lower, upper = replace(mixture, days=7).range(0)
    assert (lower, upper) == pytest.approx((0.33, 0.66), abs=0.02)


def test_a_models_own_range_is_not_widened_for_the_days_that_it_covers():
    mixture = even(0.4, (0.5, 0.1, through(0.45, 0.55, 0.5), 7), width=0.4)
    assert replace(mixture, days=7).range(0) == pytest.approx((0.45, 0.55), abs=1e-9)


@pytest.mark.parametrize("days", [2, 9])  # After 9 days the parts have been merged.
def test_a_models_own_ranges_add_up_over_days_of_news(days):
    def day(price):
        return even(price, (1 - 1e-9, 0, through(price - 0.004, price + 0.004, price)), width=0.4)

    path = day(0.5)
    for _ in range(days - 1):
        path = path.then(day(path.mean), path.usual)
    half = 0.004 * days**0.5
    assert path.quantiles([0.1, 0.9]) == pytest.approx([0.5 - half, 0.5 + half], abs=1e-4)


def test_a_tiny_nudge_hardly_moves_a_range_that_is_cut_off_at_0():
    mixture = even(0.02, (0.5, -0.01, (0.01 + 0.03 * NOISE).clip(0, 1)))
    assert mixture.caused(0.5, 0.010001).range() == pytest.approx(mixture.range(), abs=1e-4)


def test_a_shrunk_effect_takes_its_own_range_along():
    mixture = even(0.4, (0.5, 0.1, through(0.49, 0.51, 0.5)), width=0.4)
    assert Correction(shrink=0.5).shrunk(mixture).range(0) == pytest.approx((0.44, 0.46), abs=1e-3)


@given(mixtures(), SHARE, PRICE)
def test_a_cause_can_be_given_any_weight_and_any_mean(mixture, weight, mean):
    caused = mixture.caused(weight, mean)
    assert (caused.weight, caused.given().mean) == pytest.approx((weight, mean), abs=1e-6)
    assert caused.mean == pytest.approx(weight * mean + (1 - weight) * mixture.price, abs=1e-6)


def test_a_second_day_by_hand():
    first = even(0.2, (0.5, 0.2))
    both = first.then(even(first.mean, (0.25, 0.35)), even(0.2, width=0.04).usual)
    # The second day's news goes half of the way to 1, from either of the first day's outcomes.
    expected = (0.375, 0.2), (0.125, 0.5), (0.125, 0.4)
    assert [part[1:3] for part in both.parts] == [pytest.approx(x) for x in expected]
    assert (both.mean, both.days) == pytest.approx((0.3 + 0.25 * 0.35, 2))


def test_a_day_of_idle_news_changes_nothing_and_many_days_keep_the_mean():
    path = first = even(0.2, (0.5, 0.2))
    idle = first.then(even(first.mean, (0.95, 0)), first.usual)
    assert idle.quantiles(QUANTILES) == pytest.approx(first.quantiles(QUANTILES))
    for day in range(30):
        path = path.then(even(path.mean, (0.3, 0.02), (0.2, -0.01)), first.usual)
        assert path.mean == pytest.approx(0.304 + 0.004 * day)
        assert len(path.parts) <= 64
