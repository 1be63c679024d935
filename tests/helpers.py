"""Invented records, tiny random backbones, and the transformers oracle.

PyTorch and transformers take seconds to import, so only the functions that use them do.
"""

import json
import os
import socket
from pathlib import Path

import jax
import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from swm_jax.corpus.invented_world import TOPICS, UNRELATED
from swm_jax.method.types import Transition
from swm_jax.models.qwen.network import in_head, in_lora, merge_weights, split_weights
from swm_jax.models.qwen.prompts import TEMPLATES
from swm_jax.models.zero_shot.reader import PREAMBLE
from swm_jax.support.times import iso_time
from swm_jax.training.config_files import load_config

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAD = "<|endoftext|>"
MARKUP = "<img src=x onerror=alert(1)> &amp; </svg><script>alert(2)</script>"
DAY = 86_400
T0 = 1_767_225_600  # 2026-01-01T00:00:00Z, the time of the last price in `record()`.

needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="the real data is not present")


def item(title, published_at="2026-01-01T12:00:00Z", **fields):
    return {"title": title, "published_at": published_at, **fields}


def scored(*scores):
    return [{"news_idx": i, "score": score} for i, score in enumerate(scores)]


def record(**changes):
    """A valid record. A change of `...` removes its key."""
    fields = {
        "market_id": "m1",
        "event_id": "e1",
        "question": "Will the bridge open?",
        "history": [{"t": T0 - DAY, "p": 0.38}, {"t": T0, "p": 0.4}],
        "target": {"t": T0 + DAY, "p": 0.5},
        "news": [item("Bridge passes its test"), item("Owl seen in the woods")],
        "attributions": scored(0.9, 0.0),
    }
    return {key: value for key, value in (fields | changes).items() if value is not ...}


def transition(**changes):
    return Transition.model_validate(record(**changes))


def every_day(markets=8, days=100, reversion=0.0, seed=0):
    """Records of random walks, as an every-day build writes them. News precedes the last price."""
    rng = np.random.default_rng(seed)
    for market in range(markets):
        prices, change = [0.5], 0.0
        for _ in range(days + 4):
            change = rng.normal(0, 0.02) - reversion * change
            prices.append(float(np.clip(prices[-1] + change, 0.01, 0.99).round(3)))
        history = [{"t": T0 + (i - 3) * DAY, "p": p} for i, p in enumerate(prices)]
        for day in range(days):
            yield record(
                market_id=f"m{market}",
                event_id=f"e{market}",
                history=history[day : day + 4],
                target=history[day + 4],
                news=[item(f"Report {day % 7}", iso_time(T0 + day * DAY - 60))],
                attributions=...,
                selection="every-day",
            )


def write_lines(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def edit_json(path, **changes):
    content = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in content.items() if value is not ...}))


def assert_close(actual, expected, tolerance, name=""):
    """The tolerance is relative to the largest expected value, which must not be 0."""
    largest = np.abs(np.asarray(expected)).max()
    assert largest > 0, name
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * largest, err_msg=name)


def save_tokenizer(folder, more_text=()):
    import transformers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=900, special_tokens=[PAD], initial_alphabet=alphabet, show_progress=False
    )
    text = [repr(TOPICS), *UNRELATED, *TEMPLATES.values()]
    tokenizer.train_from_iterator([*text, *more_text, " Yes No" * 9], trainer)
    tokenizer.add_tokens(["<think>"])
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token=PAD)
    wrapped.save_pretrained(folder)


def save_backbone(folder, family, shard="1GB", dtype=None, text=(), **settings):
    """Saves a tiny language model with every parameter random, and returns it in fp32."""
    import torch
    import transformers

    shape = {
        "vocab_size": 1024,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 3,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "rope_parameters": {"rope_type": "default", "rope_theta": 5e5},
    }
    if family == "smollm3":  # Its own special tokens lie beyond this vocabulary.
        shape |= dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"])
    if family != "qwen2":
        shape["head_dim"] = 16  # Not hidden_size / heads.
    config = transformers.AutoConfig.for_model(family, **shape | settings)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    generator = torch.Generator().manual_seed(0)
    for name, weight in model.named_parameters():
        weight.data.normal_(1.0 if "norm" in name else 0.0, 0.15, generator=generator)
    model.to(dtype or torch.float32).save_pretrained(folder, max_shard_size=shard)
    save_tokenizer(folder, text)
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def save_language_model(folder, **settings):
    """Saves a tiny SmolLM3 for the reader, with a tokenizer that knows the reader's words."""
    import torch

    own = {"num_hidden_layers": 5, "no_rope_layer_interval": 2, "text": [PREAMBLE] * 3}
    save_backbone(folder, "smollm3", dtype=torch.bfloat16, **own | settings)


def with_random_head(network):
    """Gives a network a random head, and random adapters if it has any."""
    graph, weights = split_weights(network)
    rng = np.random.default_rng(0)
    for name in filter(lambda name: in_head(name) or in_lora(name), list(weights)):
        values = rng.normal(0, 0.1, weights[name].shape).astype(np.float32)
        weights[name] = jax.device_put(values, weights[name].sharding)
    return merge_weights(graph, weights)


def on_devices(count, **variables):
    """The environment of a process with so many simulated devices."""
    return os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(count), **variables}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def tiny_settings(backbone):
    return {
        "backbone": str(backbone),
        "network.layers": 2,
        "max_steps": 4,
        "checkpoint_every": 2,
        "optimizer.learning_rate": 3e-3,
        "optimizer.warmup_steps": 0,
        "prompt.max_tokens": 256,
        "prompt.window": 4,
        "packing.row_lengths": "256",
        "packing.rows_per_device": 2,
    }


def tiny_config(name, backbone, data, **overrides):
    """Write a dot in a key as `__`."""
    files = {f"data.{split}": str(data / f"{split}.jsonl") for split in ("train", "valid")}
    overrides = {key.replace("__", "."): value for key, value in overrides.items()}
    return load_config(name, tiny_settings(backbone) | files | overrides)


def transformers_outputs(folder, texts):
    """What stock transformers makes of an exported model, one text at a time."""
    import torch
    import transformers

    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    with torch.no_grad():
        return np.array([model(**tokenizer(t, return_tensors="pt")).logits.item() for t in texts])


def random_forest(seed, scale=1):
    """Trees of up to 6 prompts, each of up to 40 * `scale` tokens.

    So few distinct tokens (the padding id among them) give repeats, prompts that are prefixes of
    others, and trees that share a root.
    """
    rng = np.random.default_rng(seed)

    def tokens(fewest):
        return rng.integers(0, 3, rng.integers(fewest, 20 * scale + 1), dtype=np.int32) * 300

    states = [tokens(1) for _ in range(4)]
    return [
        [np.concatenate([states[s], tokens(0)]) for _ in range(rng.integers(2, 7))]
        for s in rng.integers(0, 4, 5)
    ]
