import shutil
from datetime import date

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from swm_jax import NewsItem, NewsPolicy, SocialWorldModel, State, SwmError
from tests.helpers import (
    DAY,
    PAD,
    T0,
    assert_close,
    edit_json,
    item,
    scored,
    transformers_outputs,
    transition,
)

STATE = State.daily("Will the bridge open?", [0.38, 0.4], day=date(2026, 1, 1))
HEADLINES = ["Bridge passes its test", "Owl seen in the woods"]
NEWS = [NewsItem(**item(headline)) for headline in HEADLINES]
PREFIX = (
    "Prediction market: Will the bridge open?\nRules: none given\n"
    "Prices from 2025-12-31 to 2026-01-01: 0.380 0.400\nNext price due: 2026-01-02 00:00 UTC\n"
)


@pytest.fixture(scope="module")
def swm(world_model, attributor):
    return SocialWorldModel.load(world_model, attributor)


@pytest.fixture(scope="module")
def effects(world_model):
    texts = [f"{PREFIX}News from 12 hours ago: {h}\nChange:" for h in HEADLINES]
    return transformers_outputs(world_model, texts)


@pytest.fixture(scope="module")
def odds(attributor):
    texts = [f"{PREFIX}News: {h}\nAge: 12 hours\nInfluence:" for h in HEADLINES]
    return np.exp(transformers_outputs(attributor, [*texts, f"{PREFIX}No news.\nInfluence:"]) / 0.5)


def with_head_scaled(model, factor, tmp_path):
    folder = shutil.copytree(model, tmp_path / f"times {factor}")
    weights = load_file(folder / "model.safetensors")
    weights["score.weight"] = weights["score.weight"] * factor
    save_file(weights, folder / "model.safetensors")
    edit_json(folder / "swm.json", weights_sha256=...)
    return folder


def test_a_forecast_against_transformers(swm, effects, odds):
    forecast = swm.forecast(STATE, NEWS)
    q = odds / odds.sum()
    assert_close([n.effect for n in forecast.news], effects, 1e-4)
    assert_close([*(n.weight for n in forecast.news), forecast.null_weight], q, 1e-5)
    assert forecast.price == pytest.approx(0.4 + q[:2] @ effects, abs=1e-6)
    assert forecast.t == T0 + DAY


def test_a_posterior_forecast_against_transformers(swm, effects):
    attributed, null = swm.forecast_with_posterior(
        [transition(attributions=scored(0.5, 0)), transition(attributions=scored(0, 0))]
    )
    assert attributed.delta == pytest.approx(0.5 * effects[0], rel=1e-4)
    assert (null.delta, null.null_weight) == (0, 1)


def test_a_simulation_against_transformers(swm, effects, odds):
    simulations = swm.simulate(STATE, HEADLINES)
    assert [s.news for s in simulations] == HEADLINES
    assert_close([s.effect for s in simulations], effects, 1e-4)
    assert_close([s.price for s in simulations], 0.4 + effects, 1e-5)
    assert_close([s.weight for s in simulations], odds[:2] / (odds[:2] + odds[2]), 1e-5)


def test_a_headline_scores_the_same_alone_as_among_others(swm):
    headline = f"Before {PAD} after"
    (alone,) = swm.simulate(STATE, headline)
    among = swm.simulate(STATE, [*HEADLINES, headline, "Before"])
    assert among[2].effect == pytest.approx(alone.effect, rel=1e-4)
    assert among[3].effect != pytest.approx(alone.effect, rel=1e-4)


def test_without_news_the_forecast_is_persistence(swm):
    forecast = swm.forecast(STATE, [])
    assert (forecast.price, forecast.null_weight, forecast.news) == (0.4, 1, ())


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        (NEWS[:1] * 4, "4 repeating"),
        ([NewsItem(**item("From the future", "2030-01-01"))], "1 published at or after"),
        ([NewsItem(title="Undated")], "1 with no published_at"),
    ],
)
def test_repeated_and_late_news_change_nothing_and_are_counted(swm, extra, words, caplog):
    assert swm.forecast(STATE, NEWS + extra).price == swm.forecast(STATE, NEWS).price
    assert words in caplog.text


def test_news_over_the_limit_is_warned_of_or_all_weighed(swm, caplog):
    news = [NewsItem(**item(f"Item {i}")) for i in range(35)]
    assert len(swm.forecast(STATE, news).news) == 35
    assert "max_news" not in caplog.text
    assert len(swm.forecast(STATE, news, policy=NewsPolicy(max_news=30)).news) == 30
    assert "5 beyond max_news" in caplog.text


def test_prices_stay_within_bounds(world_model, attributor, tmp_path):
    prices = []
    for factor in (1e5, -1e5):
        swm = SocialWorldModel.load(with_head_scaled(world_model, factor, tmp_path), attributor)
        forecast, (simulation,) = swm.forecast(STATE, NEWS[:1]), swm.simulate(STATE, HEADLINES[0])
        assert abs(forecast.raw_delta) > 1
        assert forecast.price == simulation.price == pytest.approx(0.4 + forecast.delta)
        prices.append(forecast.price)
    assert sorted(prices) == [0, 1]


def test_a_nan_output_is_refused(world_model, tmp_path):
    with pytest.raises(SwmError, match="not finite"):
        SocialWorldModel.load(with_head_scaled(world_model, np.nan, tmp_path)).simulate(STATE, "a")


def test_targets_from_the_training_period_are_warned_of(swm, caplog):
    swm.forecast(State.daily("Q?", [0.5], day=date(2025, 7, 25)), [])
    assert "may have seen" not in caplog.text
    swm.forecast(State.daily("Q?", [0.5], day=date(2025, 7, 24)), [])
    assert "may have seen: 1" in caplog.text


def test_the_kind_of_each_model_is_checked(world_model, attributor, backbone):
    with pytest.raises(SwmError, match="This is an attributor, but a world model is needed"):
        SocialWorldModel.load(attributor, world_model)
    with pytest.raises(SwmError, match=r"no swm\.json"):
        SocialWorldModel.load(backbone)
    with pytest.raises(SwmError, match="a run's folder"):
        SocialWorldModel.load(world_model.parent)
    with pytest.raises(SwmError, match="needs an attributor"):
        SocialWorldModel.load(world_model).forecast(STATE, NEWS)
