"""Attention in plain XLA, whose cost follows the prompts' length and not the row's.

A block of queries sees only itself and the ancestors of its first token. So each block gathers
those keys, into the smallest of a few sizes that holds them. The backward pass recomputes a block's
weights rather than keep them.

Axes: T tokens, N blocks, B tokens in a block, S keys, G key/value heads, Q query heads in a group,
H head size.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from swm_jax.models.qwen.product import einsum

BLOCK = 128
KEY_COUNTS = (256, 384, 512, 768, 1152)  # Each is compiled. Past the last, a block takes the row.


class Block(NamedTuple):
    queries: jax.Array  # Their indices in the row. [B]
    keys: jax.Array  # Indices in the row, beginning with all that these queries see. [T]
    size: jax.Array  # Which of the key counts holds those.


def sparse_attention(q: jax.Array, k: jax.Array, v: jax.Array, end: jax.Array) -> jax.Array:
    """One row of whole blocks. q is [T, G, Q, H], k and v are [T, G, H], and end is [T]."""
    index = jnp.arange(len(end))
    queries = index.reshape(-1, BLOCK)
    seen = (index <= queries[:, -1:]) & (queries[:, :1] < end)
    # A sort would do, but is far slower: seen keys count up from the front, others from the back.
    rank = jnp.cumsum(seen, axis=1)
    place = jnp.where(seen, rank - 1, len(end) - 1 - (index - rank))
    keys = jax.vmap(lambda place: jnp.zeros_like(index).at[place].set(index))(place)
    size = jnp.sum(rank[:, -1:] > jnp.array(_key_counts(len(end))), axis=1)
    blocks = Block(queries, keys, size)
    return _attend_blocks(q.reshape(-1, BLOCK, *q.shape[1:]), k, v, end, blocks).reshape(q.shape)


def dense_attention(q: jax.Array, k: jax.Array, v: jax.Array, visible: jax.Array) -> jax.Array:
    """q is [B, G, Q, H], k and v are [S, G, H], and visible is [B, S]. The result is like q."""
    count, groups, heads, head_dim = q.shape
    # On a CPU, this form is the fastest by far: a group's heads as extra queries, the mask added
    # rather than selected, and the softmax's division left until after the values are mixed.
    q = q.transpose(1, 2, 0, 3).reshape(groups, heads * count, head_dim)
    k, v = k.swapaxes(0, 1), v.swapaxes(0, 1)
    logits = einsum("GBH,GSH->GBS", q, k, preferred_element_type=jnp.float32)
    logits = logits * head_dim**-0.5 + jnp.tile(jnp.where(visible, 0, -1e30), (heads, 1))
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(axis=-1, keepdims=True)))
    mixed = einsum("GBS,GSH->GBH", weights.astype(v.dtype), v)
    mixed = (mixed / weights.sum(axis=-1, keepdims=True)).astype(q.dtype)
    return mixed.reshape(groups, heads, count, head_dim).transpose(2, 0, 1, 3)


def trie_mask(queries: jax.Array, keys: jax.Array, end: jax.Array) -> jax.Array:
    """Token i sees token j when j <= i < end[j]. `end` is that of each key. [queries, keys]"""
    return (keys <= queries[:, None]) & (queries[:, None] < end)


def _key_counts(length: int) -> list[int]:
    return [*(count for count in KEY_COUNTS if count < length), length]


@jax.custom_vjp
def _attend_blocks(
    q: jax.Array, k: jax.Array, v: jax.Array, end: jax.Array, blocks: Block
) -> jax.Array:
    """q, and the result, are [N, B, G, Q, H]."""

    def attend(count: int, q: jax.Array, block: Block) -> jax.Array:
        keys = block.keys[:count]
        return dense_attention(q, k[keys], v[keys], trie_mask(block.queries, keys, end[keys]))

    sizes = [partial(attend, count) for count in _key_counts(len(end))]
    return jax.lax.map(lambda x: jax.lax.switch(x[1].size, sizes, *x), (q, blocks))


def _forward(*arguments: Any) -> tuple[jax.Array, tuple[Any, ...]]:
    return _attend_blocks(*arguments), arguments


def _backward(arguments: tuple[Any, ...], cotangent: jax.Array) -> tuple[Any, ...]:
    """JAX's own rule would give each block a gradient as long as the row."""
    q, k, v, end, blocks = arguments

    def add(count: int, total: Any, q: jax.Array, cotangent: jax.Array, block: Block) -> Any:
        keys = block.keys[:count]
        attend = partial(dense_attention, visible=trie_mask(block.queries, keys, end[keys]))
        dq, dk, dv = jax.vjp(attend, q, k[keys], v[keys])[1](cotangent)
        return (total[0].at[keys].add(dk), total[1].at[keys].add(dv)), dq

    sizes = [partial(add, count) for count in _key_counts(len(end))]
    zeros = jnp.zeros(k.shape, jnp.float32)
    (dk, dv), dq = jax.lax.scan(
        lambda total, x: jax.lax.switch(x[2].size, sizes, total, *x),
        (zeros, zeros),
        (q, cotangent, blocks),
    )
    return dq, dk.astype(k.dtype), dv.astype(v.dtype), None, None


_attend_blocks.defvjp(_forward, _backward)
