"""The weights that every side starts from."""

import shutil
from pathlib import Path

import numpy as np

from swm_jax.models.backbones import SHAPES
from swm_jax.models.qwen.architecture import Architecture
from swm_jax.models.qwen.folder import TOKENIZER, ModelFolder
from swm_jax.models.qwen.network import HEAD, new_weight
from swm_jax.support.errors import SwmError


def random_backbone(shape: str, tokenizer: Path, layers: int | None, out: Path) -> ModelFolder:
    """Saves a model of this shape with random weights, which run as fast as the real ones."""
    import torch
    import transformers

    if shape not in SHAPES:
        raise SwmError(f"Name one of {', '.join(SHAPES)}.", field="--random-weights")
    settings = SHAPES[shape].first_layers(layers).model_dump(exclude_unset=True)
    config = transformers.AutoConfig.for_model(**settings)
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config, dtype=torch.bfloat16).save_pretrained(out)
    shutil.copy(tokenizer / TOKENIZER, out)
    return ModelFolder(out)


def new_weights(arch: Architecture, lora_rank: int, seed: int) -> dict[str, np.ndarray]:
    """Draws the head and any adapters. A head of zeros would hide any disagreement of the sides."""
    size = arch.hidden_size
    weights = {HEAD: np.random.default_rng(seed).normal(0, 0.2 / size**0.5, (1, size))}
    inputs = {
        **{f"self_attn.{name}_proj": size for name in "qkv"},
        "self_attn.o_proj": arch.num_attention_heads * arch.head_dim,
        "mlp.gate_proj": size,
        "mlp.up_proj": size,
        "mlp.down_proj": arch.intermediate_size,
    }
    for matrix, width in inputs.items() if lora_rank else ():
        name = f"model.layers.{matrix}.lora_a"
        weights[name] = new_weight(name, (arch.num_hidden_layers, lora_rank, width), seed)
    return {name: values.astype(np.float32) for name, values in weights.items()}


def write_gguf(folder: ModelFolder, depth: int, kind: str, out: Path) -> str:
    """Writes a model's first layers for llama.cpp, in "F16" or "Q8_0", without its tokenizer."""
    import gguf

    arch, tensors = folder.architecture.first_layers(depth), folder.first_tensors(depth)
    if arch.model_type not in ("llama", "smollm3") or arch.rope_parameters.rope_type != "default":
        raise SwmError("We convert only SmolLM3 or a plain Llama model.", field="--llama-cpp")
    writer = gguf.GGUFWriter(out, arch.model_type)
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(arch.vocab_size)
    writer.add_context_length(8192)
    writer.add_block_count(arch.num_hidden_layers)
    writer.add_embedding_length(arch.hidden_size)
    writer.add_feed_forward_length(arch.intermediate_size)
    writer.add_head_count(arch.num_attention_heads)
    writer.add_head_count_kv(arch.num_key_value_heads)
    writer.add_layer_norm_rms_eps(arch.rms_norm_eps)
    writer.add_rope_freq_base(arch.rope_parameters.rope_theta)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, arch.num_hidden_layers)
    writer.add_tensor("output_norm.weight", np.ones(arch.hidden_size, np.float32))
    for name in tensors.names:
        values = tensors.read(name).astype(np.float32)
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # It rotates neighbouring features.
            halves = values.reshape(-1, 2, arch.head_dim // 2, arch.hidden_size)
            values = halves.swapaxes(1, 2).reshape(values.shape)
        stored = gguf.GGMLQuantizationType[kind if values.ndim == 2 else "F32"]
        theirs = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(theirs, gguf.quantize(values, stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return str(out)
