"""pandas in and out, against dates and numbers worked out by hand."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

import swm_jax
from swm_jax import NewsItem, NewsPolicy, SocialWorldModel, State, SwmError
from tests.analyst.test_own_models import STATE, Rules
from tests.corpora import daily, fill, news
from tests.helpers import DAY, T0, item, scored, transition

QUESTION = "Will the bridge open?"
DAYS = pd.to_datetime(["2026-02-01", "2026-02-02", "2026-02-03"])
FEBRUARY = State.daily(QUESTION, [0.4, 0.5, 0.6], day=date(2026, 2, 3))
SWM = SocialWorldModel.load(Rules())
NOON = pd.Timestamp("2026-01-01 12:00")


def utc(text):
    return pd.Timestamp(text, tz="UTC")


@pytest.mark.parametrize(
    "index",
    [
        DAYS,
        DAYS.tz_localize("UTC"),
        DAYS.tz_localize("UTC").tz_convert("America/New_York"),
        DAYS.as_unit("s"),
        DAYS.to_period("D"),
        DAYS.date,
        DAYS.strftime("%Y-%m-%d"),
    ],
)
@pytest.mark.parametrize("make", [State.from_series, State.daily])
def test_a_series_keeps_its_dates_in_any_order(make, index):
    series = pd.Series([0.4, 0.5, 0.6], index)
    assert make(QUESTION, series) == make(QUESTION, series[::-1]) == FEBRUARY
    assert make(QUESTION, series.astype("Float64").to_frame("Yes")) == FEBRUARY


def test_a_series_with_no_dates_is_a_list():
    numbered = pd.Series([0.4, 0.5, 0.6], [7, 8, 9])
    assert State.daily(QUESTION, numbered, day=pd.Timestamp("2026-02-03")) == FEBRUARY
    assert State.daily(QUESTION, numbered.to_numpy(), day="2026-02-03") == FEBRUARY


def test_missing_prices_are_counted_and_each_day_keeps_its_last(caplog):
    times = ["2026-02-01 09:00", "2026-02-01 17:00", "2026-02-02 08:00", "2026-02-02 23:00"]
    state = State.from_series(QUESTION, pd.Series([0.1, 0.2, 0.3, None], pd.to_datetime(times)))
    assert state.to_frame()["price"].to_dict() == {utc(times[1]): 0.2, utc(times[2]): 0.3}
    assert "Missing prices left out of the series: 1." in caplog.text


@pytest.mark.parametrize(
    ("prices", "message"),
    [
        (pd.Series([0.4, 0.5], ["03/04/2026", "04/04/2026"]), "needs its date"),
        (pd.Series([0.4, 0.5], [T0, T0 + DAY]), "needs its date"),
        (pd.Series([0.4, 0.5], [DAYS[0], pd.NaT]), "needs its date"),
        (pd.Series([40, 50, 60], DAYS), "price of 2026-02-01.*divide by 100"),
        (pd.Series(["0.4", "n/a", "0.6"], DAYS), "price of 2026-02-02"),
        (pd.Series([0.4, 0.5], DAYS[[0, 0]]), "two prices"),
        (pd.Series([np.nan] * 3, DAYS), "no price to start from"),
        (pd.DataFrame({"date": DAYS, "price": 0.4}), "set_index"),
        ({"2026-02-01": 0.4}, "Give a list"),
        (0.4, "Give a list"),
        (pd.Series([0.4], pd.to_datetime([int(T0)])), "unit='s'"),
        (pd.Series([0.4], pd.Index([46053], name="date")), "needs its date"),
    ],
)
def test_prices_that_cannot_be_read_are_refused(prices, message):
    with pytest.raises(SwmError, match=message):
        State.daily(QUESTION, prices)


@pytest.mark.parametrize(
    "headlines",
    [
        pd.DataFrame({"Headline": ["Good", "Bad"], "date": "whenever", "time": 3, "views": 9}),
        pd.DataFrame({"title": ["Good", "Bad"], "description": np.nan}, index=[5, 5]),
        pd.Series(["Good", "Bad"]),
        pd.Series(["Good", "Bad"], DAYS[:2]),
        np.array(["Good", "Bad"]),
        [{"title": "Good"}, NewsItem(title="Bad")],
    ],
)
def test_simulations_read_the_rows_and_not_the_column_names(headlines):
    frame = SWM.simulate(STATE, headlines).to_frame()
    assert frame["news"].tolist() == ["Good", "Bad"]
    assert frame["day"].tolist() == [utc("2026-01-02")] * 2
    assert frame["price"].tolist() == pytest.approx([0.7, 0.3])
    assert frame["expected_price"].tolist() == pytest.approx([0.4 + 0.75 * 0.3, 0.4 - 0.5 * 0.1])


@pytest.mark.parametrize(
    "items",
    [
        pd.DataFrame({"title": ["Good", "Bad"], "published_at": NOON, "url": [np.nan, pd.NA]}),
        pd.DataFrame({"headline": ["Good", "Bad"], "Date": NOON.tz_localize("Asia/Tokyo")}),
        pd.DataFrame({"title": ["Good", "Bad"]}, index=[NOON, NOON]),
        pd.Series(["Good", "Bad"], [NOON, NOON]),
        [{"title": "Good", "published_at": NOON.to_datetime64()}, item("Bad")],
        ["Good", NewsItem(title="Bad", description=np.nan, published_at=NOON)],
    ],
)
def test_a_forecast_takes_news_in_any_form(items):
    forecast = SWM.forecast(STATE, items, t=pd.Timestamp("2026-01-02"))
    assert forecast.price == pytest.approx(0.4 + 0.6 * 0.3 - 0.2 * 0.1)
    frame = forecast.to_frame().set_index("title")
    assert frame["weight"].to_dict() == pytest.approx({"Good": 0.6, "Bad": 0.2, "no news": 0.2})
    assert frame["effect"].to_dict() == pytest.approx({"Good": 0.3, "Bad": -0.1, "no news": 0})


def test_doubtful_times_count_as_late():
    times = [
        utc("2026-01-01"),  # This is how pandas reads a date alone, so it may be from any hour.
        pd.NaT,
        pd.Timestamp("2026-01-01 20:00", tz="America/New_York"),  # This is 01:00 the next day.
        utc("2025-12-31"),
    ]
    forecast = SWM.forecast(STATE, pd.DataFrame({"title": list("abcd"), "published_at": times}))
    assert [x.title for x in forecast.news] == ["d"]
    assert forecast.dropped == {"late": 2, "undated": 1}
    assert forecast.to_frame().attrs["notes"] == list(forecast.notes) != []


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SWM.simulate(STATE, pd.DataFrame({"body": ["Good"]})), "'body'.*'title'"),
        (lambda: SWM.simulate(STATE, pd.DataFrame({"title": ["Good", None]})), r"news\[1\]"),
        (lambda: SWM.simulate(STATE, ["Good", np.nan]), r"news\[1\]"),
        (lambda: SWM.simulate(STATE, None), "Give headlines"),
        (lambda: SWM.simulate(pd.Series([0.4]), "Good"), "Give a State"),
        (lambda: SWM.forecast(STATE, pd.DataFrame({"title": ["Good"]})), "named published_at"),
        (lambda: SWM.forecast(STATE, [{"title": "a", "date": 1, "time": 2}]), "'date' and 'time'"),
        (lambda: SWM.forecast(STATE, [item("a", "03/04/2026")]), r"news\[0\].published_at"),
        (lambda: SWM.forecast(STATE, [], t=pd.NaT), "Give a Timestamp"),
        (lambda: list(SWM.forecast_many([transition()])), "Expected a Query"),
        (lambda: SWM.explain(STATE), "Expected a Transition"),
        (lambda: NewsItem(title="a", published_at="soon"), "published_at: Cannot read"),
        (lambda: State.daily(QUESTION, pd.Series(0.4, DAYS), day=DAYS[0]), "its own dates"),
        (lambda: State.daily(QUESTION, [0.4], day=pd.NaT), "day: Cannot read"),
        (lambda: SWM.forecast(STATE, [], policy="last-price"), "policy: Expected a NewsPolicy"),
        (lambda: SWM.forecast(STATE, [], level="90%"), "level: 90% is not"),
        (lambda: NewsPolicy(max_news=None), "whole number"),
        (lambda: swm_jax.forecast(["a.jsonl"], "out.jsonl", Rules()), "Give a path, not a list"),
        (lambda: swm_jax.read_state(None, "m1"), "Give a path"),
        (lambda: swm_jax.evaluate(None), "Give a path"),
        (lambda: swm_jax.evaluate(pd.DataFrame({"a": [1]})), "not a pandas table"),
        (lambda: swm_jax.baseline("ridge", [], "out.jsonl"), "at least one file"),
        (lambda: swm_jax.baseline(Rules(), "a.jsonl", "out.jsonl"), "Expected a Baseline"),
        (lambda: swm_jax.write_transitions("out.jsonl", [STATE]), "Expected a Transition"),
    ],
)
def test_bad_input_is_our_own_error(call, message, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SwmError, match=message):
        call()


def test_paths_explanations_and_many_forecasts_are_frames_too():
    paths = SWM.roll_out(STATE, {"up": {2: "Good"}}).to_frame()
    prices = paths.pivot(index="day", columns="scenario", values="price")
    assert prices.to_dict("list") == {"no news": [0.4, 0.4], "up": [0.4, pytest.approx(0.7)]}

    past = transition(news=[item("Bad"), item("Good")], attributions=scored(0, 0.9))
    explained = SWM.explain(past).to_frame()
    assert explained["title"].tolist() == ["Good", "Bad", "no news"]
    assert explained["fits"].tolist() == [True, False, False]
    assert explained["score"].tolist()[:2] == [0.9, 0]

    many = SWM.forecast_many([past.query, past.query.only(())]).to_frame()
    assert many["null_weight"].tolist() == pytest.approx([0.2, 1])
    assert many["time"].tolist() == [pd.Timestamp(past.t, unit="s", tz="UTC")] * 2
    assert "price" in SWM.simulate(STATE, []).to_frame()


def test_a_state_and_its_news_come_from_a_corpus(corpus):
    items = [
        news("The Ashholt bridge of old", T0 - 2 * DAY),
        news("Cracks in the Ashholt bridge", T0 + DAY - 60),
        news("Ashholt bridge passes a test", T0 + DAY + 60),
        news("Ashholt bridge opens", T0 + 2 * DAY + 60),
    ]
    fill(corpus, daily([0.3, 0.4, 0.45]), items)
    day = pd.Timestamp(T0 + DAY, unit="s")
    assert swm_jax.read_markets(corpus, "bridge")["market_id"].tolist() == ["m1"]
    assert swm_jax.read_markets(corpus, "tram").empty
    assert swm_jax.read_state(corpus, "m1").last.p == 0.45
    state = swm_jax.read_state(str(corpus), "Ashholt bridge", day)
    assert state.to_frame()["price"].tolist() == [0.3, 0.4]

    found = swm_jax.read_news(corpus, "m1", day)
    early = swm_jax.read_news(corpus, "m1", day, cutoff="last-price")
    assert found["title"].tolist() == [items[1].title, items[2].title]
    assert early["title"].tolist() == [items[1].title]
    assert len(SWM.forecast(state, found).news) == 2
    assert len(SWM.forecast(state, found, policy=NewsPolicy("last-price")).news) == 1


@pytest.mark.parametrize(
    "index",
    [
        ["01/09/2026", "01/10/2026"],
        ["Fri, 09 Jan 2026 10:00:00 GMT"] * 2,
        [int(T0) + 8 * DAY] * 2,
        pd.MultiIndex.from_product([["m1", "m2"], DAYS[:1]]),
    ],
)
def test_headlines_under_an_unread_index_are_not_dated_anew(index):
    with pytest.raises(SwmError, match="not clear when"):
        SWM.forecast(STATE, pd.Series(["Good", "Bad"], index))


@pytest.mark.parametrize(
    ("late", "reason"),
    [
        (pd.Series(["Good", "Bad"], ["2026-01-09T10:00Z", None]), {"late": 1, "undated": 1}),
        (pd.Series(["Good"], ["2026-01-01T00:00:00-05:00"]), {"late": 1}),
        (pd.Series(["Good"], pd.PeriodIndex(["2026-01"], freq="M")), {"late": 1}),
        (pd.Series([np.nan]), {"empty": 1}),
        (pd.DataFrame({"title": ["Good"], "date": "2026-01-01 00:00:00"}), {"late": 1}),
        ([{"title": "Good", "timestamp": int(T0), "source": {"name": "Echo"}}], {"late": 1}),
        (pd.DataFrame({"headline": ["Good"], "date": DAYS[0]}).iloc[0], {"late": 1}),
        (
            pd.DataFrame({"title": "Good", "date": NOON}, DAYS[:1].rename("published_at")),
            {"late": 1},
        ),
    ],
)
def test_news_that_may_be_late_is_left_out_in_any_form(late, reason):
    forecast = SWM.forecast(STATE, late)
    assert (forecast.news, forecast.dropped) == ((), reason)


def test_results_line_up_with_the_frame_that_gave_the_news():
    frame = pd.DataFrame({"title": ["Bad", "Good"], "date": [DAYS[0], NOON]}, index=[7, 3])
    answers = SWM.simulate(STATE, frame)
    assert frame.join(answers.to_frame())["price"].to_dict() == pytest.approx({7: 0.3, 3: 0.7})
    answers.reverse()
    assert answers.to_frame()["news"].to_dict() == {7: "Bad", 3: "Good"}
    assert SWM.forecast(STATE, frame).to_frame()["news_idx"].tolist() == [1, pd.NA]


def test_closes_are_from_the_end_of_their_day():
    series = pd.Series([0.4, 0.5, 0.6], DAYS - pd.Timedelta(days=1))
    assert State.from_series(QUESTION, series.rename("Close")) == FEBRUARY
    assert State.from_series(QUESTION, series, end_of_day=True) == FEBRUARY
    with pytest.raises(SwmError, match="have times of day"):
        State.from_series(QUESTION, series.shift(9, "h"), end_of_day=True)


def test_a_number_is_only_an_id_and_a_zoned_time_has_its_day_in_utc(corpus):
    fill(corpus, daily([0.3, 0.4, 0.45]), [], question="Will it open in 2026?")
    with pytest.raises(SwmError, match="No markets match '26'"):
        swm_jax.read_state(corpus, 26)
    morning = pd.Timestamp("2026-01-03 05:00", tz="Asia/Tokyo")  # It is still 2 January in UTC.
    assert swm_jax.read_state(corpus, "m1", morning).last.p == 0.4
