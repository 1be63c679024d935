"""Attention over packed rows, by one of three kernels.

Axes: R rows, T tokens, M readouts, G key/value heads, Q query heads in a group, H head size.
"""

from typing import Any, Literal

import jax
import jax.numpy as jnp

from swm_jax.models.qwen.sharding import on_own_rows
from swm_jax.models.qwen.sparse_attention import BLOCK, dense_attention, sparse_attention, trie_mask

Kernel = Literal["xla", "cudnn", "splash"]

_SPLASH_AXES = ("q", "kv", "q_dkv", "kv_dkv", "q_dq", "kv_dq")


def trie_attention(
    q: jax.Array, k: jax.Array, v: jax.Array, end: jax.Array, kernel: Kernel
) -> jax.Array:
    """Token i attends to token j when j <= i < end[j].

    q is [R, T, G, Q, H], k and v are [R, T, G, H], and end is [R, T]. The result is like q.
    """

    def attend(row: tuple[jax.Array, ...]) -> jax.Array:
        # Every kernel can take whole blocks. What is added sees only itself.
        length, extra = len(row[0]), -len(row[0]) % BLOCK
        q, k, v, end = (jnp.pad(x, [(0, extra), *[(0, 0)] * (x.ndim - 1)]) for x in row)
        return _KERNELS[kernel](q, k, v, jnp.maximum(end, jnp.arange(len(end)) + 1))[:length]

    # A loop, because under `vmap` a kernel could not skip what one row does not need.
    return on_own_rows(lambda *rows: jax.lax.map(attend, rows))(q, k, v, end)


def readout_attention(
    q: jax.Array, k: jax.Array, v: jax.Array, end: jax.Array, readout: jax.Array
) -> jax.Array:
    """The same for the few tokens at `readout`, which is [R, M]. q is [R, M, G, Q, H]."""
    visible = on_own_rows(jax.vmap(_mask))(readout, end)
    return on_own_rows(jax.vmap(dense_attention))(q, k, v, visible)


def _mask(queries: jax.Array, end: jax.Array) -> jax.Array:
    return trie_mask(queries, jnp.arange(len(end)), end)


def _cudnn(q: jax.Array, k: jax.Array, v: jax.Array, end: jax.Array) -> jax.Array:
    length, *_, head_dim = q.shape
    heads, mask = q.reshape(length, -1, head_dim), _mask(jnp.arange(length), end)
    # cuDNN adds the mask as a bias, and skips blocks only if it is also told of causality.
    return jax.nn.dot_product_attention(
        heads, k, v, mask=mask, is_causal=True, implementation="cudnn"
    ).reshape(q.shape)


def _splash(q: jax.Array, k: jax.Array, v: jax.Array, end: jax.Array) -> jax.Array:
    """Splash skips the blocks that the mask empties."""
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    length, *_, head_dim = q.shape
    size = 2 * BLOCK if length % (2 * BLOCK) == 0 else BLOCK
    sizes: dict[str, Any] = {f"block_{axis}": size for axis in _SPLASH_AXES}
    kernel = splash.make_splash_mha_single_device(
        _mask(jnp.arange(length), end)[None],
        block_sizes=splash.BlockSizes(**sizes),
        interpret=jax.default_backend() != "tpu",
    )
    # This flag only names a profiler scope, but JAX 0.10 makes it a tracer and then tests it.
    for name in ("fwd_mask_info", "dq_mask_info", "dkv_mask_info"):
        setattr(kernel, name, getattr(kernel, name)._replace(is_dynamic_mask=None))
    heads = q.reshape(length, -1, head_dim) * head_dim**-0.5
    mixed = kernel(*(x.swapaxes(0, 1) for x in (heads, k, v)))
    return mixed.swapaxes(0, 1).reshape(q.shape)


# Each takes one row.
_KERNELS = {"xla": sparse_attention, "cudnn": _cudnn, "splash": _splash}
