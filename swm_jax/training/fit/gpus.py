"""The GPUs that a plan can be made for, and devices that stand in for them on any machine."""

import logging
import os
from collections.abc import Sequence

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import NamedSharding

from swm_jax import environment
from swm_jax.models.qwen import attention
from swm_jax.models.qwen.sharding import BY_ROW, make_mesh
from swm_jax.support.errors import SwmError
from swm_jax.training.fit.preflight import GIB

log = logging.getLogger(__name__)

# The GiB that CUDA can allocate on each card, rounded down. That is less than the card's name says.
# Of the cards with 24 GB, the L4 and the A10G have the least.
GPUS = {"a100-80": 79, "a100-40": 39, "h100": 79, "24gb": 22}

# What XLA's compiler would ask the driver about an A100. The figures are NVIDIA's, for that card
# and for compute capability 8.0.
_A100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA A100"
gpu_device_info {{
  cuda_compute_capability {{ major: 8 minor: 0 }}
  device_memory_size: {memory}
  memory_bandwidth: 1555000000000
  l2_cache_size: 41943040
  clock_rate_ghz: 1.41
  core_count: 108
  fpus_per_core: 64
  threads_per_warp: 32
  threads_per_block_limit: 1024
  threads_per_core_limit: 2048
  registers_per_block_limit: 65536
  registers_per_core_limit: 65536
  shared_memory_per_block: 49152
  shared_memory_per_block_optin: 166912
  shared_memory_per_core: 167936
  block_dim_limit_x: 2147483647
  block_dim_limit_y: 65535
  block_dim_limit_z: 65535
}}
"""


def card_bytes(gpu: str) -> int:
    if gpu not in GPUS:
        raise SwmError(f"{gpu!r} is not a card that we know. Use {', '.join(GPUS)}.", field="--gpu")
    return GPUS[gpu] * GIB


def usable_bytes(gpu: str) -> int:
    """Returns the part of a card's memory that JAX would take, with this process's variables."""
    for name in ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"):
        if share := os.environ.get(name):
            try:
                return int(float(share) * card_bytes(gpu))
            except (ValueError, OverflowError):
                raise SwmError(f"Give a share such as 0.9, not {share!r}.", field=name) from None
    return int(0.75 * card_bytes(gpu))  # This is JAX's own default.


def simulate(gpu: str, count: int) -> Sequence[jax.Device]:
    """Keeps this process off any accelerator, and returns `count` devices to compile for.

    With the CUDA plugin they are A100s that have the memory of `gpu`, and can run nothing.
    Without it they are CPUs. Call this before JAX computes anything.
    """
    memory = card_bytes(gpu)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", count)
    os.environ[attention.VARIABLE] = "xla"  # cuDNN's kernel cannot be compiled without a driver.
    if environment.has_cuda_plugin():
        try:
            return _a100s(count, memory)
        except RuntimeError as error:
            cause = str(error).splitlines()[0]
            log.warning("The CUDA plugin cannot compile here, so the CPU stands in: %s", cause)
    return jax.devices()


def _a100s(count: int, memory: int) -> Sequence[jax.Device]:
    # The cache could not load these programs, and a real run should not be given one.
    jax.config.update("jax_enable_compilation_cache", False)
    devices = topologies.get_topology_desc(
        platform="cuda", topology=f"1x1x{count}", target_config=_A100.format(memory=memory)
    ).devices
    # A small program shows at once whether the compiler has its tools, such as ptxas.
    sharding = NamedSharding(make_mesh(devices=devices), BY_ROW)
    vector = jax.ShapeDtypeStruct((count,), np.float32, sharding=sharding)
    jax.jit(jax.lax.exp).lower(vector).compile()
    return devices
