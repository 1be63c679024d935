"""Rotary positions. Axes: R rows, T tokens, H head size."""

import jax
import jax.numpy as jnp
import numpy as np

from swm_jax.models.qwen.architecture import Rope


def rotary_angles(position: jax.Array, head_dim: int, rope: Rope) -> jax.Array:
    """[R, T] positions to [R, T, H/2] angles, in fp32."""
    frequency = rope.rope_theta ** -(np.arange(0, head_dim, 2) / head_dim)
    if rope.rope_type == "llama3":
        turns = rope.original_max_position_embeddings * frequency / (2 * np.pi)
        bounds = (rope.low_freq_factor, rope.high_freq_factor)
        frequency *= np.interp(turns, bounds, (1 / rope.factor, 1))
    return position[..., None] * frequency.astype(np.float32)


def rotate(x: jax.Array, angles: jax.Array) -> jax.Array:
    """Turns each pair (h, h + H/2) of x, which is [R, T, ..., H]."""
    angles = jnp.expand_dims(angles, range(2, x.ndim - 1))
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    a, b = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1).astype(x.dtype)
