"""Where arrays live. Rows are split over all devices, and weights over the `fsdp` axis."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jax.typing import DTypeLike

from swm_jax.errors import SwmError
from swm_jax.inputs.packing import Rows

BY_ROW = P(("data", "fsdp"))


def make_mesh(replicas: int = 1, devices: Sequence[jax.Device] | None = None) -> Mesh:
    """A mesh on which each of `replicas` groups of devices shares one copy of the weights."""
    devices = devices or jax.devices()
    if len(devices) % replicas:
        raise SwmError(f"Must divide the number of devices, {len(devices)}.", field="replicas")
    # With explicit axes, gradients and Adam moments inherit their weight's sharding.
    return jax.make_mesh(
        (replicas, len(devices) // replicas),
        ("data", "fsdp"),
        axis_types=(AxisType.Explicit, AxisType.Explicit),
        devices=devices,
    )


def compute_dtype(setting: str = "auto") -> jnp.dtype:
    if setting == "auto":
        setting = "float32" if jax.default_backend() == "cpu" else "bfloat16"
    return jnp.dtype(setting)


def weight_sharding(shape: tuple[int, ...], stacked: bool, mesh: Mesh) -> NamedSharding:
    """Splits a matrix along its last axis that divides evenly. Vectors are too small to bother."""
    axes = range(int(stacked), len(shape))
    even = [axis for axis in axes if shape[axis] % mesh.shape["fsdp"] == 0]
    if len(axes) < 2 or not even:
        return NamedSharding(mesh, P())
    return NamedSharding(mesh, P(*[None] * even[-1], "fsdp"))


def gathered(array: jax.Array, dtype: DTypeLike) -> jax.Array:
    """The whole array on every device. The cast comes first, so that bf16 is what travels."""
    return jax.sharding.reshard(array.astype(dtype), P())


def shard_rows(rows: Rows, mesh: Mesh) -> Rows:
    return jax.device_put(rows, NamedSharding(mesh, BY_ROW))
