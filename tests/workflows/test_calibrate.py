import json
import shutil

import pytest

from swm_jax import Calibration, Query, SocialWorldModel, State, SwmError, read_transitions
from swm_jax.method.sampling import Sampling
from swm_jax.models import trained
from swm_jax.models.calibration.band import Band
from swm_jax.models.calibration.correction import Correction
from swm_jax.workflows.calibrate import calibrate
from tests.helpers import DAY, T0, edit_json, every_day, read_lines, record, write_lines


@pytest.fixture
def models(world_model, attributor):
    return ["--world-model", world_model, "--attributor", attributor]


@pytest.fixture(scope="module")
def fitted(world_model, attributor, data, tmp_path_factory):
    out = tmp_path_factory.mktemp("calibration") / "calibration.json"
    calibrate([data / "test.jsonl"], out, world_model, attributor)
    return out


def test_calibrate_forecast_and_evaluate(swm, models, tmp_path):
    past = write_lines(tmp_path / "past.jsonl", *every_day(days=20, reversion=0.6))
    more = [row | {"market_id": "x" + row["market_id"]} for row in every_day(reversion=0.6, seed=1)]
    write_lines(tmp_path / "more.jsonl", *more)
    file, rows = tmp_path / "calibration.json", tmp_path / "rows.jsonl"
    shown = swm("calibrate", past, *models, "--drift-from", tmp_path / "more.jsonl", "--out", file)
    fitted = Calibration.load(file)
    assert (fitted.source.held_out, fitted.source.prices_only) == (160, 800)
    assert f"{fitted.gains['median'].prices:+.1%}" in shown
    assert "keeps a drift from prices" in shown

    flags = ["--calibration", file, "--point", "median", "--level", 0.8]
    later = (
        x for x in every_day(days=130, reversion=0.6, seed=2) if x["target"]["t"] > T0 + 100 * DAY
    )
    new = write_lines(tmp_path / "new.jsonl", *later)
    swm("forecast", new, *models, *flags, "--out", rows)
    for row in read_lines(rows):
        assert row["lower"] < row["pred_price"] == row["median_price"] < row["upper"]
    (scores,) = json.loads(swm("evaluate", rows, "--json"))
    sure = scores["uncertainty"]
    assert (scores["method"], sure["level"]) == ("swm-calibrated-median", 0.8)
    assert scores["all"]["mase"] < 0.9
    assert sure["coverage"] == pytest.approx(0.8, abs=0.08)
    assert sure["brier"] < 0.9 * sure["constant_brier"]
    assert f"{sure['interval_score']:.3f}" in swm("evaluate", rows)


def test_a_calibrated_forecast_by_hand(world_model, attributor, data):
    query = next(read_transitions(data / "test.jsonl")).query
    plain = SocialWorldModel.load(world_model, attributor).forecast(query.state, query.news)
    layer = Correction(drift=(-0.5, 0.1, 0), shrink=0.25)
    drift = -0.5 * (query.state.last.p - query.state.history[-2].p)
    drift += 0.1 * (query.state.last.p - 0.5)
    for gate, news in ((1, 0.25 * plain.raw_delta), (plain.null_weight / 2, 0)):
        mean = layer.model_copy(update={"gate": gate})
        own = Calibration(mean=mean, median=Correction(), band=Band(usual_volatility=0))
        swm = SocialWorldModel.load(world_model, attributor, calibration=own)
        forecast = swm.forecast(query.state, query.news)
        assert forecast.delta == pytest.approx(drift + news, abs=1e-12)
        assert forecast.news == plain.news
        assert swm.forecast(query.state, []).outlook.median_price == query.state.last.p


def test_the_median_without_a_calibration(swm, models, data, tmp_path):
    swm("forecast", data / "test.jsonl", *models, "--point", "median", "--out", tmp_path / "o")
    rows = read_lines(tmp_path / "o")
    assert len(rows) == 20
    for row in rows:
        assert row["method"] == "swm-prior-median"
        assert row["median_price"] == row["quantiles"][3] != row["mean_price"]
        assert row["median_price"] == pytest.approx(row["pred_price"], abs=1e-15)


def test_training_rows_are_refused_and_validation_rows_serve(
    world_model, attributor, data, tmp_path
):
    with pytest.raises(SwmError, match="trained on this file"):
        calibrate([data / "train.jsonl"], tmp_path / "c.json", world_model, attributor)
    calibrate([data / "valid.jsonl"], tmp_path / "c.json", world_model, attributor)
    some = write_lines(tmp_path / "some.jsonl", *read_lines(data / "train.jsonl")[:15])
    with pytest.raises(SwmError, match="include 15 of these"):
        calibrate([some], tmp_path / "c.json", world_model, attributor)
    some = write_lines(some, *read_lines(data / "valid.jsonl")[1:])
    assert calibrate([some], tmp_path / "c.json", world_model, attributor).source.held_out == 11


def test_ordinary_days_for_the_drift_do_not_hide_jumps(
    world_model, attributor, data, tmp_path, caplog
):
    more = [write_lines(tmp_path / "more.jsonl", *every_day(days=20))]
    fitted = calibrate(
        [data / "test.jsonl"], tmp_path / "c", world_model, attributor, drift_from=more
    )
    assert fitted.source.sampling.favours_jumps
    assert not fitted.source.prices_only
    assert "left out: it has ordinary days, and the records have jumps" in caplog.text


def test_a_second_run_computes_nothing_again(world_model, attributor, data, fitted, monkeypatch):
    def score_prompts(network, prompts, *_):
        assert not prompts
        return []

    monkeypatch.setattr(trained, "score_prompts", score_prompts)
    again = calibrate([data / "test.jsonl"], fitted.with_name("again"), world_model, attributor)
    assert again == Calibration.load(fitted)


def test_it_suits_its_models_wherever_they_lie(
    world_model, attributor, data, fitted, tmp_path, caplog
):
    moved = shutil.copytree(world_model, tmp_path / "moved")
    swm = SocialWorldModel.load(moved, attributor, calibration=fitted)
    assert not caplog.text
    query = next(read_transitions(data / "test.jsonl")).query
    today = State.daily(query.state.question, [0.4, 0.41], day=swm.horizon)
    for _ in range(2):
        asked = [Query.of(today, "It opens")]
        (answer,) = swm.forecast_many(asked, level=0.99, sampling=Sampling(jump_share=0.9))
    assert (answer.outlook.lower, answer.outlook.upper) == (0, 1)
    assert caplog.text.count("too few transitions") == 1
    (seen,) = swm.forecast_many([query], keep_fits=True)
    assert "may have seen" in seen.notes[-1]  # The calibration did.

    edit_json(moved / "swm.json", step=99)
    with pytest.raises(SwmError, match="fitted for another world model"):
        SocialWorldModel.load(moved, attributor, calibration=fitted)


@pytest.mark.parametrize(
    ("edit", "flags", "words"),
    [
        ({"format_version": 2}, [], "reads version 1, not 2"),
        ({"kind": ...}, [], "This is not a calibration"),
        ({"mean": {"shrink": 7}}, [], "mean.shrink"),
        ({}, ["--level", 90], "For 90%, give 0.9"),
    ],
)
def test_a_bad_calibration_or_level(swm, models, data, fitted, tmp_path, edit, flags, words):
    edit_json(file := shutil.copyfile(fitted, tmp_path / "c.json"), **edit)
    command = ["forecast", data / "test.jsonl", *models, "--calibration", file, *flags]
    assert words in swm(*command, "--out", tmp_path / "o", code=2)


def test_too_few_transitions(swm, models, tmp_path):
    few = write_lines(tmp_path / "few.jsonl", record(), record(market_id="m2", target=...))
    assert "Only 1 transitions" in swm("calibrate", few, *models, "--out", tmp_path / "c", code=2)
