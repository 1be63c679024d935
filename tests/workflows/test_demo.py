import numpy as np
import pytest

from swm_jax import Calibration, SwmError
from swm_jax.corpus.invented_world import invent_world
from swm_jax.corpus.splits import find_splits, splits_in_time
from swm_jax.evaluation.scores import evaluate
from swm_jax.inference.forecast_file import forecast_file
from swm_jax.workflows.demo import run_demo
from tests.helpers import every_day, tiny_settings, write_lines


def test_the_splits_share_no_market_and_follow_each_other():
    train, valid, test = invent_world().values()
    questions = [{t.question for t in split} for split in (train, valid, test)]
    assert len(set.union(*questions)) == sum(map(len, questions))
    assert max(t.t for t in train) < min(t.history[0].t for t in valid)
    assert max(t.t for t in valid) < min(t.history[0].t for t in test)


def test_only_its_words_give_a_cause_away():
    attributed = [t for t in invent_world()["train"] if any(t.scores)]
    rank = [np.argmax(t.scores) / (len(t.news) - 1) for t in attributed]
    assert np.mean(rank) == pytest.approx(0.5, abs=0.07)
    changes, prices = zip(*[(t.delta, t.history[-1].p) for t in attributed], strict=True)
    assert abs(np.corrcoef(changes, prices)[0, 1]) < 0.15


@pytest.mark.slow
def test_the_method_learns_the_invented_world_by_reading_its_news(backbone, tmp_path):
    settings = tiny_settings(backbone) | {
        "max_steps": 300,
        "checkpoint_every": 100,
        "network.freeze_embeddings": False,
    }
    result = run_demo(tmp_path, overrides=settings)
    assert result.scores["all"]["mase"] <= 0.7
    shuffled, forecast = result.variants.values()
    assert shuffled["all"]["mase"] >= 0.95
    assert (result.scores["task"], forecast["task"]) == ("nowcast", "forecast")
    assert not Calibration.load(tmp_path / "calibration.json").favours_jumps

    models = [tmp_path / kind / "model" for kind in ("world_model", "attributor")]
    calibration, rows = tmp_path / "calibration.json", tmp_path / "calibrated.jsonl"
    forecast_file(tmp_path / "data/test.jsonl", rows, *models, calibration=calibration)
    assert 1 - evaluate(rows)["all"]["mase"] >= 0.9 * (1 - result.scores["all"]["mase"])

    raises, lowers, distractor = result.what_if
    assert raises.effect > 0 > lowers.effect
    assert distractor.weight < min(raises.weight, lowers.weight)
    for name in ("data/valid.jsonl", "world_model/model", "attributor/model", "predictions.jsonl"):
        assert (tmp_path / name).exists()


def test_a_folder_without_records_is_refused(tmp_path):
    with pytest.raises(SwmError, match=r"no train\.jsonl"):
        run_demo(tmp_path / "out", data=tmp_path)


@pytest.mark.parametrize("command", [["demo", "--data"], ["reproduce"]])
def test_training_that_runs_into_the_test_is_refused_at_once(swm, tmp_path, command):
    days, out = list(every_day(1, 10)), tmp_path / "out"
    write_lines(tmp_path / "train.labelled.jsonl", *days[:8])
    write_lines(tmp_path / "test.jsonl", *days[5:])
    assert "line 8: This target" in swm(*command, tmp_path, "--out", out, code=2)
    write_lines(tmp_path / "train.jsonl", *days[:5])
    assert "labelled.jsonl, line 6: " in swm(*command, tmp_path, "--out", out, code=2)


def test_validation_days_from_amid_the_training_give_way_to_the_latest(tmp_path):
    days = list(every_day(1, 10))
    for name, rows in (("train", days[:7]), ("valid_subset", days[2:4]), ("test", days[7:])):
        write_lines(tmp_path / f"{name}.jsonl", *rows)
    assert splits_in_time(find_splits(tmp_path))["valid"] == []
