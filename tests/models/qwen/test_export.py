import json
import shutil
import tracemalloc

import jax.numpy as jnp
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

from swm_jax import SwmError
from swm_jax.models.qwen import export as exporting
from swm_jax.models.qwen.card import Card
from swm_jax.models.qwen.decoder import Lora
from swm_jax.models.qwen.export import check_replaceable, export
from swm_jax.models.qwen.folder import ModelFolder
from swm_jax.models.qwen.network import HEAD, merge_weights, split_weights
from swm_jax.models.qwen.packing import Layout
from swm_jax.models.qwen.prompts import TEMPLATES, PromptFormat
from swm_jax.models.qwen.scoring import score_prompts
from swm_jax.models.qwen.sharding import make_mesh
from swm_jax.models.qwen.tensors import INDEX
from tests.helpers import assert_close, save_backbone, with_random_head

CARD = Card(
    kind="world_model", prompt=PromptFormat(template=TEMPLATES["world_model"]), backbone="tiny"
)
TEXTS = ["A short one", "A second text, longer, so that the first is padded"]


def load(folder, dtype=jnp.float32, **settings):
    return ModelFolder(folder).load(make_mesh(), dtype, **settings)


def stored(folder):
    return {k: v for path in folder.glob("model*.safetensors") for k, v in load_file(path).items()}


def ours(network, folder):
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(TEXTS).input_ids
    mesh = make_mesh()
    prompts = [np.array(ids, np.int32) for ids in tokens]
    return score_prompts(network, prompts, Layout(mesh.size, (64,)), mesh)[:, 0]


def theirs(folder):
    model, report = transformers.AutoModelForSequenceClassification.from_pretrained(
        folder, output_loading_info=True
    )
    assert not any(report.values())
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    with torch.no_grad():
        return model(**tokenizer(TEXTS, padding=True, return_tensors="pt")).logits[:, 0]


@pytest.mark.parametrize("family", ["qwen3", "qwen2", "llama", "smollm3"])
def test_an_export_is_a_stock_classifier_and_loads_back(tmp_path, family, monkeypatch):
    monkeypatch.setattr(exporting, "MIN_FILE_BYTES", 0 if family == "qwen3" else 2**30)
    source, out = tmp_path / "source", tmp_path / "out"
    save_backbone(source, family, **{"no_rope_layers": [0, 1, 1]} if family == "smollm3" else {})
    network = with_random_head(load(source, layers=2, output_scale=0.125))
    export(network, CARD, ModelFolder(source), out)
    assert (out / INDEX).exists() == (family == "qwen3")
    config = json.loads((out / "config.json").read_text())
    assert config["rope_theta"] == config["rope_parameters"]["rope_theta"] == 5e5
    for each in (network, load(out), load(out, output_scale=0.125)):
        assert_close(ours(each, out), theirs(out), 1e-4)
    assert ModelFolder(out).card.identity_json() == CARD.identity_json()
    readme = (out / "README.md").read_text()
    assert TEMPLATES["world_model"] in readme
    assert "one cause" in readme


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_import_then_export_is_bit_for_bit(tmp_path, dtype):
    source, out = tmp_path / "source", tmp_path / "out"
    save_backbone(source, "qwen3", "20KB", getattr(torch, dtype), tie_word_embeddings=False)
    export(load(source, frozen="nothing"), CARD, ModelFolder(source), out, dtype)
    before, after = stored(source), stored(out)
    assert before.pop("lm_head.weight").ndim == 2
    assert after.pop(HEAD).dtype == torch.float32
    assert before.keys() == after.keys()
    # This matrix is square, so a wrong transpose would show only in its values.
    assert before["model.layers.0.self_attn.k_proj.weight"].shape == (32, 32)
    for name in before:
        assert torch.equal(before[name].view(torch.uint8), after[name].view(torch.uint8)), name
    assert json.loads((out / "config.json").read_text())["dtype"] == dtype


def test_a_column_major_array_is_not_scrambled(backbone, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting.hosts, "to_host", np.asfortranarray)
    export(load(backbone), CARD, ModelFolder(backbone), tmp_path / "out")
    name = "model.layers.1.mlp.up_proj.weight"
    assert torch.equal(stored(tmp_path / "out")[name], stored(backbone)[name])


def test_adapters_start_as_no_change_and_are_merged(backbone, tmp_path):
    plain = with_random_head(load(backbone))
    graph, weights = split_weights(load(backbone, lora=Lora(4, 2.0)))
    fresh = merge_weights(graph, weights | {HEAD: split_weights(plain)[1][HEAD]})
    assert_close(ours(fresh, backbone), ours(plain, backbone), 1e-6)

    adapted = with_random_head(fresh)
    export(adapted, CARD, ModelFolder(backbone), tmp_path / "out")
    assert_close(ours(adapted, backbone), theirs(tmp_path / "out"), 1e-4)
    name = "model.layers.2.mlp.up_proj.weight"
    change = stored(tmp_path / "out")[name] - stored(backbone)[name]
    assert torch.linalg.matrix_rank(change, atol=1e-5) == 4


def test_an_mlp_head_lies_beside_a_stock_decoder(backbone, tmp_path):
    network = with_random_head(load(backbone, head="mlp", output_scale=0.125))
    export(network, CARD, ModelFolder(backbone), tmp_path / "out")
    decoder = transformers.AutoModel.from_pretrained(tmp_path / "out")
    tokens = transformers.AutoTokenizer.from_pretrained(backbone)(TEXTS[1], return_tensors="pt")
    head = load_file(tmp_path / "out/head.safetensors")
    x = decoder(**tokens).last_hidden_state[0, -1].detach()
    for layer in ("first", "second", "last"):
        x = head[f"score.{layer}.weight"] @ x + head[f"score.{layer}.bias"]
        x = x if layer == "last" else x.relu()
    for each in (network, load(tmp_path / "out")):
        assert_close(ours(each, backbone)[1], x[0], 1e-4)


def test_an_export_holds_little_in_the_hosts_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "MIN_FILE_BYTES", 0)
    shape = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 8, "head_dim": 64}
    save_backbone(tmp_path / "source", "qwen3", **shape)
    network, source = load(tmp_path / "source"), ModelFolder(tmp_path / "source")
    sizes = [weight.nbytes for weight in split_weights(network)[1].values()]
    # The first export compiles, which allocates memory that must not be counted.
    export(network, CARD, source, tmp_path / "warm")
    network = load(tmp_path / "source")
    tracemalloc.start()
    export(network, CARD, source, tmp_path / "out")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 0.25 * max(sizes) < peak < max(sizes) < 0.25 * sum(sizes)


def test_an_export_goes_through_a_link(backbone, tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "disk")
    export(load(backbone), CARD, ModelFolder(backbone), tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert ModelFolder(tmp_path / "disk").card.identity_json() == CARD.identity_json()


def test_only_an_earlier_export_is_replaced(backbone, tmp_path):
    export(load(backbone), CARD, ModelFolder(backbone), tmp_path / "out")
    for folder in (tmp_path / "out", tmp_path / "absent"):
        check_replaceable(folder)
    (tmp_path / "out/model_backup.safetensors").touch()
    for folder in (tmp_path / "out", tmp_path, backbone):
        with pytest.raises(SwmError, match="holds other files"):
            check_replaceable(folder)


def test_weights_that_end_in_zeros_are_refused(world_model, tmp_path):
    path = shutil.copytree(world_model, tmp_path / "copy") / "model.safetensors"
    whole = path.read_bytes()
    path.write_bytes(whole[: -(tenth := len(whole) // 10)] + bytes(tenth))
    with pytest.raises(SwmError, match=r"model\.safetensors: .*not as it was exported"):
        load(path.parent)


def test_all_files_get_one_mode(world_model):
    assert len({path.stat().st_mode for path in world_model.iterdir()}) == 1
