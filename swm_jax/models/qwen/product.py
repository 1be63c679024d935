"""Matrix products. Axes: R rows, T tokens, I inputs, O outputs."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec as P

from swm_jax.models.qwen.sharding import gathered


def einsum(subscripts: str, a: jax.Array, b: jax.Array, **options: Any) -> jax.Array:
    """Accelerators round the operands of fp32 products unless told not to."""
    precision = "highest" if a.dtype == jnp.float32 else None
    return jnp.einsum(subscripts, a, b, precision=precision, **options)


def product(x: jax.Array, weight: jax.Array) -> jax.Array:
    """[R, T, I] and [O, I] to [R, T, O]."""
    outputs, inputs = weight.shape
    # fp32 is what CPUs use. An accelerator transposes for free.
    multiply = _widen if x.dtype == jnp.float32 and outputs >= inputs else _multiply
    return multiply(x, gathered(weight, x.dtype))


def _multiply(x: jax.Array, weight: jax.Array) -> jax.Array:
    return einsum("RTI,OI->RTO", x, weight)


def _backward(arguments: tuple[jax.Array, jax.Array], dy: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For the weight's gradient a CPU transposes the first operand, slowly. So x goes first."""
    x, weight = arguments
    transposed = einsum("RTI,RTO->IO", x, dy, out_sharding=P())
    # Without the barrier, the compiler would swap the operands back.
    return einsum("RTO,OI->RTI", dy, weight), jax.lax.optimization_barrier(transposed).T


_widen = jax.custom_vjp(_multiply)
_widen.defvjp(lambda x, weight: (_multiply(x, weight), (x, weight)), _backward)
