"""Attention over packed rows, and the rotary positions that go with it.

Axes: R rows, T queries, S keys, G key/value heads, Q query heads in a group, H head size.
"""

import jax
import jax.numpy as jnp
import numpy as np

from swm_jax.model.architecture import Rope

MIN_BLOCK = 256  # Smaller blocks, or more of them, take longer to compile than they save.
MAX_BLOCKS = 8


def trie_attention(q: jax.Array, k: jax.Array, v: jax.Array, end: jax.Array) -> jax.Array:
    """Token i attends to token j when j <= i < end[j].

    q is [R, T, G, Q, H], k and v are [R, S, G, H], and end is [R, S]. The result is like q.
    """
    length = q.shape[1]
    size = max(MIN_BLOCK, -(-length // MAX_BLOCKS))
    q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
    # No query sees a later key, so each block of queries skips those after it.
    blocks = []
    for start in range(0, length, size):
        stop = start + size
        blocks.append(_attend(q[:, :, start:stop], k[:, :, :stop], v[:, :, :stop], end[:, :stop]))
    return jnp.concatenate(blocks, axis=2).swapaxes(1, 2)


def _attend(q: jax.Array, k: jax.Array, v: jax.Array, end: jax.Array) -> jax.Array:
    """The last T of S tokens attend. q is [R, G, T, Q, H], and k and v are [R, G, S, H]."""
    rows, groups, length, heads, head_dim = q.shape
    j = jnp.arange(k.shape[2])
    i = jnp.repeat(j[-length:], heads)[:, None]
    visible = (j <= i) & (i < end[:, None, None, :])

    # On a CPU, this form is the fastest by far: a group's heads as extra queries, the mask added
    # rather than selected, and the softmax's division left until after the values are mixed.
    queries = q.reshape(rows, groups, length * heads, head_dim)
    logits = jnp.einsum("RGTH,RGSH->RGTS", queries, k, preferred_element_type=jnp.float32)
    logits = logits * head_dim**-0.5 + jnp.where(visible, 0, -1e30)
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(axis=-1, keepdims=True)))
    mixed = jnp.einsum("RGTS,RGSH->RGTH", weights.astype(v.dtype), v)
    return (mixed / weights.sum(axis=-1, keepdims=True)).astype(q.dtype).reshape(q.shape)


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
