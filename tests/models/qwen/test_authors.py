"""Tests checkpoints in the format that the paper's authors' code saves."""

import json
import shutil

import jax.numpy as jnp
import numpy as np
import pytest
import torch
import transformers

from swm_jax import SwmError
from swm_jax.models.qwen.folder import ModelFolder
from swm_jax.models.qwen.packing import Layout
from swm_jax.models.qwen.scoring import score_prompts
from swm_jax.models.qwen.sharding import make_mesh
from swm_jax.training.loop import train
from tests.helpers import SHARED, edit_json, needs_shared, read_lines, tiny_config

SETTINGS = "llm_regressor_config.json"


@pytest.fixture
def saved(backbone, tmp_path):
    """Saves a world model in their format. Returns its folder, and a function for its output."""
    folder, nn = tmp_path / "theirs", torch.nn
    decoder = transformers.AutoModel.from_pretrained(backbone)
    decoder.save_pretrained(folder)
    torch.manual_seed(0)
    layers = [nn.Linear(32, 256), nn.ReLU(), nn.Dropout(0.1), nn.Linear(256, 64), nn.ReLU()]
    head = nn.Sequential(*layers, nn.Linear(64, 1)).eval()
    torch.save(head.state_dict(), folder / "regression_head.bin")
    (folder / SETTINGS).write_text(json.dumps({"base_model_name_or_path": str(backbone)}))

    def output(text):
        tokens = transformers.AutoTokenizer.from_pretrained(backbone)(text, return_tensors="pt")
        return head(decoder(**tokens).last_hidden_state[0, -1]).item()

    return folder, output


def load(folder):
    return ModelFolder(folder).load(make_mesh(), jnp.float32)


@needs_shared
def test_the_outputs_of_their_own_code():
    fixture = SHARED / "fixtures/authors_format"
    cases, mesh = read_lines(fixture / "expected_outputs.jsonl"), make_mesh()
    prompts = [np.array(case["input_ids"], np.int32) for case in cases]
    outputs = score_prompts(
        load(fixture / "world_model"), prompts, Layout(mesh.size, (1024,)), mesh
    )
    assert outputs[:, 0] == pytest.approx([case["output"] for case in cases], abs=1e-5)


def test_they_run_with_a_template_and_say_so_without(swm, saved, world_model, tmp_path):
    folder, output = saved
    (tmp_path / "t").write_text("{{ news.title }}\n{{ question }} {{ history[-1].p }}\n")
    command = ["simulate", "--question", "Open?", "--prices", "0.4", "--news", "Cracks", "--json"]
    assert "--template FILE" in swm(*command, "--world-model", folder, code=2)
    command += ["--template", tmp_path / "t", "--world-model"]
    (simulation,) = json.loads(swm(*command, folder))
    assert simulation["effect"] == pytest.approx(output("Cracks\nOpen? 0.4"), abs=1e-5)
    assert "their own wording" in swm(*command, world_model, code=2)


@pytest.mark.slow
def test_they_train_further_with_their_head_and_a_warning(saved, data, tmp_path, caplog):
    model = train(tiny_config("wm_small", saved[0], data, max_steps=1), tmp_path / "run")
    assert "Give it with --template" in caplog.text
    assert ModelFolder(model).card.head == "mlp"
    assert (model / "tokenizer.json").exists()


def test_a_temperature_marks_an_attributor(saved):
    edit_json(saved[0] / SETTINGS, target_temperature=0.5, predict_delta=None)
    assert ModelFolder(saved[0]).card_of("attributor").temperature == 0.5


@pytest.mark.parametrize(
    "setting",
    [
        {"pooling_method": "mean"},
        {"predict_delta": False},
        {"bounded_output": True},
        {"n_extra_features": 2},
    ],
)
def test_a_setting_that_is_not_implemented_is_named(saved, setting):
    edit_json(saved[0] / SETTINGS, **setting)
    with pytest.raises(SwmError, match=f"{next(iter(setting))}: .*not implemented"):
        ModelFolder(saved[0])


def test_pickled_code_is_never_run(saved, tmp_path):
    class Copy:
        def __reduce__(self):
            return shutil.copyfile, (str(saved[0] / SETTINGS), str(tmp_path / "ran"))

    torch.save({"0.weight": Copy()}, saved[0] / "regression_head.bin")
    with pytest.raises(SwmError, match=r"asks for shutil\.copyfile"):
        load(saved[0])
    assert not (tmp_path / "ran").exists()


def test_a_head_that_does_not_fit_is_refused(saved):
    torch.save({"0.weight": torch.zeros(256, 31)}, saved[0] / "regression_head.bin")
    with pytest.raises(SwmError, match="does not fit"):
        load(saved[0])


def test_a_missing_tokenizer_is_named(saved):
    edit_json(saved[0] / SETTINGS, base_model_name_or_path="/gone/qwen")
    with pytest.raises(SwmError, match="Copy it into this folder"):
        _ = ModelFolder(saved[0]).tokenizer_path
