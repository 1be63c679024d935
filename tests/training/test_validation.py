import json
import math

import numpy as np
import pytest

from swm_jax import evaluate, read_transitions
from swm_jax.method.posterior import posterior
from swm_jax.models.qwen.batches import Example
from swm_jax.training.config_files import load_config
from swm_jax.training.objectives import make_objective
from swm_jax.training.validation import describe, validation_scores
from tests.evaluation.test_text_blind import world, write
from tests.helpers import read_lines, write_lines


def test_a_world_models_scores_by_hand():
    examples = [
        Example(["a", "b"], np.ones(3), delta=0.2, price=0.5, weights=[0.5, 0.25], event="a"),
        Example(["a"], np.ones(2), delta=0.05, price=0.9, weights=[1.0], event="b"),
        Example(["a"], np.ones(2), delta=-0.1, price=0.5, weights=[0.5], event="b"),
    ]
    effects = np.array([[0.4, -0.4, 9], [0.3, 9, 9], [0.1, 9, 9]])
    predicted, true = [0.1, 0.1, 0.05], [0.2, 0.05, -0.1]  # The second is stopped at a price of 1.
    # The line through b's effects is -0.2 at a price of 0.5. Event a alone gives a constant.
    blind = [0.75 * -0.2, 0.1, 0.5 * 0.2 / 0.75]
    blind_mase = np.abs(np.subtract(blind, true)).sum() / 0.35
    corr, blind_corr = np.corrcoef([true, predicted, blind])[0, 1:]
    assert validation_scores(load_config("wm_small"), examples, effects) == pytest.approx(
        {
            "valid_mase": 0.3 / 0.35,
            "valid_direction": 2 / 3,
            "valid_corr": corr,
            "baseline_mase": 1,
            "baseline_direction": 2 / 3,
            "baseline_corr": 0,
            "text_blind_mase": blind_mase,
            "text_blind_corr": blind_corr,
            "minus_blind_mase": 0.3 / 0.35 - blind_mase,
            "minus_blind_corr": corr - blind_corr,
        }
    )


def test_the_difference_from_the_control_has_the_interval_that_evaluate_gives(tmp_path):
    price, weight, true, events, effects = world()
    examples = [
        Example(["a"], np.ones(2), true[i], price=price[i], weights=[w], event=f"e{events[i]}")
        for i, w in enumerate(weight)
    ]
    ours = validation_scores(load_config("wm_small"), examples, effects[:, None])
    control = evaluate(write(tmp_path / "p", effects))["all"]["text_blind"]
    expected = [control["difference"]["mase"], *control["difference"]["intervals"]["mase"]]
    sides = "minus_blind", "minus_blind_lower", "minus_blind_upper"
    assert [ours[f"{side}_mase"] for side in sides] == pytest.approx(expected)
    difference = "{:+.3f} [{:+.3f}, {:+.3f}]".format(*expected)
    assert describe(ours)[0].endswith(f"text-blind {control['mase']:.3f}, difference {difference})")


def test_an_attributors_scores_by_hand():
    examples = [
        Example([], np.array([1.0, 0, 0, 0, 0]), 0, published=[1, 2, 3, 4]),
        Example([], np.array([0, 1.0]), 0, attributed=False, published=[1]),
    ]
    logits = 0.5 * np.log([[4, 1, 1, 1, 1], [1, 3, 9, 9, 9]])  # The temperature is 0.5.
    assert validation_scores(load_config("attributor_small"), examples, logits) == pytest.approx(
        {
            "valid_kl": (math.log(2) + math.log(4 / 3)) / 2,
            "valid_recall_at_3": 1,
            "baseline_kl": (math.log(8) + math.log(2)) / 2,
            "baseline_recall_at_3": 0,
        }
    )


def test_a_runs_scores_are_those_that_evaluate_gives(swm, world_model, attributor, data, tmp_path):
    def evaluated(*flags):
        # A model's own validation file is not scored, so this is a copy under other names.
        rows = [r | {"market_id": f"x{r['market_id']}"} for r in read_lines(data / "valid.jsonl")]
        valid, out = write_lines(tmp_path / "copy.jsonl", *rows), tmp_path / f"{len(flags)}.jsonl"
        swm("forecast", valid, "--world-model", world_model, *flags, "--out", out)
        return json.loads(swm("evaluate", out, "--json"))[0]

    ours = json.loads((world_model / "swm.json").read_text())["scores"]
    theirs = evaluated("--posterior")["attributed"]
    assert ours["valid_mase"] == pytest.approx(theirs["mase"], rel=1e-4)
    assert ours["text_blind_mase"] == pytest.approx(theirs["text_blind"]["mase"], abs=0.01)
    line = f"| MASE | {ours['valid_mase']:.3f} | {ours['text_blind_mase']:.3f} | text-blind"
    assert line in (world_model / "README.md").read_text()
    ours = json.loads((attributor / "swm.json").read_text())["scores"]
    theirs = evaluated("--attributor", attributor)["attribution"]
    assert ours["valid_kl"] == pytest.approx(theirs["mean_kl"], rel=1e-4)
    assert ours["baseline_kl"] == pytest.approx(theirs["constant_null"]["mean_kl"], rel=1e-4)


@pytest.mark.parametrize("change", [{}, {"loss.top_k": 1}, {"loss.include_null": False}])
def test_the_losss_settings_do_not_change_the_weights_that_are_scored(data, change):
    day = next(day for day in read_transitions(data / "train.jsonl") if max(day.scores) > 0.5)
    lesson = make_objective(load_config("wm_small", change)).lesson(day)
    assert lesson.indices
    assert lesson.weights == pytest.approx(posterior(day.scores)[lesson.indices])
