"""The ranges of every horizon: the plain band, fitted dynamics, and how they are scored."""

import json

import numpy as np
import pytest
from scipy.special import expit, logit, ndtri

from swm_jax import SocialWorldModel, State, SwmError, build, calibrate, evaluate, forecast
from swm_jax.corpus.store import Market, open_corpus
from swm_jax.inference.predictions import Prediction
from swm_jax.method.mixture import QUANTILES
from swm_jax.models.calibration.calibration import read_calibration
from swm_jax.models.dynamics.plain import PlainBand
from swm_jax.workflows.backtest import backtest
from tests.corpora import Fan, daily, fill
from tests.helpers import DAY, T0, edit_json, item, read_lines, record, write_lines

STEP = 0.01
STATE = State.daily("Will Ada win?", 0.5 + STEP * np.sin(np.arange(16) * 1.2))


@pytest.fixture(scope="module")
def walks(tmp_path_factory):
    """Random walks from 2026-01-01, whose true quantiles are known."""
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("walks") / "corpus.db"
    with open_corpus(path, create=True) as corpus:
        for i in range(40):
            corpus.add_market(Market(f"m{i}", f"e{i}", f"Will Ada win race {i}?"))
            prices = (0.5 + rng.normal(0, STEP, 100).cumsum()).round(4)
            corpus.add_prices(f"m{i}", daily(prices.tolist()))
    return path


@pytest.fixture(scope="module")
def fitted(walks):
    calibrate(out=(out := walks.with_name("ranges.json")), corpus=walks, until="2026-03-20")
    return out


def test_the_plain_band_by_hand():
    state = State.daily("Q?", [0.4, 0.42] * 8)
    (found,) = PlainBand().quantiles([state], [1, 7], [0.05, 0.5, 0.9])
    scale = 0.0005 + 0.06 * 0.42 * 0.58 + 0.02
    assert found == pytest.approx(0.42 + scale * np.outer([1, 7**0.58], [-1.2, 0, 0.75]))


def test_fitted_dynamics_find_a_random_walks_quantiles(fitted):
    (found,) = read_calibration(fitted).quantiles([STATE], [1, 9, 25], [0.05, 0.25, 0.75, 0.95])
    widths = np.stack([found[:, 3] - found[:, 0], found[:, 2] - found[:, 1]], axis=1)
    true = 2 * STEP * np.outer([1, 3, 5], ndtri([0.95, 0.75]))
    assert widths == pytest.approx(true, rel=0.2)


def test_quantiles_never_cross_or_leave_the_range_of_a_price(fitted):
    rng, levels = np.random.default_rng(0), np.linspace(0.0005, 0.9995, 99)
    histories = [[0], [1], [0, 1] * 8, [0.5] * 40, *(rng.random(n) ** 4 for n in range(1, 20))]
    states = [State.daily("Q?", history) for history in histories]
    for dynamics in (PlainBand(), read_calibration(fitted)):
        found = dynamics.quantiles(states, [1, 2, 30, 60], levels)
        assert (np.diff(found, prepend=0, append=1) >= 0).all()


def test_prices_from_the_day_until_on_change_nothing(swm, walks, fitted, tmp_path):
    (altered := tmp_path / "altered.db").write_bytes(walks.read_bytes())
    with open_corpus(altered) as corpus:
        corpus.db.execute("UPDATE prices SET p = 0.9 WHERE t >= ?", (T0 + 78 * DAY,))
    table = swm("calibrate", "--corpus", altered, "--until=2026-03-20", "--out", tmp_path / "out")
    assert "up to 2026-03-19" in table
    assert (tmp_path / "out").read_bytes() == fitted.read_bytes()


def test_refusals(swm, corpus, fitted, tmp_path):
    out = tmp_path / "out.json"
    small = fill(corpus, daily([0.4] * 9))
    assert "Only 8 daily changes" in swm("calibrate", "--corpus", small, "--out", out, code=2)
    assert "Give files of records" in swm("calibrate", "--out", out, code=2)
    for changes, message in ({"corrections": []}, "incomplete"), ({"format_version": 9}, "not 9"):
        out.write_bytes(fitted.read_bytes())
        edit_json(out, **changes)
        with pytest.raises(SwmError, match=message):
            read_calibration(out)
    with pytest.raises(SwmError, match="at most 30 days"):
        SocialWorldModel.load(Fan()).forecast(STATE, [], STATE.last.t + 31 * DAY)


class Even:
    """The price is spread evenly, over 0.02 for each day ahead."""

    def quantiles(self, states, days, levels):
        return [s.last.p + 0.02 * np.outer(days, np.subtract(levels, 0.5)) for s in states]


def test_a_week_ahead_reads_the_first_days_news_and_mixes_it_in():
    swm = SocialWorldModel.load(Fan(), calibration=Even())
    state = State.daily("Will Ada win?", [0.4], day="2026-01-01")
    news = [item("Ada leads"), item("Ada fails", "2026-01-04T00:00:00Z")]
    week = swm.forecast(state, news, "2026-01-08", level=0.8)
    assert (week.t, week.price, week.dropped) == (T0 + 7 * DAY, pytest.approx(0.55), {"late": 1})
    # A quarter of the chance lies evenly from 0.33 to 0.47, and the rest is spread around 0.6.
    rng, shift = np.random.default_rng(0), logit(0.6) - logit(0.4)
    usual, levels = rng.uniform(0.33, 0.47, 10**5), rng.random(3 * 10**5)
    away = np.hypot(logit(0.33 + 0.14 * levels) - logit(0.4), 0.45 * shift**0.5 * logit(levels))
    caused = expit(logit(0.6) + np.sign(levels - 0.5) * away)
    drawn = np.append(usual, caused + 0.6 - caused.mean())
    found = week.outlook.lower, week.outlook.upper, week.outlook.rise_probability
    assert found == pytest.approx(
        (*np.quantile(drawn, [0.1, 0.9]), np.mean(drawn > 0.4)), abs=0.008
    )
    assert swm.forecast(state, "Ada leads", "2026-01-08").price == week.price
    median = swm.forecast(state, news, "2026-01-08", point="median").price
    assert median == pytest.approx(np.median(drawn), abs=0.008)


def test_the_default_dynamics_serve_only_the_days_after_their_own():
    def ranges(day, **options):
        state = State.daily("Q?", [0.4, 0.42] * 8, day=day)
        answer = SocialWorldModel.load(Fan(), **options).forecast(state, [])
        assert not answer.notes
        return answer.outlook.quantiles

    plain = ranges("2025-10-31", calibration=PlainBand())
    assert ranges("2025-10-30") == plain != ranges("2025-10-31") == ranges("2026-06-01")


def test_a_what_ifs_fan_mixes_in_the_news_by_its_weight():
    swm = SocialWorldModel.load(Fan(), calibration=Even())
    ada, owl = swm.simulate(State.daily("Will Ada win?", [0.4]), ["Ada leads", "Owl"], days=3)
    assert [day.outlook.upper for day in owl.path] == pytest.approx([0.409, 0.418, 0.427])
    # A quarter of the chance stays near 0.4, and the rest is spread around 0.6.
    _, _, quarter, median, _, _, _ = ada.outlook.quantiles
    assert quarter == pytest.approx(0.4, abs=0.01)
    assert 0.5 < median < 0.6 < ada.outlook.upper
    assert len(swm.simulate(STATE, ["Ada leads", "Owl"], days=3).to_frame()) == 6


def test_a_calibration_serves_its_own_horizon_and_the_dynamics_the_others(walks, tmp_path):
    for days in (1, 7):
        settings = {"horizon": days, "start": "2026-03-25", "split_date": "2026-04-01"}
        build(walks, tmp_path / str(days), days="every", **settings)
    others = tmp_path / "1/train.jsonl"
    week = calibrate(tmp_path / "7/test.jsonl", tmp_path / "c.json", Fan(), drift_from=others)
    assert (week.source.step, week.source.prices_only) == (7, 0)
    swm, plain = (SocialWorldModel.load(Fan(), calibration=x) for x in (week, None))
    for days in (1, 7, 10, 30):
        ours, usual = (x.forecast(STATE, [], STATE.last.t + days * DAY) for x in (swm, plain))
        assert (ours.outlook == usual.outlook) == (days != 7)


def test_a_move_that_began_on_a_fitted_day_counts_as_fitted():
    row = {"market_id": "m", "t": T0 + 7 * DAY, "pred_delta": 0, "fitted_until": "2026-01-02"}
    assert [Prediction(**row, horizon=days).is_fitted for days in (6, 7)] == [False, True]


def test_prices_that_are_not_daily_get_no_range():
    model = Fan()
    model.about = None
    hourly = State(question="Q?", history=[{"t": T0 + 3600 * i, "p": 0.4} for i in range(3)])
    assert SocialWorldModel.load(model).forecast(hourly, [], T0 + 3 * 3600).outlook is None


def test_scores_by_horizon_by_hand(tmp_path):
    flat = [{"t": T0 - i * DAY, "p": 0.4} for i in range(16)]
    earlier = [price | {"t": price["t"] - 6 * DAY} for price in flat]
    rows = (record(history=x, news=[], attributions=...) for x in (flat, earlier))
    forecast(write_lines(tmp_path / "in", *rows), tmp_path / "out", Fan(), calibration=Even())
    day, week = evaluate(tmp_path / "out")["horizons"]
    assert (day["horizon"], week["horizon"]) == (1, 7)
    scores = week["uncertainty"]
    assert scores["interval_score"] == pytest.approx(0.126 + 20 * (0.1 - 0.063))
    reach = 1.2 * (0.0005 + 0.06 * 0.4 * 0.6) * 7**0.58
    assert scores["plain_interval_score"] == pytest.approx(2 * reach + 20 * (0.1 - reach))
    assert scores["reliability"] == [{"level": x, "below": 0, "up_to": 0} for x in QUANTILES]


def test_from_a_build_with_a_horizon_to_a_report(swm, walks, fitted, tmp_path):
    settings = {"days": "every", "valid_date": "2026-03-01", "split_date": "2026-03-20"}
    manifest = build(walks, tmp_path / "week", horizon=7, news_cutoff="last-price", **settings)
    files = [tmp_path / "week" / f"{split}.jsonl" for split in ("train", "valid", "test")]
    train, valid, test = map(read_lines, files)
    assert {x["target"]["t"] - x["history"][-1]["t"] for x in train + valid + test} == {7 * DAY}
    for earlier, later in (train, valid), (valid, test):
        assert max(x["target"]["t"] for x in earlier) == min(x["history"][-1]["t"] for x in later)
    assert manifest["left_out"]["days whose move would begin in an earlier split"] == 2 * 6 * 40

    forecast(files[2], rows := tmp_path / "rows.jsonl", Fan(), calibration=fitted)
    (scores,) = json.loads(swm("evaluate", rows, "--json"))[0]["horizons"]
    assert scores["uncertainty"]["coverage"] == pytest.approx(0.9, abs=0.05)
    assert scores["uncertainty"]["interval_gain"] > 0
    swm("report", rows, "--out", page := tmp_path / "report.html")
    assert "Scores by horizon" in page.read_text() and "7 days ahead" in page.read_text()
    assert "Reliability." in page.read_text()

    build(walks, tmp_path / "day", start="2026-03-25", **settings)
    result = backtest([files[2], files[1], tmp_path / "day/test.jsonl"], tmp_path / "b", Fan())
    assert [each["horizon"] for each in result["horizons"]] == [1, 7]
    assert "ended meanwhile" in " ".join(result["why_no_returns"])
    day, week = (each["uncertainty"]["width"] for each in result["horizons"])
    assert week / day == pytest.approx(7**0.5, rel=0.2)
