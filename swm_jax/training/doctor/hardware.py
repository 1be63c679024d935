"""Checks that the devices compute correctly: alone, together, and in the attention kernel."""

import os
import timeit
from collections import Counter
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding

from swm_jax.models.qwen import attention, hosts
from swm_jax.models.qwen.sharding import BY_ROW, einsum, gathered, on_own_rows, placed
from swm_jax.training.config import TrainConfig
from swm_jax.training.doctor.results import CheckResult, passed, skipped
from swm_jax.training.fit import preflight
from swm_jax.training.fit.needs import Needs
from swm_jax.training.fit.preflight import GIB, Unfit

DEVICE_FILES = Path("/dev")
LINKS_REMEDY = (
    "Run again with NCCL_DEBUG=INFO to see why. On one machine, try NCCL_P2P_DISABLE=1, and give a "
    "container more shared memory (--shm-size). Between machines, set NCCL_SOCKET_IFNAME to the "
    "network that they share."
)


def check_devices(config: TrainConfig, mesh: Mesh) -> CheckResult:
    preflight.check_accelerator(config, mesh)
    has_gpu = any(DEVICE_FILES.glob("nvidia[0-9]*"))
    if has_gpu and not preflight.on_accelerator() and os.getenv("JAX_PLATFORMS") != "cpu":
        raise Unfit(
            "This machine has an NVIDIA GPU, but JAX sees no accelerator.",
            f"{preflight.accelerator_remedy()} To check the CPU instead, set JAX_PLATFORMS=cpu.",
        )
    if preflight.on_accelerator() and preflight.has_two_cudas():
        raise Unfit(preflight.TWO_CUDAS, preflight.TWO_CUDAS_REMEDY)
    if config.starts_as_reader and jax.process_count() > 1:
        raise Unfit('The head "reader" trains on one host.', "Start only one.")

    # Products of small whole numbers are exact in every type that a device may use for them.
    a, b = np.random.default_rng(0).integers(-4, 5, (2, 256, 256)).astype(np.float32)
    for device in mesh.local_devices:
        if not np.array_equal(einsum("IJ,JK->IK", *jax.device_put((a, b), device)), a @ b):
            raise Unfit(f"{device} multiplies wrongly.", "Leave it out, or use another machine.")
    kinds = Counter(device.device_kind for device in mesh.devices.flat)
    names = " and ".join(f"{count} × {kind}" for kind, count in kinds.items())
    note = "" if preflight.on_accelerator() else " JAX sees no accelerator."
    return passed(
        f"JAX {jax.__version__} computes on {names}, in {jax.process_count()} process(es).{note}",
        platform=jax.default_backend(),
        devices=mesh.size,
        jax=jax.__version__,
    )


def check_collectives(mesh: Mesh) -> CheckResult:
    """Runs each kind of exchange that a step uses, and compares its result with NumPy's."""
    if (count := mesh.size) == 1:
        return skipped("There is only one device.")
    axes, by_row = mesh.axis_names, NamedSharding(mesh, BY_ROW)
    x = np.random.default_rng(0).integers(0, 100, (count, count, 128)).astype(np.float32)
    # Each function gets one device's x[i], and must return its row of the expected array.
    cases = {
        "all-gather": (lambda own: jax.lax.all_gather(own[0], axes), [x[:, 0]] * count),
        "all-reduce": (lambda own: jax.lax.psum(own, axes), [x.sum(0)] * count),
        "reduce-scatter": (lambda own: jax.lax.psum_scatter(own, axes), x.sum(0)),
        "all-to-all": (lambda own: jax.lax.all_to_all(own, axes, 0, 0), x.swapaxes(0, 1)),
    }
    for name, (function, expected) in cases.items():
        with jax.set_mesh(mesh):
            result = jax.jit(on_own_rows(lambda own, f=function: f(own[0])[None]))(
                placed(x, by_row)
            )
        if not np.array_equal(hosts.to_host(result), expected):
            raise Unfit(f"The {name} gave wrong values.", LINKS_REMEDY)

    size = 2**27 if preflight.on_accelerator() else 2**20  # A layer has about so many weights.
    weights = placed(np.zeros((count, size // count), jnp.bfloat16), by_row)
    gather = jax.jit(lambda x: gathered(x, x.dtype))
    with jax.set_mesh(mesh):  # The first call includes the compilation.
        seconds = timeit.repeat(lambda: gather(weights).block_until_ready(), number=1, repeat=4)
    speed = weights.nbytes / min(seconds) / 1e9
    return passed(
        f"Every exchange is exact ({', '.join(cases)}). A device gathers {speed:.3g} GB/s.",
        gather_gb_per_second=speed,
    )


def check_attention(needs: Needs) -> CheckResult:
    if needs.config.starts_as_reader:
        return skipped("The reader packs no rows, so it uses no attention kernel.")
    blueprint, lengths = needs.blueprint, sorted(needs.config.packing.row_lengths)
    device = needs.mesh.local_devices[0]
    kernel = attention.wanted_kernel(blueprint.dtype, device)
    heads = attention.heads_of(blueprint.arch)
    try:
        error = attention.try_kernel(kernel, heads, blueprint.dtype, device, lengths)
    except attention.KernelError as fault:
        remedy = "Reinstall JAX with the `cuda` or `tpu` extra, and check the driver."
        if kernel == "xla":
            remedy += " Do not train here until this check passes."
        else:
            remedy += (
                " Until then, training falls back to the XLA kernel, which may be slower. "
                f"Set {attention.VARIABLE}=xla to choose that kernel, and to check it."
            )
        raise Unfit(f"The {kernel} kernel failed: {fault}.", remedy) from None
    return passed(
        f"The {kernel} kernel's values and gradients are within a relative {error:.1g} of NumPy's, "
        f"on rows of {', '.join(map(str, lengths))} tokens.",
        kernel=kernel,
        row_lengths=lengths,
        relative_error=error,
    )


def check_device_memory(needs: Needs) -> CheckResult:
    preflight.check_accelerator(needs.config, needs.mesh, needs.blueprint)
    needed, remat, what = preflight.check_state(needs), needs.blueprint.remat, "The weights take"
    if not needs.config.starts_as_reader:
        remat, needed = preflight.check_step(needs)
        how = "recomputes its layers" if remat else "keeps its activations"
        what = f"The largest step {how}, and compiles to"
    capacity = preflight.device_bytes()
    return passed(
        f"{what} {needed / GIB:.1f} of each device's {capacity / GIB:.1f} GiB.",
        needed_gib=needed / GIB,
        capacity_gib=capacity / GIB,
        remat=remat,
    )
