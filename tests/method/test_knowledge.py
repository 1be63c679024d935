"""Scores, calibrations and forecasts all go by what the models know."""

import json
import shutil
from datetime import date

import pytest

from swm_jax import Calibration, NewsPolicy, SocialWorldModel, State, SwmError
from swm_jax.inference.forecast_file import forecast_file
from swm_jax.method.sampling import Sampling
from swm_jax.models.calibration.band import Band
from swm_jax.models.calibration.calibration import Source
from swm_jax.models.calibration.correction import Correction
from swm_jax.workflows.backtest import backtest
from swm_jax.workflows.calibrate import calibrate
from tests.analyst.test_own_models import STATE, Rules, news
from tests.helpers import (
    DAY,
    T0,
    edit_json,
    every_day,
    item,
    read_lines,
    record,
    transition,
    write_lines,
)

LEARNED = {"fitted_until": date(2026, 1, 5), "last_training_date": date(2026, 1, 8)}


def calibration(jump_share=0.05, cutoff="target", model="rules"):
    source = Source(
        models={"world_model": model, "attributor": model},
        news_cutoff=cutoff,
        step=1,
        held_out=99,
        prices_only=0,
        last_target=date(2025, 1, 1),
        sampling=Sampling(jump_share=jump_share),
    )
    layer = Correction(drift=(0, 0.1, 0), shrink=1)
    band = Band(usual_volatility=0.02, moved=[x / 10 for x in range(-20, 21)])
    return Calibration(source=source, mean=layer, median=layer, band=band)


def test_scores_leave_out_fitted_days_and_mark_the_rest(swm, tmp_path):
    records, rows = write_lines(tmp_path / "r", *every_day(1, 10)), tmp_path / "p"
    forecast_file(records, rows, Rules(released=date(2025, 1, 1), **LEARNED))
    (scores,) = json.loads(swm("evaluate", rows, "--json"))
    assert (scores["all"]["n"], scores["fitted"], scores["task"]) == (6, 4, "nowcast")
    assert "may have seen them, 3 of 6." in swm("evaluate", rows)
    assert "fitted on, 4 of 10." in swm("evaluate", rows, "--include-fitted")
    swm("report", rows, "--out", tmp_path / "r.html")
    assert "Left out: 4 days" in (tmp_path / "r.html").read_text()


def test_a_trained_models_own_rows_are_not_scored(swm, world_model, data, tmp_path):
    def rows(records):
        swm(
            "forecast",
            records,
            "--world-model",
            world_model,
            "--posterior",
            "--out",
            tmp_path / "p",
        )
        return tmp_path / "p"

    some = write_lines(tmp_path / "some.jsonl", *read_lines(data / "train.jsonl")[:5])
    assert "--include-fitted" in swm("evaluate", rows(some), code=2)
    marked = swm("evaluate", rows(data / "valid.jsonl"))
    assert "hindsight" in marked
    assert "date is unknown" in marked


def test_calibration_refuses_fitted_days_by_date_and_takes_validated_ones(tmp_path):
    days = list(every_day(5, 8))
    with pytest.raises(SwmError, match="up to 2026-01-05, which include 20 of these"):
        calibrate([write_lines(tmp_path / "r", *days)], tmp_path / "c", Rules(**LEARNED))
    later = [row for row in days if row["target"]["t"] > T0 + 4 * DAY]
    fitted = calibrate([write_lines(tmp_path / "r", *later)], tmp_path / "c", Rules(**LEARNED))
    assert fitted.source.held_out == 20


def test_commands_inherit_the_cutoff_that_a_model_learned_with(
    swm, world_model, attributor, tmp_path
):
    early = shutil.copytree(attributor, tmp_path / "early")
    edit_json(early / "swm.json", news_cutoff="last-price")
    records, rows = write_lines(tmp_path / "r", record()), tmp_path / "p"
    models = "--world-model", world_model, "--attributor", early
    swm("forecast", records, *models, "--out", rows)
    assert [read_lines(rows)[0][key] for key in ("task", "news")] == ["forecast", []]
    assert "no news from before it" in swm(
        "explain", records, *models, "--market", "m1", "--day", "2026-01-02"
    )
    swm("forecast", records, *models, "--out", rows, "--news-cutoff", "target")
    assert read_lines(rows)[0]["task"] == "nowcast"
    own = SocialWorldModel.load(Rules(news_cutoff="last-price"))
    assert own.forecast(STATE, news("Good"), None, NewsPolicy(max_news=5)).delta == 0


def test_a_method_that_reads_no_news_forecasts(swm, tmp_path):
    swm("baseline", "persistence", write_lines(tmp_path / "r", record()), "--out", tmp_path / "p")
    assert "p: a forecast" in swm("evaluate", tmp_path / "p").replace("\n", "")


@pytest.mark.parametrize("released", [None, date(2025, 1, 1)])
def test_returns_need_the_backbones_date(tmp_path, released):
    records = write_lines(tmp_path / "r", *every_day(3, 50))
    result = backtest([records], tmp_path / "out", Rules(released=released, **LEARNED))
    assert (result["returns"] is None, result["task"]) == (released is None, "forecast")


def test_another_models_or_cutoffs_calibration_is_refused():
    with pytest.raises(SwmError, match="fitted for another world model"):
        SocialWorldModel.load(Rules(), calibration=calibration(model="other"))
    swm = SocialWorldModel.load(Rules(), calibration=calibration(cutoff="last-price"))
    assert swm.forecast(STATE, news("Good")).dropped == {"late": 1}
    with pytest.raises(SwmError, match="fitted with --news-cutoff last-price"):
        swm.forecast(STATE, [], None, NewsPolicy("target"))


def test_a_calibration_of_jumps_serves_only_jumps_and_what_ifs():
    swm = SocialWorldModel.load(Rules(), calibration=calibration(jump_share=0.7))
    ordinary = swm.forecast(STATE, news("Good"))
    assert ordinary.outlook == SocialWorldModel.load(Rules()).forecast(STATE, news("Good")).outlook
    assert ordinary.delta == pytest.approx(0.75 * 0.3)
    assert "Calibrating on ordinary days" in ordinary.notes[0]
    query = transition(news=[item("Good")], attributions=...).query
    (jump,) = swm.forecast_many([query], sampling=Sampling(jump_share=0.6))
    assert jump.outlook.drift == pytest.approx(-0.01)
    assert swm.simulate(STATE, "Good")[0].outlook
    assert swm.roll_out(STATE, {}).paths["no news"][0].price == 0.4


def test_calibrate_takes_the_ordinary_days_beside_a_builds_jumps(tmp_path):
    (tmp_path / "ordinary").mkdir()
    write_lines(tmp_path / "ordinary/valid.jsonl", *every_day(5, 8))
    jumps = [record(market_id=f"j{i}", event_id=f"j{i}") for i in range(24)]
    valid = write_lines(tmp_path / "valid.labelled.jsonl", *jumps[:12])
    train = write_lines(tmp_path / "train.jsonl", *jumps[12:])
    usual = calibrate([valid], tmp_path / "c", Rules(), drift_from=[train])
    assert (usual.source.held_out, usual.source.prices_only, usual.favours_jumps) == (40, 0, False)
    asked = calibrate([valid], tmp_path / "c", Rules(), drift_from=[train], jumps=True)
    assert (asked.source.held_out, asked.source.prices_only, asked.favours_jumps) == (12, 12, True)


def test_one_cause_among_sixty_items_is_always_weighed():
    swm = SocialWorldModel.load(Rules())
    for day in range(10):
        items = news(*(f"Owl {day} {i}" for i in range(59)), "Good")
        assert swm.forecast(STATE, items).delta == pytest.approx((3 * 0.3 - 0.59 * 0.1) / 4.59)


def test_a_step_that_the_models_do_not_know_is_refused(swm, world_model, attributor, tmp_path):
    calibrated = SocialWorldModel.load(Rules(), calibration=calibration())
    for days in (31, 1 / 24):
        with pytest.raises(SwmError, match="the calibration knows steps of 1 day"):
            calibrated.forecast(STATE, [], T0 + days * DAY)
    assert calibrated.forecast(STATE, [], T0 + DAY + 3600).outlook
    gaps = [{"t": T0 - 5 * i * DAY, "p": 0.4} for i in range(4)]
    for row, words in [
        (record(target={"t": T0 + 365 * DAY}), "line 1, target.t: The target is 365 days ahead"),
        (record(history=gaps), "line 1, history: The prices are 5 days apart"),
    ]:
        models = "--world-model", world_model, "--attributor", attributor
        command = "forecast", write_lines(tmp_path / "r", row), *models, "--out", tmp_path / "p"
        assert words in swm(*command, code=2)


def test_an_effect_is_a_change_that_can_happen_and_no_interval_collapses():
    state = State.daily("Q?", [0.03], day=date(2026, 1, 1))
    assert SocialWorldModel.load(Rules()).simulate(state, "Bad")[0].effect == pytest.approx(-0.03)
    (answer,) = SocialWorldModel.load(Rules(), calibration=calibration()).simulate(state, "Bad")
    assert (answer.outlook.lower, answer.outlook.upper) == pytest.approx((0, 0.023 * 1.9))
    low = transition(history=[{"t": T0, "p": 0.03}], news=[item("Bad")], attributions=...)
    assert SocialWorldModel.load(Rules()).explain(low).news[0].effect == pytest.approx(-0.03)
