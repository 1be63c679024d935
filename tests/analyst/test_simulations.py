import json
from datetime import date

import pytest

from swm_jax import Calibration, NewsItem, SocialWorldModel, State, SwmError
from swm_jax.corpus.lookup import read_state
from swm_jax.models.calibration.band import Band
from swm_jax.models.calibration.correction import Correction
from tests.chat_server import weigher
from tests.corpora import daily, fill

DAY_ONE = date(2026, 1, 1)
STATE = State.daily("Will the bridge open?", [0.4, 0.46], day=DAY_ONE)
CALIBRATION = Calibration(
    mean=Correction(drift=(-0.5, 0, 0), shrink=0.5),
    median=Correction(drift=(-0.25, 0, 0), shrink=1),
    band=Band(usual_volatility=0.02, moved=range(-10, 11)),
)


@pytest.fixture(scope="module")
def plain(world_model, attributor):
    return SocialWorldModel.load(world_model, attributor)


@pytest.fixture(scope="module")
def calibrated(plain):
    return SocialWorldModel(plain.world_model, plain.attributor, CALIBRATION)


class ByHand:
    """Both models, with answers that are easy to mix on paper."""

    def effects(self, queries):
        return [[0.2] * len(query.news) for query in queries]

    def weights(self, queries):
        return [[0.75, 0.25] for _ in queries]


@pytest.mark.parametrize(
    ("calibration", "quiet", "effect"),
    [(None, 0.46, 0.2), (CALIBRATION, 0.46 - 0.5 * 0.06, 0.5 * 0.2)],  # The last change was +0.06.
)
def test_one_day_by_hand_alone_and_on_a_path(calibration, quiet, effect):
    swm = SocialWorldModel(ByHand(), ByHand(), calibration)
    (alone,) = swm.simulate(STATE, "Cracks halt work")
    (on_path,) = swm.roll_out(STATE, {"a": ["Cracks halt work"]}).paths["a"]
    for day in (alone, on_path):
        assert (day.effect, day.price) == pytest.approx((effect, quiet + effect))
        assert (day.weight, day.expected_price) == pytest.approx((0.75, quiet + 0.75 * effect))
        assert day.day == date(2026, 1, 2)


@pytest.mark.parametrize("calibration", [None, CALIBRATION])
def test_the_median_is_read_from_the_same_distribution(calibration):
    swm, sure = (SocialWorldModel(ByHand(), x, calibration) for x in (ByHand(), None))
    (mean,), (median,) = (swm.simulate(STATE, "Cracks", point=x) for x in ("mean", "median"))
    assert median.outlook.quantiles == mean.outlook.quantiles
    assert median.expected_price == mean.outlook.median_price
    assert median.expected_price == pytest.approx(
        swm.forecast(STATE, "Cracks", point="median").price
    )
    assert median.price == sure.simulate(STATE, "Cracks")[0].outlook.median_price


def test_a_calibration_shrinks_the_effect_and_adds_the_drift(plain, calibrated):
    (before,), (after,) = (swm.simulate(STATE, "Cracks halt work") for swm in (plain, calibrated))
    assert after.effect == pytest.approx(before.effect / 2)
    assert after.price == pytest.approx(0.46 - 0.03 + after.effect)
    assert calibrated.forecast(STATE, []).outlook.median_price == pytest.approx(0.46 - 0.015)


def test_a_calibration_that_drops_the_news_says_so(plain, caplog):
    deaf = CALIBRATION.model_copy(update={"mean": Correction()})
    (simulation,) = SocialWorldModel(plain.world_model, None, deaf).simulate(STATE, "Cracks")
    assert simulation.effect == 0
    assert "every effect is 0" in caplog.text


def test_a_path_rolls_on_its_own_prices(plain):
    paths = plain.roll_out(STATE, {"a": {1: "First", 3: "Third"}, "b": ["Other"]}, days=4).paths
    one, two, three, four = paths["a"]
    later = State.daily(STATE.question, [0.4, 0.46, one.price, two.price], day=date(2026, 1, 3))
    assert three.effect == pytest.approx(plain.simulate(later, "Third")[0].effect, abs=1e-7)
    assert (two.price, four.price, four.day) == (one.price, three.price, date(2026, 1, 5))
    assert [step.price for step in paths["no news"]] == [0.46] * 4


def test_no_news_follows_the_drift(calibrated):
    (path,) = calibrated.roll_out(STATE, {}, days=3).paths.values()
    assert [step.price for step in path] == pytest.approx([0.43, 0.445, 0.4375])
    usual = SocialWorldModel(ByHand()).roll_out(STATE, {}, days=3).paths["no news"]
    for ours, theirs in zip(path[1:], usual[1:], strict=True):
        assert ours.outlook.upper - theirs.outlook.upper == pytest.approx(ours.price - 0.46)


def test_the_attributor_combines_a_days_items(plain):
    headlines = ["Cracks halt work", "Owl seen"]
    news = [NewsItem(title=text, published_at="2026-01-01T12:00Z") for text in headlines]
    forecast = plain.forecast(STATE, news)
    (step,) = plain.roll_out(STATE, {"both": {1: headlines}}).paths["both"]
    assert step.weight == pytest.approx(1 - forecast.null_weight)
    assert step.effect == pytest.approx(forecast.delta / step.weight, abs=1e-7)
    with pytest.raises(SwmError, match="need an attributor"):
        SocialWorldModel(plain.world_model).roll_out(STATE, {"both": {1: headlines}})


def test_the_command(swm, plain, world_model, tmp_path):
    markets = [
        {"question": STATE.question, "prices": [0.4, 0.46], "date": "2026-01-01"},
        {"question": "Another?", "prices": [0.9], "scenarios": {"own": {"3": "Late"}}},
    ]
    file = tmp_path / "scenarios.json"
    file.write_text(json.dumps({"markets": markets, "scenarios": {"a": ["First", "Second"]}}))
    command = ["simulate", "--world-model", world_model, "--scenarios", file]
    first, second = json.loads(swm(*command, "--json"))
    price = plain.roll_out(STATE, {"a": ["First", "Second"]}).paths["a"][1].price
    assert first["paths"]["a"][1]["price"] == pytest.approx(price)
    lengths = {name: len(path) for name, path in second["paths"].items()}
    assert lengths == {"no news": 3, "a": 3, "own": 3}
    shown = swm(*command)
    assert f"{price:.3f}" in shown
    assert "not proof of a cause" in shown

    CALIBRATION.save(tmp_path / "c.json")
    command[-2:] = ["--question", "Q?", "--prices", "0.4,0.46", "--news", "First", "--level", 0.5]
    assert "50% interval" in swm(*command)
    shown = swm(*command, "--calibration", tmp_path / "c.json")
    assert "50% interval" in shown
    assert "0.430" in shown


def test_a_what_if_takes_its_state_from_a_corpus(swm, server, corpus):
    server.respond = weigher
    fill(corpus, daily([0.3, 0.35, 0.4]), rules="Cars must cross.")
    fill(corpus, daily([0.9]), question="Will it rain?", market="m2")
    command = ["simulate", "--corpus", corpus, "--models", "llm:m", "--base-url", server.url]
    command += ["--news", "Good", "--market", "ashholt BRIDGE"]
    bridge, rain = json.loads(swm(*command, "--market", "m2", "--json"))
    assert (bridge["market_id"], bridge["before_price"], rain["before_price"]) == ("m1", 0.4, 0.9)
    assert (bridge["effect"], rain["effect"]) == pytest.approx((0.3, -0.2))
    assert "Cars must cross." in server.requests[0].prompt
    assert "(at 0.350 on 2026-01-02)" in swm(*command, "--date", "2026-01-02")
    assert "0.400" not in server.requests[-1].prompt
    assert "Try 2026-01-03" in swm(*command, "--date", "2026-03-01", code=2)


def test_a_state_never_silently_ends_before_a_payout(corpus):
    fill(corpus, daily([0.05, 0.5, 0.52, 0.85, 1]))
    assert [x.p for x in read_state(corpus, "m1", date(2026, 1, 3)).history] == [0.05, 0.5, 0.52]
    with pytest.raises(SwmError, match="its payout"):  # Only a later price shows that it was none.
        read_state(corpus, "m1", date(2026, 1, 2))
    with pytest.raises(SwmError, match=r"its payout\. Try 2026-01-04"):
        read_state(corpus, "m1")
