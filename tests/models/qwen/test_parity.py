"""Tests our decoder against the models of transformers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import transformers

from swm_jax.models.qwen.folder import ModelFolder
from swm_jax.models.qwen.packing import Layout, pack
from swm_jax.models.qwen.sharding import make_mesh, shard_rows
from swm_jax.models.qwen.tokens import load_tokenizer
from tests.helpers import SMOL, assert_close, edit_json, save_backbone

TOKENS = np.random.default_rng(0).integers(0, 1024, 600, dtype=np.int32)
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 256,
}


def ours(source, tokens, dtype=jnp.float32, **settings):
    mesh = make_mesh(devices=jax.devices()[:1])
    network = ModelFolder(source).load(mesh, dtype, **settings)
    rows = pack([tokens], Layout(1, (len(tokens),))).rows
    rows = shard_rows(rows._replace(readout=rows.position), mesh)  # Read every token.
    with jax.set_mesh(mesh):
        return np.asarray(jax.jit(lambda network, rows: network.model(rows))(network, rows))


def theirs(model, tokens):
    with torch.no_grad():
        return model.model(torch.tensor(tokens[None])).last_hidden_state.numpy()


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("qwen3", {"tie_word_embeddings": True}),
        ("qwen3", {"tie_word_embeddings": False, "shard": "20KB", "dtype": torch.bfloat16}),
        ("qwen3", {"attention_bias": True, "rms_norm_eps": 1e-2}),
        ("qwen2", {}),
        ("smollm3", {"num_hidden_layers": 5}),
        ("smollm3", {"no_rope_layers": [0, 1, 0], "tie_word_embeddings": True}),
        ("llama", {"num_key_value_heads": 4, "dtype": torch.float16}),
        ("llama", {"attention_bias": True, "mlp_bias": True, "rope_parameters": LLAMA3_ROPE}),
    ],
)
def test_random_models(tmp_path, family, settings):
    model = save_backbone(tmp_path, family, **settings)
    assert (tmp_path / "model.safetensors.index.json").exists() == ("shard" in settings)
    assert_close(ours(tmp_path, TOKENS), theirs(model, TOKENS), 1e-4)


def test_a_bare_decoder_with_the_older_config_spelling(tmp_path):
    model = save_backbone(tmp_path / "full", "llama", rope_parameters=dict(LLAMA3_ROPE))
    model.model.save_pretrained(tmp_path)
    scaling = {key: value for key, value in LLAMA3_ROPE.items() if key != "rope_theta"}
    edit_json(tmp_path / "config.json", rope_parameters=..., rope_theta=5e5, rope_scaling=scaling)
    assert_close(ours(tmp_path, TOKENS), theirs(model, TOKENS), 1e-4)


def test_keeping_the_first_layers(backbone):
    model = transformers.AutoModelForCausalLM.from_pretrained(backbone)
    del model.model.layers[2:]
    assert_close(ours(backbone, TOKENS, layers=2), theirs(model, TOKENS), 1e-4)


def test_bf16_is_near_fp32(backbone):
    exact, rounded = ours(backbone, TOKENS), ours(backbone, TOKENS, jnp.bfloat16)
    assert rounded.dtype == np.float32
    assert 1e-4 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 3e-2


@pytest.mark.slow
def test_real_weights_and_tokenizer(smol):
    folder = ModelFolder(SMOL)  # By its name on the hub, as a user gives it.
    text = "".join(f"On day {i}, the café's price rose to 0.{i}5.\n" for i in range(25))
    tokens = np.array(load_tokenizer(folder.path).encode(text).ids, np.int32)
    assert tokens.tolist() == transformers.AutoTokenizer.from_pretrained(smol)(text).input_ids
    assert len(tokens) > 400
    model = transformers.AutoModelForCausalLM.from_pretrained(smol, dtype=torch.float32)
    assert_close(ours(SMOL, tokens), theirs(model, tokens), 1e-4)
