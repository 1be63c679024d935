"""Attention over packed rows: three kernels, and the choice between them.

cuDNN serves GPUs and splash serves TPUs. The third kernel is written in plain XLA, so it runs
anywhere, and it is used whenever a device's own kernel fails a short trial.

Axes: R rows, T tokens, M readouts, B queries, S keys, G key/value heads, Q query heads in a group,
H head size.
"""

import functools
import logging
import os
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.typing import DTypeLike

from swm_jax.models.qwen import hosts
from swm_jax.models.qwen.architecture import Architecture
from swm_jax.models.qwen.sharding import BY_ROW, einsum, make_mesh, on_own_rows
from swm_jax.models.qwen.trial import reference, trial_row
from swm_jax.support.errors import SwmError

log = logging.getLogger(__name__)

Kernel = Literal["xla", "cudnn", "splash"]
Heads = tuple[int, int, int]  # These are G, Q and H.

VARIABLE = "SWM_ATTENTION"
NATIVE: dict[str, Kernel] = {"gpu": "cudnn", "tpu": "splash"}
# The trial allows this relative error. It is above the type's rounding, and far below the error
# that a wrong mask would cause.
TOLERANCES = {"bfloat16": 0.05, "float32": 1e-4}
TRIAL_LENGTHS = (512, 4096)  # These stand in for a caller's row lengths, if it gives none.
BLOCK = 128  # The kernels work on blocks of this many tokens.
# The XLA kernel compiles one loop for each of these numbers of keys. A block that needs more than
# the last attends over the whole row.
KEY_COUNTS = (256, 384, 512, 768, 1152)
_SPLASH_AXES = ("q", "kv", "q_dkv", "kv_dkv", "q_dq", "kv_dq")


def trie_attention(
    q: jax.Array, k: jax.Array, v: jax.Array, end: jax.Array, kernel: Kernel
) -> jax.Array:
    """Token i attends to token j when j <= i < end[j].

    q is [R, T, G, Q, H], k and v are [R, T, G, H], and end is [R, T]. The result is like q.
    """

    def attend(*row: jax.Array) -> jax.Array:
        # The row is padded to whole blocks, which every kernel accepts. A padding token attends
        # only to itself.
        length, extra = len(row[0]), -len(row[0]) % BLOCK
        q, k, v, end = (jnp.pad(x, [(0, extra), *[(0, 0)] * (x.ndim - 1)]) for x in row)
        return _KERNELS[kernel](q, k, v, jnp.maximum(end, jnp.arange(len(end)) + 1))[:length]

    return _row_by_row(attend, q, k, v, end)


def readout_attention(
    q: jax.Array, k: jax.Array, v: jax.Array, end: jax.Array, readout: jax.Array
) -> jax.Array:
    """Like `trie_attention`, but the only queries are the tokens at `readout`.

    readout is [R, M], and q is [R, M, G, Q, H].
    """

    def attend(q: jax.Array, k: jax.Array, v: jax.Array, *places: jax.Array) -> jax.Array:
        return dense_attention(q, k, v, _mask(*places))

    return _row_by_row(attend, q, k, v, readout, end)


def _row_by_row(function: Callable[..., jax.Array], *arrays: jax.Array) -> jax.Array:
    """Loops over each device's rows. Under `vmap`, a kernel could not skip one row's blocks."""
    return on_own_rows(lambda *own: jax.lax.map(lambda row: function(*row), own))(*arrays)


def _mask(queries: jax.Array, end: jax.Array) -> jax.Array:
    return trie_mask(queries, jnp.arange(len(end)), end)


def _cudnn(q: jax.Array, k: jax.Array, v: jax.Array, end: jax.Array) -> jax.Array:
    length, *_, head_dim = q.shape
    heads, mask = q.reshape(length, -1, head_dim), _mask(jnp.arange(length), end)
    # cuDNN applies the mask as a bias, and skips blocks only if `is_causal` is set as well.
    return jax.nn.dot_product_attention(
        heads, k, v, mask=mask, is_causal=True, implementation="cudnn"
    ).reshape(q.shape)


def _splash(q: jax.Array, k: jax.Array, v: jax.Array, end: jax.Array) -> jax.Array:
    """Runs the TPU kernel, which skips the blocks that are wholly masked."""
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    length, *_, head_dim = q.shape
    size = 2 * BLOCK if length % (2 * BLOCK) == 0 else BLOCK
    sizes: dict[str, Any] = {f"block_{axis}": size for axis in _SPLASH_AXES}
    kernel = splash.make_splash_mha_single_device(
        _mask(jnp.arange(length), end)[None],
        block_sizes=splash.BlockSizes(**sizes),
        interpret=jax.default_backend() != "tpu",
    )
    # `is_dynamic_mask` only names a profiler scope. JAX 0.10 turns it into a tracer and then fails
    # when it branches on it, so we clear it.
    for name in ("fwd_mask_info", "dq_mask_info", "dkv_mask_info"):
        setattr(kernel, name, getattr(kernel, name)._replace(is_dynamic_mask=None))
    heads = q.reshape(length, -1, head_dim) * head_dim**-0.5
    mixed = kernel(*(x.swapaxes(0, 1) for x in (heads, k, v)))
    return mixed.swapaxes(0, 1).reshape(q.shape)


def trie_mask(queries: Any, keys: Any, end: Any) -> jax.Array:
    """Token i sees token j when j <= i < end[j]. `end` is that of each key. [queries, keys]"""
    return (keys <= queries[:, None]) & (queries[:, None] < end)


@jax.custom_vjp
def sparse_attention(q: jax.Array, k: jax.Array, v: jax.Array, end: jax.Array) -> jax.Array:
    """Attends over one row in plain XLA, at a cost set by the prompts' length, not the row's.

    q is [T, G, Q, H], k and v are [T, G, H], and end is [T]. T is a multiple of BLOCK.
    """
    q = q.reshape(-1, BLOCK, *q.shape[1:])

    def attend(mixed: jax.Array, n: jax.Array, keys: jax.Array, visible: jax.Array) -> jax.Array:
        return mixed.at[n].set(dense_attention(q[n], k[keys], v[keys], visible))

    return jax.lax.collapse(_over_blocks(attend, jnp.zeros_like(q), end), 0, 2)


def _sparse_backward(arguments: tuple[jax.Array, ...], cotangent: jax.Array) -> tuple[Any, ...]:
    """Adds each block's gradient to its own keys. JAX's rule would fill a row for each block."""
    q, k, v, end = arguments
    q, cotangent = (x.reshape(-1, BLOCK, *x.shape[1:]) for x in (q, cotangent))

    def add(total: Any, n: jax.Array, keys: jax.Array, visible: jax.Array) -> Any:
        dq, dk, dv, _ = _dense_backward((q[n], k[keys], v[keys], visible), cotangent[n])
        return total[0].at[n].set(dq), total[1].at[keys].add(dk), total[2].at[keys].add(dv)

    zeros = jnp.zeros(k.shape, jnp.float32)
    dq, dk, dv = _over_blocks(add, (jnp.zeros_like(q), zeros, zeros), end)
    return jax.lax.collapse(dq, 0, 2), dk.astype(k.dtype), dv.astype(v.dtype), None


def _over_blocks(visit: Callable[..., Any], state: Any, end: jax.Array) -> Any:
    """Passes `state` through `visit(state, n, keys, visible)` for each block n of queries.

    A block can see only its own tokens and the ancestors of its first token. `keys` holds their
    indices, in the smallest of a few fixed sizes, and is padded with an index that nothing sees.
    """
    length = len(end)
    queries = jnp.arange(length).reshape(-1, BLOCK)
    seen = (jnp.arange(length) <= queries[:, -1:]) & (queries[:, :1] < end)
    needs = seen.sum(axis=1)
    order = jnp.argsort(needs)

    def step(count: int, i: jax.Array, state: Any) -> Any:
        n = order[i]
        keys = jnp.flatnonzero(seen[n], size=count, fill_value=length)
        return visit(state, n, keys, trie_mask(queries[n], keys, end[keys]))

    # Each size has its own loop. With one loop and a switch, XLA would copy the state at each step.
    counts = [0, *(count for count in KEY_COUNTS if count < length), length]
    for smaller, count in pairwise(counts):
        bounds = jnp.sum(needs <= smaller), jnp.sum(needs <= count)
        state = jax.lax.fori_loop(*bounds, functools.partial(step, count), state)
    return state


@jax.custom_vjp
def dense_attention(q: jax.Array, k: jax.Array, v: jax.Array, visible: jax.Array) -> jax.Array:
    """Attends over all the keys that `visible` allows, without skipping any work.

    q is [B, G, Q, H], k and v are [S, G, H], and visible is [B, S]. The result has q's shape.
    """
    weights, total = _weights(q, k, visible)
    mixed = einsum("GBS,GSH->GBH", weights.astype(v.dtype), v.swapaxes(0, 1))
    return _ungrouped(mixed / total, q)


def _dense_backward(arguments: tuple[jax.Array, ...], cotangent: jax.Array) -> tuple[Any, ...]:
    """Recomputes the weights instead of storing them. JAX's rule would recompute the result too."""
    q, k, v, visible = arguments
    weights, total = _weights(q, k, visible)
    mixed = (_grouped(cotangent) / total).astype(v.dtype)
    by_weight = einsum("GBH,GSH->GBS", mixed, v.swapaxes(0, 1), preferred_element_type=jnp.float32)
    mean = jnp.sum(weights * by_weight, axis=-1, keepdims=True) / total
    by_score = (weights * (by_weight - mean) * q.shape[-1] ** -0.5).astype(q.dtype)
    dq = einsum("GBS,GSH->GBH", by_score, k.swapaxes(0, 1))
    dk, dv = _by_key(by_score, _grouped(q)), _by_key(weights.astype(v.dtype), mixed)
    return _ungrouped(dq, q), dk, dv, None


def _weights(q: jax.Array, k: jax.Array, visible: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the softmax's numerators and their sums, in fp32. [G, Q * B, S] and [G, Q * B, 1]

    On a CPU it is far faster to add the mask than to select by it, and to divide a product's result
    than the weights.
    """
    scores = einsum(
        "GBH,GSH->GBS", _grouped(q), k.swapaxes(0, 1), preferred_element_type=jnp.float32
    )
    logits = scores * q.shape[-1] ** -0.5 + jnp.tile(jnp.where(visible, 0, -1e30), (q.shape[2], 1))
    weights = jnp.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights, weights.sum(axis=-1, keepdims=True)


def _by_key(weights: jax.Array, x: jax.Array) -> jax.Array:
    """Sums x over the queries, with each key's weights. [G, B, S], [G, B, H] -> [S, G, H]"""
    # A CPU's fast kernel cannot sum over its first operand's rows, so we transpose the smaller
    # array. Without the barriers, the compiler would undo that.
    barrier = jax.lax.optimization_barrier
    return barrier(einsum("GHB,GBS->GHS", barrier(x.mT), weights)).transpose(2, 0, 1)


def _grouped(x: jax.Array) -> jax.Array:
    """Treats a group's heads as further queries. [B, G, Q, H] -> [G, Q * B, H]"""
    return jax.lax.collapse(x.transpose(1, 2, 0, 3), 1, 3)


def _ungrouped(x: jax.Array, like: jax.Array) -> jax.Array:
    count, groups, heads, head_dim = like.shape
    return x.astype(like.dtype).reshape(groups, heads, count, head_dim).transpose(2, 0, 1, 3)


sparse_attention.defvjp(lambda *args: (sparse_attention(*args), args), _sparse_backward)
dense_attention.defvjp(lambda *args: (dense_attention(*args), args), _dense_backward)

# Each kernel takes a single row.
_KERNELS: dict[Kernel, Callable[..., jax.Array]]
_KERNELS = {"xla": sparse_attention, "cudnn": _cudnn, "splash": _splash}


def choose_kernel(
    arch: Architecture, dtype: DTypeLike, mesh: Mesh, lengths: Sequence[int] = ()
) -> Kernel:
    """Returns the wanted kernel if it works on rows of all these lengths, and otherwise "xla"."""
    device = mesh.local_devices[0]
    wanted = wanted_kernel(dtype, device)
    if wanted == "xla":
        return wanted
    return _tried(wanted, heads_of(arch), jnp.dtype(dtype), device, tuple(lengths or TRIAL_LENGTHS))


def wanted_kernel(dtype: DTypeLike, device: jax.Device) -> Kernel:
    """Returns the kernel that the user named, or else the device's own."""
    named = os.environ.get(VARIABLE, "").strip().lower()
    kernels = {kernel: kernel for kernel in get_args(Kernel)}
    if named and named not in kernels:
        raise SwmError(f"{named!r} is not a kernel. Use {', '.join(kernels)}.", field=VARIABLE)
    # The devices' own kernels serve only bf16: cuDNN refuses fp32, and splash would round it.
    native = NATIVE.get(device.platform) if dtype == jnp.bfloat16 else None
    return kernels.get(named) or native or "xla"


def heads_of(arch: Architecture) -> Heads:
    groups = arch.num_key_value_heads
    return groups, arch.num_attention_heads // groups, arch.head_dim


def check_hosts_agree(kernel: Kernel) -> None:
    """Refuses to mix kernels, since hosts that run different programs can deadlock."""
    if len(set(hosts.from_every_host(get_args(Kernel).index(kernel)).tolist())) > 1:
        raise SwmError(
            "The hosts cannot all use one attention kernel. Give them the same cards and "
            f"libraries, or set {VARIABLE}=xla on each."
        )


class KernelError(Exception):
    """Says at which length a kernel refused to run, or gave wrong results."""


def try_kernel(
    kernel: Kernel, heads: Heads, dtype: DTypeLike, device: jax.Device, lengths: Sequence[int]
) -> float:
    """Returns the largest relative error of a kernel's values and gradients, or raises KernelError.

    What a kernel supports depends on the card, its libraries, the version of JAX and the row's
    length, so the only reliable test is to run it.
    """
    worst, dtype = 0.0, jnp.dtype(dtype)
    for length in sorted(lengths):
        try:
            errors = _errors(kernel, heads, dtype, device, length)
        except Exception as error:  # Each library raises a different kind of error.
            cause = (str(error).splitlines() or [type(error).__name__])[0].rstrip(".")
            raise KernelError(f"on {length} tokens, it did not run ({cause})") from error
        for name, size in errors.items():
            if not size < TOLERANCES[dtype.name]:  # This is also true of NaN.
                raise KernelError(
                    f"on {length} tokens, its {name} differ from the reference by {size:.2%}"
                )
        worst = max(worst, *errors.values())
    return worst


@functools.cache
def _tried(
    kernel: Kernel, heads: Heads, dtype: jnp.dtype, device: jax.Device, lengths: tuple[int, ...]
) -> Kernel:
    try:
        try_kernel(kernel, heads, dtype, device, lengths)
    except KernelError as error:
        log.warning("Attention falls back to XLA, as %s failed here: %s.", kernel, error)
        return "xla"
    log.info("Attention uses %s.", kernel)
    return kernel


def _errors(
    kernel: Kernel, heads: Heads, dtype: jnp.dtype, device: jax.Device, length: int
) -> dict[str, float]:
    """Returns the relative error of a kernel's output and of its three gradients, on one row."""
    rng = np.random.default_rng(0)
    spans, end = trial_row(length)
    q, cotangent = rng.standard_normal((2, length, *heads), np.float32).astype(dtype)
    k, v = rng.standard_normal((2, length, heads[0], heads[2]), np.float32).astype(dtype)

    @jax.jit
    def run(end: jax.Array, cotangent: jax.Array, *qkv: jax.Array) -> list[jax.Array]:
        mixed, backward = jax.vjp(functools.partial(trie_attention, end=end, kernel=kernel), *qkv)
        return [mixed, *backward(cotangent)]

    with jax.set_mesh(make_mesh(devices=[device])):
        results = run(*jax.device_put([x[None] for x in (end, cotangent, q, k, v)], BY_ROW))
    names = ("values", "gradients of q", "gradients of k", "gradients of v")
    return {
        name: float(np.linalg.norm(np.asarray(ours, np.float32)[0] - right) / np.linalg.norm(right))
        for name, ours, right in zip(
            names, results, reference(spans, q, k, v, cotangent), strict=True
        )
    }
