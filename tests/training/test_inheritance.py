"""What a run takes from a finished backbone, and what a stopped run keeps."""

import json
import shutil
import signal

import numpy as np
import pytest

from swm_jax import SwmError, train
from swm_jax.models.qwen.folder import ModelFolder
from swm_jax.training.config_files import load_config
from swm_jax.training.inheritance import with_inherited
from tests.helpers import edit_json, read_lines, scored, tiny_config, write_lines
from tests.training.test_loop import before_step, logged

TEMPLATE = "{{ question }} {{ history | map(attribute='p') | list }} {{ news }} So:"
# A row must hold the config's longest prompt, but the runs pick the shape that other tests compile.
PACKING = {"packing.row_lengths": "256,512", "packing.shapes": 1, "packing.rows_per_device": 2}


def finished(model, folder, **changes):
    """Copies a model, as if it had been trained with other settings."""
    prompt = {"template": TEMPLATE, "window": 2, "max_tokens": 200}
    edit_json(shutil.copytree(model, folder) / "swm.json", prompt=prompt, **changes)
    return folder


def test_a_model_that_is_trained_further_starts_where_it_ended(world_model, data, tmp_path):
    with pytest.raises(SwmError, match="This is a world model, but an attributor is needed"):
        train(tiny_config("attributor_small", world_model, data), tmp_path)
    files = {f"data.{split}": data / f"{split}.jsonl" for split in ("train", "valid")}
    settings = {"backbone": world_model, "max_steps": 1} | PACKING
    model = train("wm_small", tmp_path, overrides=files | settings)
    before, after = ModelFolder(world_model).card, ModelFolder(model).card
    assert (after.prompt.window, after.prompt.max_tokens) == (4, 256)
    assert after.backbone == before.backbone
    assert logged(tmp_path, "valid_loss")[0] == pytest.approx(before.valid_loss, rel=1e-5)


def test_the_template_the_cutoff_the_temperature_and_the_layers_are_kept(attributor, tmp_path):
    base = finished(attributor, tmp_path / "base", news_cutoff="last-price", temperature=2.0)
    config = with_inherited(load_config("attributor_small", {"backbone": base}))
    assert (config.prompt.template, config.data.news_cutoff) == (TEMPLATE, "last-price")
    assert (config.loss.temperature, config.network.layers) == (2, 2)


def test_what_the_user_chose_stands_with_a_warning(world_model, tmp_path, caplog):
    (own := tmp_path / "own.py").write_text(
        "from swm_jax.configs import wm_small\n"
        "def get_config():\n"
        "    config = wm_small.get_config()\n"
        "    config.prompt.max_tokens = 300\n"
        "    return config\n"
    )
    loaded = load_config(own, {"prompt.window": 16})  # This is also the default.
    base = finished(world_model, tmp_path / "base")
    prompt = with_inherited(load_config(loaded, {"backbone": base})).prompt
    assert (prompt.template, prompt.window, prompt.max_tokens) == (TEMPLATE, 16, 300)
    assert "another prompt.window and prompt.max_tokens" in caplog.text


def test_a_run_from_before_these_defaults_continues_as_it_began(
    world_model, data, tmp_path, monkeypatch
):
    """It has the config's prompt, an interval of 3, and a file that is mostly unlabelled."""
    rows = read_lines(data / "train.jsonl")
    rows[20:] = [row | {"attributions": scored(None)} for row in rows[20:] if row["news"]]
    now = {"backbone": world_model, "network.layers": 2, "max_steps": 4} | PACKING
    now |= {"data.train": write_lines(tmp_path / "part", *rows), "data.valid": data / "valid.jsonl"}
    then = {"prompt.window": 16, "prompt.max_tokens": 512, "validate_every": 3}
    then |= {"data.max_unlabelled": 1}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        before_step(patch, 1, lambda learner: signal.raise_signal(signal.SIGINT))
        train("wm_small", tmp_path / "run", overrides=now | then)
    stored = json.loads((path := tmp_path / "run/run.json").read_text())
    del stored["config"]["data"]["max_unlabelled"]
    path.write_text(json.dumps(stored))

    with pytest.raises(SwmError, match="lack a score"):
        train("wm_small", tmp_path / "new", overrides=now)
    with pytest.raises(SwmError, match=r"prompt\.window: .*began with 16"):
        train("wm_small", tmp_path / "run", overrides=now | {"prompt.window": 4})
    model = train("wm_small", tmp_path / "run", overrides=now)
    assert ModelFolder(model).card.prompt.window == 16
    assert list(logged(tmp_path / "run", "valid_loss")) == [0, 3, 4]


def test_a_new_run_validates_after_each_tenth(backbone, data, tmp_path):
    model = train(
        tiny_config("wm_small", backbone, data, checkpoint_every=None, max_steps=21), tmp_path
    )
    losses = logged(tmp_path, "valid_loss")
    assert list(losses) == [*range(0, 21, 2), 21]
    assert ModelFolder(model).card.step == [*losses][1 + np.argmin([*losses.values()][1:])]
