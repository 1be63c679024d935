"""The method over a user's own objects, against arithmetic by hand."""

import json
from datetime import date

import numpy as np
import pytest

from swm_jax import About, NewsItem, NewsPolicy, SocialWorldModel, State, SwmError
from swm_jax.analyst.what_ifs import in_words
from swm_jax.inference.forecast_file import forecast_file
from swm_jax.workflows.ablate import ablate
from swm_jax.workflows.backtest import backtest
from swm_jax.workflows.calibrate import calibrate
from tests.helpers import every_day, item, read_lines, record, scored, transition, write_lines

STATE = State.daily("Will the bridge open?", [0.4], day=date(2026, 1, 1))
ODDS = {"Good": 3, "Bad": 1}  # Against 1 for no news. Any other headline has 0.01.


class Rules:
    """Good news closes half of the way to 1, and any other falls by 0.1."""

    def __init__(self, **about):
        self.about, self.asked = About("rules", **about), []

    def effects(self, queries):
        self.asked += [x.title for query in queries for x in query.news]
        return [
            [(1 - query.state.last.p) / 2 if x.title == "Good" else -0.1 for x in query.news]
            for query in queries
        ]

    def weights(self, queries):
        odds = [np.array([*(ODDS.get(x.title, 0.01) for x in q.news), 1]) for q in queries]
        return [each / each.sum() for each in odds]


def news(*titles):
    return [NewsItem(**item(title)) for title in titles]


def test_a_forecast_and_its_notes():
    swm = SocialWorldModel.load(Rules(notes=("Only rules.",)))
    forecast = swm.forecast(STATE, [NewsItem(title="Undated"), *news("Good", "Bad")])
    assert forecast.price == pytest.approx(0.4 + 0.6 * 0.3 - 0.2 * 0.1)
    assert [x.news_idx for x in forecast.news] == [1, 2]
    assert forecast.notes[0] == "Only rules."
    assert "1 with no published_at" in forecast.notes[1]
    assert swm.forecast(STATE, []).notes == ("Only rules.",)


def test_only_the_heaviest_items_get_an_effect():
    rules, policy = Rules(), NewsPolicy(max_effects=1)
    forecast = SocialWorldModel.load(rules).forecast(STATE, news("Bad", "Good"), policy=policy)
    assert rules.asked == ["Good"]
    assert (forecast.price, forecast.unread_weight) == pytest.approx((0.4 + 0.6 * 0.3, 0.2))


def test_a_what_if_leads_with_weight_and_effect_together():
    good, owl = SocialWorldModel.load(Rules()).simulate(STATE, ["Good", "Owl"])
    assert (good.price, good.weight, good.expected_price) == pytest.approx((0.7, 0.75, 0.625))
    assert (owl.price, owl.expected_price) == pytest.approx((0.3, 0.4 - 0.1 / 101))
    assert (good.expect, owl.expect) == ("strong rise", "no clear move")


def test_the_expected_path_rolls_on_expected_prices():
    path = SocialWorldModel.load(Rules()).roll_out(STATE, {"a": ["Good", "Good"]}, 3).paths["a"]
    assert [step.price for step in path] == pytest.approx([0.7, 0.85, 0.85])
    second = 0.625 + 0.75 * (1 - 0.625) / 2
    assert [step.expected_price for step in path] == pytest.approx([0.625, second, second])


@pytest.mark.parametrize(("after", "words"), [(0.52, "slight"), (0.6, "moderate"), (0.7, "strong")])
def test_falls_get_the_words_of_rises(after, words):
    assert (in_words(0.5, after), in_words(0.5, 1 - after)) == (f"{words} rise", f"{words} fall")


def test_a_slow_model_is_not_asked_about_light_items():
    model = Rules(max_items=2)
    forecast = SocialWorldModel.load(model).forecast(STATE, news("Owl", "Good"))
    assert model.asked == ["Good"]
    assert [x.effect for x in forecast.news] == [None, pytest.approx(0.3)]
    assert forecast.delta == pytest.approx(0.3 * 3 / 4.01)
    assert "not read" in forecast.notes[0]
    one = SocialWorldModel.load(Rules(max_items=1)).forecast(STATE, news("Bad", "Good"))
    assert [x.effect for x in one.news] == [None, pytest.approx(0.3)]
    assert SocialWorldModel.load(model).simulate(STATE, "Owl")[0].effect == pytest.approx(-0.1)


def test_a_models_own_ranges_are_its_answers_ranges():
    (model := Rules()).ranges = lambda query: [(0.45, 0.8)] * len(query.news)
    (item,) = SocialWorldModel.load(model).forecast(STATE, news("Good")).news
    (alone,) = SocialWorldModel(model).simulate(STATE, "Good", level=0.8)
    assert item.range == alone.range == (alone.outlook.lower, alone.outlook.upper) == (0.45, 0.8)
    assert alone.price == pytest.approx(0.7)
    model.ranges = lambda query: [(0.69, 0.99)]  # No distribution with this range has that mean.
    assert SocialWorldModel(model).simulate(STATE, "Good")[0].range == (0.69, 0.99)
    model.ranges = lambda query: [(0.8, 0.45)]
    with pytest.raises(SwmError, match="the lower one first"):
        SocialWorldModel(model).simulate(STATE, "Good")


def test_it_mixes_with_a_trained_model(world_model, attributor):
    trained = SocialWorldModel.load(world_model, attributor).forecast(STATE, news("Good")).news[0]
    ours = SocialWorldModel.load(world_model, Rules()).forecast(STATE, news("Good"))
    theirs = SocialWorldModel.load(Rules(), attributor).forecast(STATE, news("Good"))
    assert (ours.delta, theirs.delta) == pytest.approx(
        (0.75 * trained.effect, trained.weight * 0.3)
    )


def test_an_object_needs_only_the_one_method():
    class Up:
        def effects(self, queries):
            return [np.full(len(query.news), 0.1) for query in queries]

    (simulation,) = SocialWorldModel.load(Up()).simulate(STATE, "Anything")
    assert (simulation.price, simulation.weight, simulation.expected_price) == (0.5, None, None)
    with pytest.raises(SwmError, match="Up has no method `weights`"):
        SocialWorldModel.load(Rules(), Up())


@pytest.mark.parametrize(
    ("method", "answer", "words"),
    [
        ("effects", [], "one array for each query"),
        ("effects", [[0.1, 0.2]], "one array for each query"),
        ("effects", [[np.inf]], "finite number"),
        ("effects", [[np.nan]], "no readable answer"),
        ("weights", [[1.0]], "a last one for no news"),
        ("weights", [[2.0, 1.0]], "add up to 1"),
        ("weights", [[1.5, -0.5]], "negative"),
    ],
)
def test_a_wrong_answer_is_refused(method, answer, words):
    setattr(model := Rules(), method, lambda queries: answer)
    swm = SocialWorldModel.load(model)
    for ask in (lambda: swm.forecast(STATE, news("Good")), lambda: swm.simulate(STATE, "Good")):
        with pytest.raises(SwmError, match=words):
            ask()


def test_every_whole_step_takes_one(tmp_path):
    model = Rules(released=date(2020, 1, 1), last_training_date=date(2020, 1, 1))
    one = write_lines(tmp_path / "one", record(news=[item("Good")], attributions=scored(0.5)))
    forecast_file(one, tmp_path / "rows", model)
    (row,) = read_lines(tmp_path / "rows")
    assert (row["pred_price"], row["model_date"]) == (pytest.approx(0.625), "2020-01-01")
    explanation = SocialWorldModel.load(model).explain(transition(**read_lines(one)[0]))
    assert explanation.verdict.endswith("led by: Good")
    assert explanation.news[0].prior == 0.75
    frame = ablate(one, f"{tmp_path}/a.json", {"rules": model}, {"rules": model}).to_frame()
    real = frame.query("setting == 'real news' and subset == 'all' and metric == 'mae'")
    assert real["value"].tolist() == pytest.approx([0.125])
    results = json.loads((tmp_path / "a.json").read_text())["results"]
    assert next(r for r in results if r["setting"] == "real news")["all"]["mae"] == pytest.approx(
        0.125
    )

    days = write_lines(tmp_path / "days", *every_day(6, 40))
    fitted = calibrate([days], tmp_path / "c.json", model)
    assert fitted.source.models == {"world_model": "rules", "attributor": "rules"}
    result = backtest(str(days), f"{tmp_path}/b", model)
    mase = result.to_frame().query("metric == 'mase'").set_index("month")
    assert mase.loc["all", "n"] == mase["n"].drop("all").sum() == result["all"]["n"] == 6 * 9
    assert mase.loc["all", "value"] == result["all"]["mase"]
