"""Checks that the benchmark compares like with like. No test depends on how fast anything is."""

import json
import subprocess
import sys

import numpy as np
import pytest

from speed import ours, peers, race, sample, weights
from speed.command import app
from speed.sides import Setup
from swm_jax import SwmError, read_transitions
from swm_jax.interfaces.cli.runner import run
from swm_jax.models.qwen.folder import ModelFolder
from swm_jax.models.qwen.tokens import load_tokenizer
from swm_jax.training.config_files import load_config
from tests.helpers import ROOT, assert_close, on_devices, record, write_lines


def prepared(task, backbone, data, items=None, **settings):
    name = "wm_8b" if task == "world_model_step" else "attributor_8b"
    defaults = {"network.dtype": "float32", "packing.row_lengths": "1024"}
    defaults |= {"optimizer.warmup_steps": 0, "optimizer.learning_rate": 1e-3}
    config = load_config(name, defaults | {f"network.{k}": v for k, v in settings.items()})
    arch = ModelFolder(backbone).architecture
    new = weights.new_weights(arch, config.network.lora_rank, 0)
    drawn = sample.shuffled(list(read_transitions(data / "train.jsonl")), items, 0)
    rounds = sample.make_rounds(task, config, load_tokenizer(backbone), drawn, [4, 4, 4])
    return Setup(task, config.model_dump(), backbone, new, "cpu", 600), rounds


def test_the_three_forecasters_agree_and_only_two_share(backbone, data):
    setup, (cases, *_) = prepared("forecast", backbone, data, items=6)
    assert [[len(case.prompts) for case in model] for model in cases] == [[7] * 4, [6] * 4]
    expected, pairs = peers.PairForecaster(setup).run(cases)
    assert pairs.real_tokens == pairs.prompt_tokens
    for side in (ours.PackedForecaster, peers.CacheForecaster):
        outputs, work = side(setup).run(cases)
        assert_close(outputs, expected, 1e-4)
        assert (work.prompts, work.prompt_tokens) == (52, pairs.prompt_tokens)
        assert 2 * work.real_tokens < pairs.real_tokens


@pytest.mark.parametrize(
    ("task", "settings"),
    [("attributor_step", {"remat": False}), ("world_model_step", {"lora_rank": 2})],
)
@pytest.mark.slow
def test_three_steps_equal_pytorchs(backbone, data, task, settings):
    setup, rounds = prepared(task, backbone, data, **settings)
    sides = ours.PackedTrainer(setup), peers.PairTrainer(setup)
    assert len(rounds) == 3
    for step in rounds:
        np.testing.assert_allclose(*(side.run(step)[0] for side in sides), rtol=2e-4)


@pytest.mark.slow
def test_sides_that_disagree_are_not_timed(backbone, data, monkeypatch):
    setup, (check, *_) = prepared("forecast", backbone, data, layers=1)
    monkeypatch.setitem(race.TOLERANCES, "float32", 0.0)
    with pytest.raises(SwmError, match="disagree"):
        race.race(setup, check, rounds=[])


@pytest.mark.parametrize("wrong", [[1.0, 2.01], [1.0, np.nan]])
def test_what_counts_as_disagreement(backbone, data, wrong):
    setup, _ = prepared("forecast", backbone, data)
    with pytest.raises(SwmError, match="disagree"):
        race.disagreement(setup, np.array(wrong), np.array([1.0, 2.0]))


@pytest.mark.slow
def test_the_script_on_random_weights(backbone, data):
    command = [sys.executable, ROOT / "scripts/benchmark.py", data / "test.jsonl", "--json"]
    command += ["--backbone", backbone, "--random-weights=Qwen/Qwen3-0.6B", "--layers=1"]
    command += ["--task=forecast", "--rounds=2", "--transitions=1", "--device=cpu"]
    result = json.loads(subprocess.check_output(command, env=on_devices(1)))
    sides = result["tasks"]["forecast"]
    mine, pairs, cache = (sum(sides[name]["seconds"]) for name in race.FORECASTERS)
    assert result["speedup"] == {"forecast": pairs / mine, "forecast_vs_cache": cache / mine}
    assert len({side["pairs"] for side in sides.values()}) == 1
    assert sides[race.OURS]["compile_seconds"] > 0
    assert 0 < sides[race.PAIRS]["error"] < 1e-3


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--task=training", "--task: Name one of forecast"),
        ("--items=30", "only 2 different items"),
        ("--task=attributor_step", "No transition has scored news"),
        ("--random-weights=gpt2", "Name one of Qwen/Qwen3-0.6B"),
    ],
)
def test_bad_input(backbone, tmp_path, capsys, flag, message):
    records = write_lines(tmp_path / "records.jsonl", record(attributions=...))
    with pytest.raises(SystemExit, match="2"):
        run(app, [str(records), f"--backbone={backbone}", flag])
    assert message in capsys.readouterr().err
