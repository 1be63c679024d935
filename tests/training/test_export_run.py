import json
import shutil

import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from swm_jax import SocialWorldModel, SwmError, read_transitions
from swm_jax.models import trained
from swm_jax.models.qwen.folder import ModelFolder
from swm_jax.models.qwen.tokens import PromptEncoder, load_tokenizer
from swm_jax.training.export_run import export_run
from swm_jax.training.loop import train
from swm_jax.training.step import Learner
from tests.helpers import (
    assert_close,
    edit_json,
    read_lines,
    tiny_config,
    transformers_outputs,
    write_lines,
)


def test_the_command(swm, world_model, tmp_path):
    workdir, out = world_model.parent, tmp_path / "out"
    swm("export", workdir, "--out", out)
    copy, own = ({p.name: p.read_bytes() for p in f.iterdir()} for f in (out, world_model))
    assert {name for name in copy | own if copy.get(name) != own.get(name)} == {"swm.json"}
    swm("export", workdir, "--out", out, "--step", 4, "--dtype", "bfloat16")
    assert json.loads((out / "swm.json").read_text())["step"] == 4
    dtypes = {name: w.dtype.name for name, w in load_file(out / "model.safetensors").items()}
    assert dtypes.pop("score.weight") == "float32"
    assert set(dtypes.values()) == {"bfloat16"}
    assert "Step 3 is not kept" in swm("export", workdir, "--out", out, "--step", 3, code=2)
    assert "no run.json" in swm("export", tmp_path, "--out", out, code=2)
    assert "holds other files" in swm("export", workdir, "--out", workdir, code=2)


@pytest.mark.slow
@pytest.mark.usefixtures("hasty")
def test_a_lora_run_changes_only_the_matrices_and_exports_what_it_validated(
    backbone, data, tmp_path
):
    model = train(tiny_config("wm_small", backbone, data, network__lora_rank=2), tmp_path)
    before, after = (load_file(folder / "model.safetensors") for folder in (backbone, model))
    for name in after.keys() - {"score.weight"}:
        rank = np.linalg.matrix_rank(np.atleast_2d(after[name] - before[name]), tol=1e-6)
        assert rank == (2 if name.endswith("proj.weight") else 0), name

    # Each of these transitions has one cause, scored 0.95, whose odds are 0.951 / 0.051.
    valid = [t for t in read_transitions(data / "valid.jsonl") if any(t.scores)]
    encoder = PromptEncoder(load_tokenizer(model), ModelFolder(model).card.prompt, "world_model")
    prompts = [encoder.encode(t.query.only([np.argmax(t.scores)]))[0] for t in valid]
    effects = transformers_outputs(model, [encoder.tokenizer.decode(p.tolist()) for p in prompts])
    changes, weight = np.array([t.delta for t in valid]), 0.951 / 1.002
    loss = np.mean(weight * (changes - effects) ** 2 + (1 - weight) * changes**2)
    losses = [
        row["valid_loss"] for row in read_lines(tmp_path / "metrics.jsonl") if "valid_loss" in row
    ]
    assert loss == pytest.approx(min(losses[1:]), rel=1e-5)
    assert loss != pytest.approx(losses[0], rel=1e-4)


def test_a_frozen_backbone_cannot_change_under_a_run(swm, data, world_model, tmp_path):
    base, workdir = shutil.copytree(world_model, tmp_path / "base"), tmp_path / "run"
    config = tiny_config("wm_small", base, data, max_steps=1)
    model = train(config, workdir)
    assert "own backbone" in swm("export", workdir, "--out", base, code=2)
    shutil.copyfile(model / "model.safetensors", base / "model.safetensors")
    assert "not the weights" in swm("export", workdir, "--out", tmp_path / "out", code=2)
    with pytest.raises(SwmError, match=r"backbone: .*other weights"):
        train(config, workdir)
    shutil.rmtree(workdir / "checkpoints")
    with pytest.raises(SwmError, match="A new run would replace this"):
        train(config, workdir)


@pytest.mark.slow
@pytest.mark.usefixtures("hasty")
def test_an_mlp_head_trains_from_persistence_and_forecasts(backbone, data, world_model, tmp_path):
    model = train(tiny_config("wm_small", backbone, data, network__head="mlp"), tmp_path)
    start, linear_start = (
        read_lines(w / "metrics.jsonl")[0] for w in (tmp_path, world_model.parent)
    )
    assert start == linear_start
    state = next(read_transitions(data / "test.jsonl")).query.state
    first, second = SocialWorldModel.load(model).simulate(state, ["Cracks", "An owl"])
    assert first.effect != second.effect


def test_lora_served_in_bf16_is_what_was_validated(swm, backbone, data, tmp_path, monkeypatch):
    """The adapters learn so slowly here that merging them in bf16 would round them away."""
    # The run trains on copies of the validation records, so that its validation loss falls.
    twins = [
        row | {"market_id": "twin " + row["market_id"]} for row in read_lines(data / "valid.jsonl")
    ]
    settings = {"network__lora_rank": 4, "network__dtype": "bfloat16", "max_steps": 20}
    settings |= {"optimizer__learning_rate": 1e-4, "optimizer__head_multiplier": 100}
    settings["data__train"] = str(write_lines(tmp_path / "twins", *twins))
    networks, validate = [], Learner.validate
    monkeypatch.setattr(
        Learner, "validate", lambda it, *x: networks.append(it.network) or validate(it, *x)
    )
    model = train(
        tiny_config("wm_small", backbone, data, checkpoint_every=20, **settings), tmp_path
    )
    start, end = (
        x["valid_loss"] for x in read_lines(tmp_path / "metrics.jsonl") if "valid_loss" in x
    )
    assert end < 0.98 * start

    monkeypatch.setattr(trained, "compute_dtype", lambda: jnp.dtype("bfloat16"))
    queries = [t.query for t in read_transitions(data / "valid.jsonl")]

    def effects(network=None):
        served = SocialWorldModel.load(model).world_model
        served.network = network or served.network
        return np.concatenate(served.effects(queries))

    validated = effects(networks[-1])
    assert_close(effects(), validated, 1e-5)
    edit_json(model / "swm.json", lora=None)  # Now only the merged weights are loaded.
    assert abs(effects() - validated).max() > 0.01 * abs(validated).max()
    assert "rounded away" in swm("export", tmp_path, "--out", model, "--dtype", "bfloat16", code=2)


@pytest.mark.parametrize(("kind", "error"), [("world_model", "mase"), ("attributor", "kl")])
@pytest.mark.parametrize(("ratio", "marked"), [(1.01, True), (1, False)])
def test_a_step_must_also_match_the_rule_that_reads_no_news(
    request, tmp_path, caplog, kind, error, ratio, marked
):
    run = shutil.copytree(request.getfixturevalue(kind).parent, tmp_path / "run")
    rows = [row for row in read_lines(run / "metrics.jsonl") if "valid_loss" in row]
    rows = [row | {f"valid_{error}": ratio * row[f"baseline_{error}"]} for row in rows]
    write_lines(run / "metrics.jsonl", rows[0] | {"valid_loss": 99}, *rows[1:])
    caplog.clear()
    export_run(run, tmp_path / "out")
    assert ModelFolder(tmp_path / "out").card.unlearned == marked
    assert ("did worse than" in caplog.text) == marked


def test_a_model_that_only_beats_its_poor_start_is_exported_with_a_mark(
    world_model, data, tmp_path
):
    base = shutil.copytree(world_model, tmp_path / "base")
    weights = load_file(base / "model.safetensors")
    save_file(weights | {"score.weight": weights["score.weight"] + 1}, base / "model.safetensors")
    edit_json(base / "swm.json", weights_sha256=...)
    model = train(tiny_config("wm_small", base, data, max_steps=None, epochs=0.5), tmp_path / "run")
    card, start = ModelFolder(model).card, read_lines(tmp_path / "run/metrics.jsonl")[0]
    assert card.valid_loss < start["valid_loss"] and card.scores["valid_mase"] > 2
    assert card.unlearned


def test_a_run_that_ends_worse_than_it_began(swm, backbone, data, tmp_path):
    rows = read_lines(data / "train.jsonl")[:12]

    def moving(split, change, **fields):
        moved = (r | {"target": r["target"] | {"p": r["history"][-1]["p"] + change}} for r in rows)
        return str(write_lines(tmp_path / split, *(row | fields for row in moved)))

    files = {"data__train": moving("up", 0.1, news_cutoff="last-price"), "data__valid": ""}
    rows = [row | {"market_id": f"later {row['market_id']}"} for row in rows]
    files["data__valid"] = moving("down", -0.1, news_cutoff="last-price")
    with pytest.raises(SwmError, match="No step did better"):
        train(tiny_config("wm_small", backbone, data, max_steps=None, **files), tmp_path / "a")
    assert not (tmp_path / "a/model").exists()
    swm("export", tmp_path / "a", "--out", tmp_path / "anyway")
    cut_short = train(tiny_config("wm_small", backbone, data, **files), tmp_path / "b")
    for model in (tmp_path / "anyway", cut_short):
        card = ModelFolder(model).card
        assert (card.unlearned, card.news_cutoff) == (True, "last-price")
    assert "another run's model" in swm("export", tmp_path / "a", "--out", cut_short, code=2)
    swm(
        "forecast",
        data / "test.jsonl",
        "--world-model",
        cut_short,
        "--posterior",
        "--out",
        tmp_path / "p",
    )
    assert "did worse than before" in swm("evaluate", tmp_path / "p")
