"""The Qwen3 decoder. It also runs Qwen2, Llama and SmolLM3.

Those differ in their biases, their query/key norms, and which layers have rotary positions.

Weights keep their Hugging Face names and layout, so loading and exporting need not rename or
transpose anything. They are declared as zeros, and get their values when they are loaded.

Axes: R rows, T tokens, M readouts (the last token of each prompt), D hidden size, H head size.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.ad_checkpoint import checkpoint_name
from jax.typing import DTypeLike

from swm_jax.models.qwen.architecture import Architecture, Rope
from swm_jax.models.qwen.attention import Kernel, readout_attention, trie_attention
from swm_jax.models.qwen.packing import Rows
from swm_jax.models.qwen.sharding import looked_up, on_own_rows, product


def rotary_angles(position: jax.Array | np.ndarray, head_dim: int, rope: Rope) -> jax.Array:
    """Returns the rotary angles of each position, in fp32. [R, T] -> [R, T, H/2]"""
    frequency = rope.rope_theta ** -(np.arange(0, head_dim, 2) / head_dim)
    if rope.rope_type == "llama3":
        turns = rope.original_max_position_embeddings * frequency / (2 * np.pi)
        bounds = (rope.low_freq_factor, rope.high_freq_factor)
        frequency *= np.interp(turns, bounds, (1 / rope.factor, 1))
    return jnp.asarray(position[..., None] * frequency.astype(np.float32))


def rotate(x: jax.Array, angles: jax.Array) -> jax.Array:
    """Rotates each pair of features (h, h + H/2) by its angle. x is [R, T, ..., H]."""
    angles = jnp.expand_dims(angles, range(2, x.ndim - 1))
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    a, b = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1).astype(x.dtype)


# Values with this tag are kept for the backward pass, unless `remat` recomputes whole layers.
COSTLY = "costly"


@dataclass(frozen=True)
class Lora:
    """A low-rank change to each layer's matrices: W + scale · B A."""

    rank: int
    scale: float


class Linear(nnx.Module):
    def __init__(
        self, inputs: int, outputs: int, bias: bool = False, lora: Lora | None = None
    ) -> None:
        self.weight = nnx.Param(jnp.zeros((outputs, inputs)))
        self.bias = nnx.Param(jnp.zeros(outputs)) if bias else None
        self.lora = lora
        if lora:
            self.lora_a = nnx.Param(jnp.zeros((lora.rank, inputs)))
            self.lora_b = nnx.Param(jnp.zeros((outputs, lora.rank)))

    def __call__(self, x: jax.Array) -> jax.Array:
        y = product(x, self.weight[...])
        if self.lora:
            y += product(product(x, self.lora_a[...]) * self.lora.scale, self.lora_b[...])
        y = checkpoint_name(y, COSTLY)
        return y if self.bias is None else y + self.bias[...].astype(x.dtype)


# This builds a layer's matrices, from their inputs, their outputs and whether they have a bias.
MakeLinear = Callable[[int, int, bool], Any]


class RMSNorm(nnx.Module):
    def __init__(self, size: int, epsilon: float) -> None:
        self.weight = nnx.Param(jnp.zeros(size))
        self.epsilon = epsilon

    def __call__(self, x: jax.Array) -> jax.Array:
        # On a CPU, the backward pass is ten times slower if the array has more than two axes.
        y = x.astype(jnp.float32).reshape(-1, x.shape[-1])
        y *= jax.lax.rsqrt(jnp.mean(y * y, axis=-1, keepdims=True) + self.epsilon)
        y = (y * self.weight[...]).astype(x.dtype)
        return y.reshape(x.shape, out_sharding=jax.typeof(x).sharding)


class Embedding(nnx.Module):
    def __init__(self, vocab_size: int, size: int) -> None:
        self.weight = nnx.Param(jnp.zeros((vocab_size, size)))

    def __call__(self, tokens: jax.Array, dtype: DTypeLike) -> jax.Array:
        return looked_up(self.weight[...], tokens, dtype)


class Attention(nnx.Module):
    def __init__(self, arch: Architecture, linear: MakeLinear, kernel: Kernel) -> None:
        self.kernel = kernel
        self.groups, self.head_dim = arch.num_key_value_heads, arch.head_dim
        q_size, kv_size = arch.num_attention_heads * arch.head_dim, self.groups * arch.head_dim
        self.q_proj = linear(arch.hidden_size, q_size, arch.qkv_bias)
        self.k_proj = linear(arch.hidden_size, kv_size, arch.qkv_bias)
        self.v_proj = linear(arch.hidden_size, kv_size, arch.qkv_bias)
        self.o_proj = linear(q_size, arch.hidden_size, arch.output_bias)
        self.q_norm = RMSNorm(arch.head_dim, arch.rms_norm_eps) if arch.qk_norm else None
        self.k_norm = RMSNorm(arch.head_dim, arch.rms_norm_eps) if arch.qk_norm else None

    def __call__(self, x: jax.Array, angles: jax.Array, rows: Rows, last: bool) -> jax.Array:
        asking, at = (_read(x, rows), _read(angles, rows)) if last else (x, angles)
        q, k, v = self.project(asking, at, x, angles)
        if last:
            mixed = readout_attention(q, k, v, rows.end, rows.readout)
        else:
            mixed = trie_attention(q, k, v, rows.end, self.kernel)
        return self.o_proj(checkpoint_name(mixed.reshape(*q.shape[:2], -1), COSTLY))

    def project(
        self, asking: jax.Array, at: jax.Array, x: jax.Array, angles: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Returns the queries of `asking`, whose angles are `at`, and the keys and values of x."""
        q = self.q_proj(asking).reshape(*asking.shape[:2], self.groups, -1, self.head_dim)
        k = self.k_proj(x).reshape(*x.shape[:2], self.groups, self.head_dim)
        v = self.v_proj(x).reshape(k.shape)
        if self.q_norm is not None and self.k_norm is not None:
            q, k = self.q_norm(q), self.k_norm(k)
        return rotate(q, at), rotate(k, angles), v


def _read(x: jax.Array, rows: Rows) -> jax.Array:
    """Picks out the readout tokens. [R, T, ...] -> [R, M, ...]"""
    return on_own_rows(jax.vmap(lambda row, readout: row[readout]))(x, rows.readout)


class MLP(nnx.Module):
    def __init__(self, arch: Architecture, linear: MakeLinear) -> None:
        self.gate_proj = linear(arch.hidden_size, arch.intermediate_size, arch.mlp_bias)
        self.up_proj = linear(arch.hidden_size, arch.intermediate_size, arch.mlp_bias)
        self.down_proj = linear(arch.intermediate_size, arch.hidden_size, arch.mlp_bias)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.down_proj(jax.nn.silu(self.gate_proj(x)) * self.up_proj(x))


class Layer(nnx.Module):
    def __init__(self, arch: Architecture, linear: MakeLinear, kernel: Kernel) -> None:
        self.input_layernorm = RMSNorm(arch.hidden_size, arch.rms_norm_eps)
        self.self_attn = Attention(arch, linear, kernel)
        self.post_attention_layernorm = RMSNorm(arch.hidden_size, arch.rms_norm_eps)
        self.mlp = MLP(arch, linear)

    def __call__(self, x: jax.Array, angles: jax.Array, rows: Rows, last: bool) -> jax.Array:
        """Applies the layer. If it is the `last`, the result covers only the readouts.

        Nothing uses the last layer's output at other tokens, so for them it computes only the keys
        and the values.
        """
        mixed = self.self_attn(self.input_layernorm(x), angles, rows, last)
        x = (_read(x, rows) if last else x) + mixed
        return x + self.mlp(self.post_attention_layernorm(x))


class Decoder(nnx.Module):
    def __init__(
        self, arch: Architecture, dtype: DTypeLike, remat: bool, lora: Lora | None, kernel: Kernel
    ) -> None:
        self.arch, self.dtype, self.remat = arch, dtype, remat
        self.embed_tokens = Embedding(arch.vocab_size, arch.hidden_size)
        # The layers are stored as one, whose weights have a leading axis that runs over the layers.
        # That way only one layer has to be compiled.
        self.layers = nnx.vmap(
            lambda: Layer(arch, partial(Linear, lora=lora), kernel),
            axis_size=arch.num_hidden_layers,
        )()
        self.norm = RMSNorm(arch.hidden_size, arch.rms_norm_eps)

    def __call__(self, rows: Rows) -> jax.Array:
        """Returns the final hidden states at the readouts, in fp32. [R, M, D]"""
        angles = rotary_angles(rows.position, self.arch.head_dim, self.arch.rope_parameters)
        graph, stacked = nnx.split(self.layers)
        kept = jax.checkpoint_policies.save_only_these_names(*[] if self.remat else [COSTLY])

        # Each layer indexes the stacked weights itself. Passing `scan` all but the last layer's
        # weights would copy them.
        def layer(x: jax.Array, i: jax.Array | int, last: bool) -> jax.Array:
            weights = jax.tree.map(lambda w: jax.lax.dynamic_index_in_dim(w, i, 0, False), stacked)
            rotary = self.arch.rotary  # An angle of 0 leaves a vector exactly as it was.
            own = angles if all(rotary) else angles * jnp.array(rotary)[i]
            return nnx.merge(graph, weights)(x, own, rows, last)

        inner = jax.checkpoint(partial(layer, last=False), policy=kept, prevent_cse=False)
        count = self.arch.num_hidden_layers - 1
        x = self.embed_tokens(rows.tokens, self.dtype)
        x, _ = jax.lax.scan(lambda x, i: (inner(x, i), None), x, jnp.arange(count))
        x = layer(x, count, last=True)
        return self.norm(x.astype(jnp.float32))
