import numpy as np
import pytest

from swm_jax.method.mixture import Component, Mixture
from swm_jax.method.types import Price
from swm_jax.models.calibration.band import Band
from swm_jax.models.calibration.calibration import Calibration, Gain, fit_calibration
from swm_jax.models.calibration.cases import Case, Cases, Signals
from swm_jax.models.calibration.correction import Correction, fit_correction, out_of_fold
from tests.helpers import DAY


def invent(change, n=600, events=60, seed=0, held_out=True):
    """Invents cases. `change` takes the signals and heavy-tailed noise, and gives the moves."""
    rng = np.random.default_rng(seed)
    effect = rng.normal(0, 0.04, n)
    signals = Signals(
        price=rng.uniform(0.4, 0.6, n),
        last_change=rng.normal(0, 0.04, n),
        volatility=rng.uniform(0, 0.04, n),
        known=np.ones(n),
        null_weight=rng.uniform(0, 1, n),
        mean=effect,
        median=effect,
    )
    deltas = change(signals, rng.standard_t(4, n) * 0.01)
    rows = (Signals(*row) for row in zip(*signals, strict=True))
    return [
        Case(x, delta, f"e{i % events}", i * DAY, sure(x.price, x.mean) if held_out else None)
        for i, (x, delta) in enumerate(zip(rows, deltas, strict=True))
    ]


def sure(price, effect):
    return Mixture.still(price, [Component(0, 1.0, effect)])


def test_the_news_terms_by_hand():
    def terms(*outcomes):
        mixture = Mixture.still(0.5, (Component(i, *x) for i, x in enumerate(outcomes)))
        return Signals.of([Price(t=0, p=0.5)], mixture)[-3:]

    assert terms((0.4, 0.1), (0.3, 0.2), (0.1, -0.1)) == pytest.approx((0.2, 0.09, 0.1))
    for effect in (0.3, -0.3):
        assert (terms((0.49, effect))[2], terms((0.51, effect))[2]) == (0, effect)


def test_signals_by_hand():
    signals = Signals.of([Price(t=i, p=p) for i, p in enumerate([0.5, 0.8, 0.7])])
    assert signals == pytest.approx((0.7, -0.1, 0.2, 2 / 15, 1, 0, 0))
    assert signals.prices == pytest.approx([-0.1, 0.2, 0.04])
    assert Signals.of([Price(t=0, p=0.5)]) == (0.5, 0, 0, 0, 1, 0, 0)


@pytest.mark.parametrize("point", ["mean", "median"])
def test_on_pure_noise_it_returns_to_persistence(point):
    sets = [Cases.of(invent(lambda s, noise: noise, n=300, seed=seed)) for seed in range(40)]
    corrections = [fit_correction(cases, point) for cases in sets]
    assert sum(correction == Correction() for correction in corrections) >= 34
    for correction, (signals, delta, *_) in zip(corrections, sets, strict=True):
        change = (
            correction.from_prices(signals) + correction.kept(signals.null_weight) * signals.mean
        )
        assert abs(change).mean() < 0.2 * abs(delta).mean()


def test_it_finds_a_drift_and_credits_the_prices():
    fitted = fit_calibration(invent(lambda s, noise: -0.4 * s.last_change + noise))
    assert fitted.median.drift[0] == pytest.approx(-0.4, abs=0.03)
    # The ridge penalty of 0.3 shrinks the mean's coefficient.
    assert fitted.mean.drift[0] == pytest.approx(-0.4 / 1.3, abs=0.03)
    gain = fitted.gains["mean"]
    assert gain.prices > 0.4
    assert abs(gain.news) < 0.01
    assert gain.uncalibrated < -1


def test_it_shrinks_and_gates_the_news_and_credits_that():
    fitted = fit_calibration(invent(lambda s, noise: 0.6 * s.mean * (s.null_weight < 0.5) + noise))
    for correction in (fitted.mean, fitted.median):
        assert (correction.shrink, correction.gate) == pytest.approx((0.6, 0.5), abs=0.06)
    assert fitted.gains["mean"].news > 0.4
    assert abs(fitted.gains["mean"].prices) < 0.02


def test_cases_that_are_not_held_out_teach_only_the_drift():
    def change(s, noise):
        return s.mean - 0.4 * s.last_change + noise

    correction = fit_calibration(invent(change, held_out=False)).median
    assert (correction.drift[0], correction.shrink) == pytest.approx((-0.4, 0), abs=0.1)
    assert correction.shrink == 0


def test_a_fold_never_sees_its_own_event():
    cases = Cases.of(invent(lambda s, noise: -0.4 * s.last_change + noise))
    own = cases.group == 7
    edited = cases._replace(delta=np.where(own, 0.1, cases.delta))
    before, after = (out_of_fold(each, "mean")[0] for each in (cases, edited))
    assert (before[own] == after[own]).all()
    assert (before != after).any()


def test_a_single_market_is_grouped_by_week():
    fitted = fit_calibration(invent(lambda s, noise: -0.4 * s.last_change + noise, events=1))
    assert fitted.median.drift[0] == pytest.approx(-0.4, abs=0.03)


def test_markets_that_never_move():
    still = Case(Signals.of([Price(t=0, p=0.5)]), 0.0, "e", 0, Mixture.still(0.5))
    fitted = fit_calibration([still._replace(event=str(i)) for i in range(99)])
    outlook = fitted.apply(still.signals, still.mixture).outlook("mean", 0.9)
    assert (outlook.lower, outlook.mean_price, outlook.upper) == pytest.approx((0.499, 0.5, 0.501))
    assert outlook.rise_probability == pytest.approx(0.05, abs=0.003)


def test_a_frame_has_each_points_numbers_and_any_gains():
    calibration = Calibration(
        mean=Correction(drift=(-0.4, 0.02, -1.5), shrink=0.6, gate=0.5),
        median=Correction(shrink=0.1),
        gains={"mean": Gain(prices=0.3, news=0.05, uncalibrated=-2)},
        band=Band(usual_volatility=0.05),
    )
    assert calibration.to_frame().to_csv(index=False).splitlines() == [
        "point,drift_last_change,drift_price,drift_volatility,shrink,gate,"
        "gain_prices,gain_news,gain_uncalibrated",
        "mean,-0.4,0.02,-1.5,0.6,0.5,0.3,0.05,-2.0",
        "median,0.0,0.0,0.0,0.1,1.0,,,",
    ]


def test_an_interval_by_hand():
    band = Band(usual_volatility=0.07, moved=(9, -4, -3, -2, 1, 2, 3), still=(0, 0))
    signals = Signals(0.5, 0, 0.024, 0.5, 1, 0, 0)  # The scale is 0.003 + 0.012 + 0.035 = 0.05.
    mixture = Mixture(0.5, band.row(signals, 0.01))
    for level, ends in {0.6: (0.36, 0.66), 0.8: (0.31, 0.96), 0.81: (0, 1)}.items():
        outlook = mixture.outlook("median", level)
        assert (outlook.lower, outlook.upper) == pytest.approx(ends)
    assert (outlook.median_price, band.highest_level) == pytest.approx((0.51, 0.8))
    # Six of the ten gaps between the nine errors lie above the last price.
    assert outlook.rise_probability == pytest.approx(0.6, abs=0.005)


def test_an_interval_above_the_price_makes_a_rise_likely():
    cases = invent(lambda s, noise: (s.mean + noise / 5) * (s.null_weight < 0.3))
    price = cases[0].signals.price
    outlook = fit_calibration(cases).apply(cases[0].signals, sure(price, 0.12)).outlook("mean", 0.9)
    assert outlook.lower > price + 0.05
    assert outlook.rise_probability >= 0.95


@pytest.mark.parametrize("kept", [0, 0.6])
def test_intervals_cover_new_days_both_calm_and_wild(kept):
    def change(s, noise):
        return kept * s.mean + noise * (0.003 + s.volatility) * 40

    fitted, new = fit_calibration(invent(change, n=3000)), invent(change, n=3000, seed=1)
    levels = np.array([0.5, 0.8, 0.9])
    ends = [*(1 - levels) / 2, *(1 + levels) / 2]
    found = np.array([fitted.apply(x.signals, x.mixture).quantiles(ends) for x in new])
    signals, delta, *_ = Cases.of(new)
    gaps, wild = found - (signals.price + delta)[:, None], signals.volatility > 0.02
    for days in (wild, ~wild):
        held = (gaps[days, :3] <= 0) & (gaps[days, 3:] >= 0)
        assert held.mean(axis=0) == pytest.approx(levels, abs=0.04)
