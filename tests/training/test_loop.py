import hashlib
import json
import shutil
import signal
import weakref
from contextlib import closing

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from swm_jax import SocialWorldModel, SwmError, read_transitions
from swm_jax.method.posterior import credible_posterior
from swm_jax.support.files import locked
from swm_jax.training import loop
from swm_jax.training.export_run import export_run
from swm_jax.training.loop import train
from swm_jax.training.metrics_log import MetricsLog
from swm_jax.training.speed import traced_steps
from swm_jax.training.step import Learner
from tests.helpers import ROOT, read_lines, tiny_config, tiny_settings


def logged(workdir, key):
    return {row["step"]: row[key] for row in read_lines(workdir / "metrics.jsonl") if key in row}


def checkpoints(workdir):
    return sorted(int(path.name) for path in (workdir / "checkpoints").iterdir())


def before_step(monkeypatch, number, action):
    step, calls = Learner.step, []

    def patched(learner, batches):
        calls.append(None)
        if len(calls) == number:
            action(learner)
        return step(learner, batches)

    monkeypatch.setattr(Learner, "step", patched)


def scale_weights(factor):
    def action(learner):
        learner.weights = jax.tree.map(lambda w: w * factor, learner.weights)

    return action


def test_tensorboard_forgets_the_steps_that_are_run_again(tmp_path, monkeypatch):
    for start, steps in ((0, (1, 2, 3)), (1, (2,))):
        monkeypatch.setattr("socket.gethostname", lambda start=start: f"host{start}")
        with closing(MetricsLog(tmp_path, start)) as metrics:
            for step in steps:
                metrics.write(step, loss=start)
    board = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [(event.step, event.value) for event in board.Scalars("loss")] == [(1, 0), (2, 1)]


def test_metrics_go_to_jsonl_and_tensorboard(world_model):
    losses = logged(world_model.parent, "loss")
    assert list(losses) == [1, 2, 3, 4]
    assert list(logged(world_model.parent, "valid_loss")) == [0, 2, 4]
    board = EventAccumulator(str(world_model.parent / "tensorboard")).Reload()
    assert {e.step: e.value for e in board.Scalars("loss")} == pytest.approx(losses)


def test_a_profile_covers_a_few_steps(backbone, data, tmp_path, world_model):
    train(tiny_config("wm_small", backbone, data, profile=True), tmp_path)
    (trace,) = tmp_path.glob("tensorboard/plugins/profile/*/*.xplane.pb")
    planes = jax.profiler.ProfileData.from_file(str(trace)).planes
    events = [event.name for plane in planes for line in plane.lines for event in line.events]
    assert any("_apply" in event for event in events)
    assert logged(tmp_path, "loss") == logged(world_model.parent, "loss")
    assert not (world_model.parent / "tensorboard" / "plugins").exists()


@pytest.mark.parametrize(
    ("start", "steps", "expected"),
    [(0, 100, [11, 12, 13]), (50, 100, [61, 62, 63]), (0, 4, [2, 3, 4]), (99, 100, [100])],
)
def test_which_steps_are_traced(start, steps, expected):
    assert list(traced_steps(start, steps)) == expected


def test_an_untrained_world_model_is_persistence(world_model, data):
    changes = [t.delta for t in read_transitions(data / "valid.jsonl") if any(t.scores)]
    expected = np.mean(np.square(changes))
    assert logged(world_model.parent, "valid_loss")[0] == pytest.approx(expected, rel=1e-5)


def test_the_card_says_what_the_model_saw(attributor, data, backbone):
    card = json.loads((attributor / "swm.json").read_text())
    assert (card["format_version"], card["kind"], card["temperature"]) == (1, "attributor", 0.5)
    assert (card["backbone"], card["teachers"]) == (str(backbone), ["a teacher"])
    assert card["last_training_date"] == "2025-07-25"
    digest = hashlib.sha256((data / "train.jsonl").read_bytes()).hexdigest()
    assert card["data_sha256"]["data.train"] == [digest]


def test_the_best_step_is_exported_not_the_last(backbone, data, tmp_path, monkeypatch):
    before_step(monkeypatch, 3, scale_weights(30))
    model = train(tiny_config("wm_small", backbone, data, max_steps=6), tmp_path)
    valid_loss = logged(tmp_path, "valid_loss")
    assert min(valid_loss[4], valid_loss[6]) > 2 * valid_loss[2]
    assert checkpoints(tmp_path) == [2, 6]

    valid = [t for t in read_transitions(data / "valid.jsonl") if any(t.scores)]
    forecasts = SocialWorldModel.load(model).forecast_with_posterior(valid)
    losses = [
        credible_posterior(t.scores) @ (t.delta - np.array([*(n.effect for n in f.news), 0])) ** 2
        for t, f in zip(valid, forecasts, strict=True)
    ]
    assert np.mean(losses) == pytest.approx(valid_loss[2], rel=1e-4)


def test_a_non_finite_loss_stops_the_run_and_the_checkpoint_resumes_exactly(
    backbone, data, world_model, tmp_path, monkeypatch
):
    config = tiny_config("wm_small", backbone, data)
    with monkeypatch.context() as patch:
        before_step(patch, 4, scale_weights(np.nan))
        with pytest.raises(SwmError, match=r"not finite at step 4.*checkpoint: step 2"):
            train(config, tmp_path)
    assert checkpoints(tmp_path) == [2]
    assert not (tmp_path / "model").exists()

    resumed = load_file(train(config, tmp_path) / "model.safetensors")
    unbroken = load_file(world_model / "model.safetensors")
    assert all(np.array_equal(resumed[name], unbroken[name]) for name in unbroken)
    assert logged(tmp_path, "valid_loss") == logged(world_model.parent, "valid_loss")
    assert [row["step"] for row in read_lines(tmp_path / "metrics.jsonl")] == [0, 1, 2, 2, 3, 4, 4]


def test_a_finished_run_is_exported_again_without_training(
    backbone, data, world_model, tmp_path, monkeypatch
):
    workdir = shutil.copytree(world_model.parent, tmp_path / "run")
    before_step(monkeypatch, 1, lambda learner: pytest.fail("It trained again."))
    model = train(tiny_config("wm_small", backbone, data), workdir)
    for name in ("model.safetensors", "swm.json"):
        assert (model / name).read_bytes() == (world_model / name).read_bytes()


@pytest.mark.parametrize("config", ["wm_small", ROOT / "configs" / "wm_small.py"])
def test_a_notebook_names_the_config_and_gives_paths(
    backbone, data, world_model, tmp_path, monkeypatch, config
):
    """The run is finished, and would refuse any settings that differ from those it began with."""
    shutil.copytree(world_model.parent, tmp_path / "run", ignore=shutil.ignore_patterns("model"))
    monkeypatch.setenv("HOME", str(tmp_path))
    files = {"data.train": data / "train.jsonl", "data.valid": [data / "valid.jsonl"]}
    overrides = tiny_settings(backbone) | files | {"backbone": backbone}
    assert train(config, "~/run", overrides=overrides) == tmp_path / "run/model"
    step = export_run("~/run", "~/copy")
    assert step == json.loads((world_model / "swm.json").read_text())["step"]
    assert (tmp_path / "run/model/swm.json").read_bytes() == (world_model / "swm.json").read_bytes()
    copy, own = (SocialWorldModel.load(folder) for folder in (tmp_path / "copy", world_model))
    assert copy.identities == own.identities
    with pytest.raises(SwmError, match=r"dtype: .*float32 or bfloat16"):
        export_run("~/run", "~/copy", dtype="bf16")


def test_another_run_cannot_take_over_a_workdir(backbone, data, world_model):
    with pytest.raises(SwmError, match=r"seed: .*began with 42"):
        train(tiny_config("wm_small", backbone, data, seed=1), world_model.parent)
    other = tiny_config("wm_small", backbone, data, data__valid=str(data / "test.jsonl"))
    with pytest.raises(SwmError, match=r"data\.valid: .*other data than is now in .*test\.jsonl"):
        train(other, world_model.parent)


def test_the_devices_are_free_again_before_the_export(backbone, data, tmp_path, monkeypatch):
    weights, alive = [], []
    before_step(monkeypatch, 1, lambda x: weights.extend(map(weakref.ref, x.frozen.values())))
    monkeypatch.setattr(
        loop, "export_step", lambda *_: alive.extend(w() is not None for w in weights)
    )
    train(tiny_config("wm_small", backbone, data, max_steps=1), tmp_path)
    assert alive == [False]


def test_two_runs_cannot_share_a_workdir(backbone, data, tmp_path):
    with locked(tmp_path / "run.json"), pytest.raises(SwmError, match="Another run"):
        train(tiny_config("wm_small", backbone, data), tmp_path)


def test_a_stop_saves_a_step_that_is_never_the_best(
    backbone, data, world_model, tmp_path, monkeypatch
):
    config = tiny_config("wm_small", backbone, data)
    for number, stop, kept in [(1, SystemExit, [1]), (2, KeyboardInterrupt, [2, 3])]:
        with monkeypatch.context() as patch, pytest.raises(stop):
            sent = signal.SIGTERM if stop is SystemExit else signal.SIGINT
            before_step(patch, number, lambda learner, sent=sent: signal.raise_signal(sent))
            train(config, tmp_path)
        assert checkpoints(tmp_path) == kept
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    model = train(config, tmp_path)
    for name in ("model.safetensors", "swm.json"):
        assert (model / name).read_bytes() == (world_model / name).read_bytes()
    for key in ("loss", "learning_rate", "valid_loss"):
        assert logged(tmp_path, key) == logged(world_model.parent, key)


def test_a_half_deleted_checkpoint_is_passed_over(backbone, data, world_model, tmp_path):
    workdir = shutil.copytree(world_model.parent, tmp_path / "run")
    (workdir / "checkpoints/1/weights").mkdir(parents=True)
    (workdir / ".model.123.new").mkdir()
    model = train(tiny_config("wm_small", backbone, data), workdir)
    assert (model / "swm.json").read_bytes() == (world_model / "swm.json").read_bytes()
    assert not (workdir / ".model.123.new").exists()


@pytest.mark.parametrize("name", ["wm_small", "attributor_small"])
@pytest.mark.slow
def test_bf16_follows_the_fp32_loss_curve(backbone, data, tmp_path, name):
    curves = []
    for dtype in ("float32", "bfloat16"):
        settings = {"network__dtype": dtype, "max_steps": 20, "checkpoint_every": 20}
        settings["optimizer__learning_rate"] = 1e-3
        train(tiny_config(name, backbone, data, **settings), tmp_path / dtype)
        curves.append(np.array(list(logged(tmp_path / dtype, "loss").values())))
    exact, rounded = curves
    assert 0 < np.abs(rounded - exact).max() < 0.03 * exact.mean()
