"""Measures how fast a run goes: its FLOPs, its share of the devices' peak, and profiler traces."""

import functools
import logging
import time
import timeit
from collections.abc import Container, Generator, Iterable
from contextlib import nullcontext
from itertools import groupby
from pathlib import Path
from typing import Literal, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.typing import DTypeLike

from swm_jax.models.qwen.architecture import Architecture
from swm_jax.models.qwen.network import Network
from swm_jax.models.qwen.packing import Work

log = logging.getLogger(__name__)

Pass = Literal["forward", "lora", "full"]

TRACED_STEPS = 3
STEPS_BEFORE_TRACE = 10  # The first steps are slower, while the devices warm up.

T = TypeVar("T")

# These are the makers' figures for dense bf16 matrix products, in TFLOP/s. The first name that
# matches the device is used.
RATED = {
    "NVIDIA A100": 312,
    "H100 80GB HBM3": 989,
    "H100 NVL": 835,
    "H100 PCIe": 756,
    "H200 NVL": 835,
    "NVIDIA H200": 989,
    "TPU v4": 275,
    "TPU v5 lite": 197,
    "TPU v5": 459,
    "TPU v6 lite": 918,
}


def model_flops(arch: Architecture, work: Work, kind: Pass) -> float:
    """Counts the FLOPs that the work needs, leaving out padding and recomputation."""
    queries = arch.num_attention_heads * arch.head_dim
    keys_and_values = 2 * arch.hidden_size * arch.num_key_value_heads * arch.head_dim
    rest = arch.hidden_size * (2 * queries + 3 * arch.intermediate_size)
    layers = arch.num_hidden_layers
    # The last layer computes keys and values for all tokens, and the rest only for each prompt's
    # last token.
    weights = work.real_tokens * (layers * keys_and_values + (layers - 1) * rest)
    weights += work.prompts * rest
    attention = 2 * queries * ((layers - 1) * work.keys + work.prompt_tokens)
    # A matrix product has two operands, and the gradient of each costs as much as the product
    # itself. With LoRA, the frozen weights need no gradient.
    passes = {"forward": (1, 1), "lora": (2, 3), "full": (3, 3)}[kind]
    return 2.0 * (passes[0] * weights + passes[1] * attention)


def peak_flops(device: jax.Device, dtype: DTypeLike) -> float:
    """Returns a device's peak FLOP/s: the maker's figure if we know it, or else a measured one."""
    rated = [tflops for name, tflops in RATED.items() if name in device.device_kind]
    if rated and dtype == jnp.bfloat16:
        return rated[0] * 1e12
    return measured_peak(device, jnp.dtype(dtype))


@functools.cache
def measured_peak(device: jax.Device, dtype: jnp.dtype, repeats: int = 8) -> float:
    """Times a few large matrix products, and returns the FLOP/s of the fastest."""
    size = 1024 if device.platform == "cpu" else 8192
    values = np.random.default_rng(0).standard_normal((size, size), np.float32)
    matrix = jax.device_put(values.astype(dtype), device)
    multiply = jax.jit(functools.partial(jnp.matmul, precision="highest"))
    # The first call includes the compilation.
    seconds = timeit.repeat(
        lambda: multiply(matrix, matrix).block_until_ready(), number=1, repeat=1 + repeats
    )
    return 2 * size**3 / min(seconds)


class Speedometer:
    def __init__(self, network: Network, mesh: Mesh, kind: Pass | None = None) -> None:
        self._arch = network.model.arch
        self._pass: Pass = kind or ("lora" if network.lora else "full")
        each = peak_flops(mesh.local_devices[0], network.model.dtype)
        log.info("Utilisation (MFU) is measured against %.3g TFLOP/s on each device.", each / 1e12)
        self._peak = each * mesh.size

    def read(self, work: Work, seconds: float) -> dict[str, float]:
        """Returns the figures to log for `work`, which took this long."""
        return {
            "tokens": work.real_tokens,
            "tokens_per_second": work.real_tokens / seconds,
            "mfu": model_flops(self._arch, work, self._pass) / seconds / self._peak,
            "padding": work.padding,
        }


class Stopwatch:
    """Tells where a command's time went."""

    def __init__(self, began: float | None = None) -> None:
        """`began` is the Unix time at which the process started, if its start is to be counted."""
        self.seconds = {"starting": max(0, time.time() - began)} if began else {}
        self._last = time.perf_counter()

    def lap(self, activity: str) -> None:
        """Puts the time since the last lap down to this activity."""
        before, self._last = self._last, time.perf_counter()
        self.seconds[activity] = self.seconds.get(activity, 0) + self._last - before

    def __str__(self) -> str:
        parts = ", ".join(f"{activity} {s:,.1f} s" for activity, s in self.seconds.items())
        return f"{sum(self.seconds.values()):,.1f} s: {parts}"


def traced_steps(start: int, steps: int) -> range:
    """Returns the steps to profile, counted from 1, if `start` of the `steps` are done."""
    last = min(start + STEPS_BEFORE_TRACE + TRACED_STEPS, steps)
    return range(max(start, last - TRACED_STEPS) + 1, last + 1)


def traced(
    steps: Iterable[tuple[int, T]], wanted: Container[int], folder: Path
) -> Generator[tuple[int, T], None, None]:
    """Yields the numbered steps, and profiles the caller's work on those that are `wanted`."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0  # Tracing Python would slow the host and clutter the trace.
    for is_wanted, run in groupby(steps, lambda step: step[0] in wanted):
        if is_wanted:
            log.info("Writing a profiler trace to %s.", folder)
        with jax.profiler.trace(folder, profiler_options=options) if is_wanted else nullcontext():
            yield from run
