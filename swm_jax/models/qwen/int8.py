"""A linear layer that stores its weight, and multiplies, in int8.

Rounding a vector to 8 bits loses most where a few of its entries are far larger than the rest, as
in a language model's activations. Three steps even the entries out, and leave the product as it
was. The usual input is subtracted, and its exact product goes into the bias. Inputs that vary much
are scaled down, and their weights up. Then both operands are turned by the same rotation, which
spreads each entry over its block.

The whole numbers are multiplied by onnxruntime, whose kernel is up to twice as fast as XLA's. Their
sums are exact, so every processor gives the same ones.

Axes: T tokens, I inputs, O outputs, N panels, W outputs in a panel.
"""

import functools
import math
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil
from flax import nnx
from jax.experimental.buffer_callback import buffer_callback

from swm_jax.support.onnx_sessions import cpu_session

BLOCK = 64
PANEL = 128  # A weight is stored in panels of this many outputs, each of which fits a core's cache.
_ZERO = 128  # The fast kernels want unsigned inputs, so this is added to them.
_PRODUCT = f"""
<ir_version: 8, opset_import: ["": 17]>
product (uint8[T, I] x, int8[N, I, W] weight) => (int32[N, T, W] y) <uint8 zero = {{{_ZERO}}}> {{
    y = MatMulInteger(x, weight, zero)
}}
"""


class Int8Linear(nnx.Module):
    def __init__(self, inputs: int, outputs: int, bias: bool = False) -> None:
        self.weight = nnx.Param(_in_panels(jnp.zeros((outputs, inputs))))
        self.scale = nnx.Param(jnp.zeros(outputs))
        self.bias = nnx.Param(jnp.zeros(outputs))
        self.usual, self.gain = nnx.Param(jnp.zeros(inputs)), nnx.Param(jnp.ones(inputs))
        self.wanted: Any = None  # A caller may mark the tokens that are worth multiplying.

    def __call__(self, x: jax.Array) -> jax.Array:
        evened = (x.reshape(-1, x.shape[-1]) - self.usual[...]) * self.gain[...]
        values, scale = quantised(evened)
        unsigned = (values + _ZERO).astype(jnp.uint8)
        wanted = jnp.ones(len(values), bool) if self.wanted is None else self.wanted.ravel()
        panels, _, width = self.weight.shape
        like = jax.ShapeDtypeStruct((len(values), panels * width), jnp.int32)
        sums = buffer_callback(_multiply, like)(unsigned, self.weight[...], wanted)
        y = sums * scale[:, None] * self.scale[...]
        return y.reshape(*x.shape[:-1], -1) + self.bias[...]


def _in_panels(weight: jax.Array) -> jax.Array:
    """[O, I] -> [N, I, W]"""
    panels = weight.reshape(-1, math.gcd(len(weight), PANEL), weight.shape[1])
    return panels.swapaxes(1, 2).astype(jnp.int8)


def _multiply(context: Any, *buffers: Any) -> None:
    """Fills in the wanted rows of the sums. The others hold anything, and reach no result."""
    sums, x, weight, wanted = map(np.asarray, buffers)
    if wanted.any():
        (panels,) = _session().run(None, {"x": x[wanted], "weight": weight})
        sums.reshape(len(x), len(weight), -1)[wanted] = panels.swapaxes(0, 1)


@functools.cache
def _session() -> Any:
    from onnx.parser import parse_model

    return cpu_session(parse_model(_PRODUCT).SerializeToString(), threads=_cores())


def _cores() -> int:
    """Left to itself, onnxruntime would pin its threads, and use cores that we were not given."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else math.inf
    return int(min(psutil.cpu_count(logical=False) or 1, allowed))


class ExactLinear(nnx.Module):
    """An fp32 layer on one device."""

    def __init__(self, inputs: int, outputs: int, bias: bool = False) -> None:
        self.weight = nnx.Param(jnp.zeros((outputs, inputs)))
        self.bias = nnx.Param(jnp.zeros(outputs)) if bias else None

    def __call__(self, x: jax.Array) -> jax.Array:
        return x @ self.weight[...].T + (0 if self.bias is None else self.bias[...])


class ConvertingLinear(ExactLinear):
    """A call also sets `converted`, which has an `Int8Linear`'s weights for such inputs."""

    def __call__(self, x: jax.Array) -> jax.Array:
        weight, bias = self.weight[...], 0 if self.bias is None else self.bias[...]
        # A text's first token is left out, as its activations are huge and unlike any others.
        sample = x.reshape(-1, x.shape[-1])[1:]
        usual = sample.mean(axis=0)
        gain = (_floored(jnp.square(weight).mean(axis=0)) / _floored(sample.var(axis=0))) ** 0.25
        values, scale = quantised(weight / gain, in_pairs=True)
        own = {"usual": usual, "gain": gain, "bias": weight @ usual + bias}
        self.converted = nnx.data(own | {"weight": _in_panels(values), "scale": scale})
        return super().__call__(x)


def _floored(variance: jax.Array) -> jax.Array:
    """An input that hardly varies in the sample may vary in another text."""
    return variance + 0.1 * variance.mean() + 1e-12


def quantised(vectors: jax.Array, in_pairs: bool = False) -> tuple[jax.Array, jax.Array]:
    """Rotates and rounds each vector. Returns whole numbers [N, I], and the scale of each [N].

    A processor without VNNI adds two neighbouring products in 16 bits. That cannot overflow if the
    weights are rounded `in_pairs`, so that no two neighbours add up to more than 128.
    """
    size = math.gcd(vectors.shape[1], BLOCK)
    turned = (vectors.astype(jnp.float32).reshape(-1, size) @ _hadamard(size)).reshape(
        vectors.shape
    )
    largest = jnp.abs(turned).max(axis=1, initial=1e-30)
    if in_pairs:
        largest = jnp.maximum(largest, jnp.abs(turned[:, :-1:2] + turned[:, 1::2]).max(axis=1))
    return jnp.round(turned * (127 / largest[:, None])), largest / 127


def _hadamard(size: int) -> np.ndarray:
    """Returns an orthogonal matrix whose entries all have the same size. `size` is a power of 2."""
    index = np.arange(size)
    return ((-1.0) ** np.bitwise_count(index[:, None] & index) / size**0.5).astype(np.float32)
