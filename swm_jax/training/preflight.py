"""Works out the memory and the disk that a run needs, and refuses a run that will not fit.

All of this uses only the shapes of the weights, so it happens before any are downloaded.
"""

import logging
import math
import os
import shutil
from dataclasses import replace
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from swm_jax.environment import has_cuda_plugin
from swm_jax.models.qwen import hosts
from swm_jax.models.qwen.decoder import Lora
from swm_jax.models.qwen.network import Blueprint, in_lora, merge_weights
from swm_jax.models.qwen.packing import Layout, pack
from swm_jax.models.qwen.scoring import UNLIFTED, forward
from swm_jax.models.qwen.sharding import shard_rows
from swm_jax.support.errors import Location, SwmError
from swm_jax.support.files import as_path
from swm_jax.training import checkpoints, host_memory
from swm_jax.training.compiling import (
    ACCELERATOR_SHARE,
    CPU_SHARE,
    compiled_learner,
    peak_bytes,
    per_device,
    state_bytes,
)
from swm_jax.training.config import TrainConfig
from swm_jax.training.step import is_known, make_blueprint

log = logging.getLogger(__name__)


GIB = 2**30
# The advice in an error assumes that the weights, gradients and moments may fill this share of a
# device. The rest is left for activations.
STATE_SHARE = 0.6
MAX_CPU_PARAMETERS = 2e9
PROCESS_BYTES = GIB  # Python, JAX and the compiler take at least this much in each process.
TWO_CUDAS = "cuDNN is installed for both CUDA 12 and 13, and one has replaced the other's files."
TWO_CUDAS_REMEDY = (
    "PyTorch brings CUDA 13, so make a new environment with `pip install '.[cuda13,baselines]'`, "
    "or one without PyTorch."
)


class Unfit(SwmError):
    """A fault of the machine. `swm doctor` shows the problem and its remedy apart."""

    def __init__(self, problem: str, remedy: str, file: Location | None = None) -> None:
        super().__init__(
            f"{problem} {remedy} --config.preflight=False skips this check.", file=file
        )
        self.problem, self.remedy = f"{file}: {problem}" if file else problem, remedy


def check(config: TrainConfig, transitions: int, workdir: Path, mesh: Mesh) -> None:
    """Refuses a run that does not fit the devices, the host or the disk, and says what would.

    This compiles nothing. A run checks its step's own memory when it compiles that.
    """
    processes = hosts.on_this_machine()
    with hosts.together():
        blueprint = make_blueprint(config)
        check_state(blueprint, mesh)
    hosts.on_first(lambda: check_disk(config, blueprint, transitions, workdir, mesh))
    with hosts.together():
        check_accelerator(config, mesh, blueprint)
        if on_accelerator() and has_two_cudas():
            log.warning("%s %s", TWO_CUDAS, TWO_CUDAS_REMEDY)
        allowed = host_memory.allowance()
        # A run on a CPU can swap. Pinned memory cannot, and a cgroup kills what goes over.
        if on_accelerator() or allowed.cgroup:
            check_host(blueprint, mesh, allowed, processes)


def check_accelerator(config: TrainConfig, mesh: Mesh, blueprint: Blueprint | None = None) -> None:
    """Refuses a large model on a CPU, where a run on a node with broken CUDA would take weeks.

    This fetches nothing, so it can come first. If the backbone's shape is unknown until its files
    are read, the question is left to `check`.
    """
    if on_accelerator() or not config.preflight or not (blueprint or is_known(config.backbone)):
        return
    if merged_parameters(blueprint or make_blueprint(config), mesh) > MAX_CPU_PARAMETERS:
        raise Unfit(
            f"JAX sees no accelerator (no GPU or TPU), and {config.backbone} is too large for a "
            "CPU.",
            f"{accelerator_remedy()} On a CPU, use a config such as wm_small, or try `swm demo`.",
        )


def has_two_cudas() -> bool:
    """NVIDIA's packages for CUDA 12 and 13 write the same files, so one replaces the other."""
    return all(any(distributions(name=f"nvidia-cudnn-cu{version}")) for version in (12, 13))


def accelerator_remedy() -> str:
    """Says what most likely keeps JAX from a GPU."""
    for name, hiding in {"JAX_PLATFORMS": ["cpu"], "CUDA_VISIBLE_DEVICES": ["", "-1"]}.items():
        if os.environ.get(name) in hiding:
            return f"Unset {name}, which hides any GPU."
    if has_two_cudas():
        return f"{TWO_CUDAS} {TWO_CUDAS_REMEDY}"
    if has_cuda_plugin():
        return (
            "JAX's CUDA plugin is installed, so check that `nvidia-smi` lists a GPU, that the job "
            "asked for one, and that LD_LIBRARY_PATH names no other CUDA."
        )
    return "Install JAX's plugin with `pip install '.[cuda]'`, or '.[tpu]'."


def check_state(blueprint: Blueprint, mesh: Mesh) -> int:
    """Returns `state_bytes`, if a device has room for that."""
    if (state := state_bytes(blueprint, mesh)) > device_bytes():
        raise _too_large("at least", state, device_bytes(), blueprint, mesh)
    return state


def check_step(config: TrainConfig, blueprint: Blueprint, mesh: Mesh) -> tuple[Blueprint, int]:
    """Compiles the step for the longest rows, and refuses it if a device has no room for it.

    Returns the blueprint with `remat` settled, and one device's peak memory.
    """
    learner, peak = compiled_learner(config, blueprint, mesh, room_for_activations())
    check_peak(peak, blueprint, mesh)
    return replace(blueprint, remat=learner.network.model.remat), peak


def check_peak(peak: int, blueprint: Blueprint, mesh: Mesh) -> None:
    if peak > device_bytes():
        raise _too_large("about", peak, device_bytes(), blueprint, mesh)


def room_for_activations() -> float:
    """Returns the bytes that a step may take on a device before it must recompute its layers."""
    return (ACCELERATOR_SHARE if on_accelerator() else CPU_SHARE) * device_bytes()


def check_host(
    blueprint: Blueprint, mesh: Mesh, allowed: host_memory.Allowance, processes: int
) -> int:
    """Returns the least memory that a machine with so many processes needs, if it has that."""
    copy = copy_bytes(blueprint, mesh, processes)
    needed = resident_bytes(blueprint, mesh, processes) + copy
    ample = math.ceil(1.5 * needed / GIB)  # Writing, reading and the export need buffers as well.
    if needed > allowed.size:
        lora = "" if blueprint.frozen == "backbone" else ", LoRA (--config.network.lora_rank=16)"
        more = f"Use a machine with {ample} GiB free"
        if allowed.cgroup:
            more = f"Raise the limit, as with Slurm's --mem={ample}G or Docker's --memory={ample}g"
        raise Unfit(
            f"This run needs at least {needed / GIB:.1f} GiB of this machine's memory, and "
            f"{allowed}. Each checkpoint is copied there before it is written, which takes "
            f"{copy / GIB:.1f} GiB.",
            f"{more}, or use more machines{lora} or a smaller config.",
            allowed.cgroup,
        )
    if 1.5 * needed > allowed.size:
        log.warning("This run may need %d GiB of this machine's memory, and %s.", ample, allowed)
    return needed


def resident_bytes(blueprint: Blueprint, mesh: Mesh, processes: int) -> int:
    """Returns the least that a machine's processes hold in its memory between checkpoints."""
    state = 0 if on_accelerator() else state_bytes(blueprint, mesh) * len(mesh.local_devices)
    return processes * (PROCESS_BYTES + state)


def copy_bytes(blueprint: Blueprint, mesh: Mesh, processes: int) -> int:
    """Returns one machine's share of a checkpoint. From a GPU, Orbax copies it to pinned memory."""
    return checkpoint_bytes(blueprint, mesh) * processes * len(mesh.local_devices) // mesh.size


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def device_bytes() -> int:
    """Returns the memory that JAX may use on one device. CPU devices share the host's memory."""
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    return limit or host_memory.allowance().size // jax.local_device_count()


def _too_large(how: str, needed: int, capacity: int, blueprint: Blueprint, mesh: Mesh) -> Unfit:
    state, room = state_bytes(blueprint, mesh), STATE_SHARE * capacity
    remedies = []
    if state <= room:
        remedies.append("shorter packing.row_lengths, with network.remat on auto")
    if mesh.shape["data"] > 1:
        remedies.append("fewer replicas")
    if state > room:  # Suggest a power of two, because that divides every weight evenly.
        devices = 2 ** math.ceil(math.log2(state * mesh.shape["fsdp"] / room))
        remedies.append(f"{devices * mesh.shape['data']} devices like these")
    adapted = replace(blueprint, frozen="backbone", lora=Lora(16, 1.0))
    if blueprint.frozen != "backbone" and state_bytes(adapted, mesh) < capacity:
        remedies.append("LoRA (--config.network.lora_rank=16)")
    return Unfit(
        f"This run needs {how} {needed / GIB:.1f} GiB on each of its {mesh.size} devices, which "
        f"have {capacity / GIB:.1f} GiB.",
        f"Try {'; '.join(remedies)}; or a smaller config. `swm plan` gives the figures.",
    )


def check_disk(
    config: TrainConfig, blueprint: Blueprint, transitions: int, workdir: Path, mesh: Mesh
) -> dict[Path, int]:
    """Returns the bytes that the run will add to each disk, if they all have room for that."""
    # This is an estimate from above, since an epoch may leave some transitions out.
    steps = config.max_steps or config.epochs * transitions / config.batch_size
    kept = min(checkpoints.MOST_ON_DISK, config.validations(math.ceil(steps)))
    each = checkpoint_bytes(blueprint, mesh)
    fullest = disk_bytes(blueprint, mesh, config.export_dtype, kept)
    needed = {workdir: fullest - _size(workdir / checkpoints.FOLDER)}

    if not as_path(config.backbone).is_dir():
        hub = Path(huggingface_hub.constants.HF_HUB_CACHE)
        fetched = _size(hub / f"models--{config.backbone.replace('/', '--')}" / "snapshots")
        download = max(0, export_bytes(blueprint, mesh, "bfloat16") - fetched)
        hub = next(folder for folder in (hub, *hub.parents) if folder.exists())
        same_disk = hub.stat().st_dev == workdir.stat().st_dev
        needed |= {workdir: needed[workdir] + download} if same_disk else {hub: download}

    for folder, size in needed.items():
        if size > (free := shutil.disk_usage(folder).free):
            raise Unfit(
                f"This run needs {size / 1e9:.1f} GB more on this disk, which has {free / 1e9:.1f} "
                f"free. A checkpoint takes {each / 1e9:.1f} GB.",
                "Make room, move --workdir or HF_HOME, or use LoRA.",
                folder,
            )
    return needed


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def forecast_bytes(blueprint: Blueprint, mesh: Mesh, row_length: int) -> int:
    """Returns one device's peak memory while one model runs and a second one is loaded."""
    graph, shapes = replace(blueprint, frozen="backbone", lora=None, remat=False).outline(mesh)
    rows = pack([np.zeros(row_length, np.int32)], Layout(mesh.size, (row_length,))).rows
    with jax.set_mesh(mesh):
        lowered = forward.lower(merge_weights(graph, shapes), shard_rows(rows, mesh))
    # A CPU would make an fp32 copy of the weights, which no accelerator does. The option prevents
    # that copy, so that it is not counted.
    options: Any = UNLIFTED if mesh.devices.flat[0].platform == "cpu" else None
    return peak_bytes(lowered.compile(options)) + per_device(shapes)


def checkpoint_bytes(blueprint: Blueprint, mesh: Mesh) -> int:
    """Returns the size of a checkpoint: each trainable weight and its two moments, in fp32."""
    return 12 * trainable_parameters(blueprint, mesh)


def export_bytes(blueprint: Blueprint, mesh: Mesh, dtype: str) -> int:
    return jnp.dtype(dtype).itemsize * merged_parameters(blueprint, mesh)


def disk_bytes(blueprint: Blueprint, mesh: Mesh, export_dtype: str, checkpoints: int) -> int:
    """Returns the peak size of a workdir that holds up to this many checkpoints at once."""
    each = checkpoint_bytes(blueprint, mesh)
    # By the time of the export, only the best and the latest are left.
    exported = min(checkpoints, 2) * each + export_bytes(blueprint, mesh, export_dtype)
    return max(checkpoints * each, exported)


def trainable_parameters(blueprint: Blueprint, mesh: Mesh) -> int:
    _, shapes = blueprint.outline(mesh)
    return sum(w.size for name, w in shapes.items() if not blueprint.is_frozen(name))


def merged_parameters(blueprint: Blueprint, mesh: Mesh) -> int:
    """Counts the parameters of an export, in which any adapters have been merged."""
    _, shapes = blueprint.outline(mesh)
    return sum(w.size for name, w in shapes.items() if not in_lora(name))
