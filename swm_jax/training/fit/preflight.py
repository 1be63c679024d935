"""Compares a run's needs with this machine, and refuses a run that will not fit."""

import logging
import math
import os
import shutil
from dataclasses import replace
from importlib.metadata import distributions
from pathlib import Path

import huggingface_hub
import jax
from jax.sharding import Mesh

from swm_jax.environment import has_cuda_plugin
from swm_jax.models.qwen import hosts
from swm_jax.models.qwen.decoder import Lora
from swm_jax.models.qwen.folder import WEIGHT_FILES
from swm_jax.models.qwen.network import Blueprint
from swm_jax.support.errors import Location, SwmError
from swm_jax.support.hub import download_size
from swm_jax.training import checkpoints
from swm_jax.training.compiling import ACCELERATOR_SHARE, CPU_SHARE, compiled_learner, state_bytes
from swm_jax.training.config import TrainConfig
from swm_jax.training.fit import host_memory
from swm_jax.training.fit.needs import Needs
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


def check(config: TrainConfig, workdir: Path, mesh: Mesh) -> None:
    """Refuses a run that does not fit the devices, the host or the disk, and says what would.

    This compiles nothing. A run checks its step's own memory when it compiles that.
    """
    needs = check_memory(config, mesh)
    hosts.on_first(
        lambda: check_disk(needs, workdir, download_size(config.backbone, WEIGHT_FILES) or 0)
    )


def check_memory(config: TrainConfig, mesh: Mesh) -> Needs:
    processes = hosts.on_this_machine()
    with hosts.together():
        needs = Needs(config, make_blueprint(config), mesh)
        check_state(needs)
        check_accelerator(config, mesh, needs.blueprint)
        if on_accelerator() and has_two_cudas():
            log.warning("%s %s", TWO_CUDAS, TWO_CUDAS_REMEDY)
        allowed = host_memory.allowance()
        # A run on a CPU can swap. Pinned memory cannot, and a cgroup kills what goes over.
        if on_accelerator() or allowed.cgroup:
            check_host(needs, allowed, processes)
    return needs


def check_accelerator(config: TrainConfig, mesh: Mesh, blueprint: Blueprint | None = None) -> None:
    """Refuses a large model on a CPU, where a run on a node with broken CUDA would take weeks.

    This fetches nothing, so it can come first. If the backbone's shape is unknown until its files
    are read, the question is left to `check`.
    """
    if on_accelerator() or not config.preflight or not (blueprint or is_known(config.backbone)):
        return
    needs = Needs(config, blueprint or make_blueprint(config), mesh)
    if needs.merged_parameters > MAX_CPU_PARAMETERS:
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


def check_state(needs: Needs) -> int:
    """Returns `state_bytes`, if a device has room for that."""
    if (state := state_bytes(needs.blueprint, needs.mesh)) > device_bytes():
        raise _too_large("at least", state, needs.blueprint, needs.mesh)
    return state


def check_step(needs: Needs) -> tuple[bool, int]:
    """Compiles the step for the longest rows, and refuses it if a device has no room for it.

    Returns whether it recomputes its layers, and one device's peak memory.
    """
    blueprint, mesh = needs.blueprint, needs.mesh
    learner, peak = compiled_learner(needs.config, blueprint, mesh, room_for_activations())
    check_peak(peak, blueprint, mesh)
    return learner.network.model.remat, peak


def check_peak(peak: int, blueprint: Blueprint, mesh: Mesh) -> None:
    if peak > device_bytes():
        raise _too_large("about", peak, blueprint, mesh)


def room_for_activations() -> float:
    """Returns the bytes that a step may take on a device before it must recompute its layers."""
    return (ACCELERATOR_SHARE if on_accelerator() else CPU_SHARE) * device_bytes()


def check_host(needs: Needs, allowed: host_memory.Allowance, processes: int) -> int:
    """Returns the least memory that a machine with so many processes needs, if it has that."""
    copy = copy_bytes(needs, processes)
    needed = resident_bytes(needs, processes) + copy
    ample = math.ceil(1.5 * needed / GIB)  # Writing, reading and the export need buffers as well.
    if needed > allowed.size:
        is_frozen = needs.blueprint.frozen == "backbone"
        lora = "" if is_frozen else ", LoRA (--config.network.lora_rank=16)"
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


def resident_bytes(needs: Needs, processes: int) -> int:
    """Returns the least that a machine's processes hold in its memory between checkpoints."""
    state = 0 if on_accelerator() else state_bytes(needs.blueprint, needs.mesh)
    return processes * (PROCESS_BYTES + state * len(needs.mesh.local_devices))


def copy_bytes(needs: Needs, processes: int) -> int:
    """Returns one machine's share of a checkpoint. From a GPU, Orbax copies it to pinned memory."""
    return needs.checkpoint * processes * len(needs.mesh.local_devices) // needs.mesh.size


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def device_bytes() -> int:
    """Returns the memory that JAX may use on one device. CPU devices share the host's memory."""
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    return limit or host_memory.allowance().size // jax.local_device_count()


def _too_large(how: str, needed: int, blueprint: Blueprint, mesh: Mesh) -> Unfit:
    capacity = device_bytes()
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


def check_disk(needs: Needs, workdir: Path, download: int) -> dict[Path, int]:
    remedy = (
        f"A checkpoint takes {needs.checkpoint / 1e9:.1f} GB. Make room, move --workdir or "
        "HF_HOME, or use LoRA."
    )
    return check_room("This run", workdir, needs.disk - held(workdir), download, remedy)


def check_room(who: str, folder: Path, size: int, download: int, remedy: str) -> dict[Path, int]:
    """Returns the bytes to add to each disk, if the folder's and the hub's cache's have room."""
    folder, cache = _nearest(folder), _nearest(Path(huggingface_hub.constants.HF_HUB_CACHE))
    needed = {folder: size + download}
    if download and folder.stat().st_dev != cache.stat().st_dev:
        needed = {folder: size, cache: download}
    for place, more in needed.items():
        if more > (free := shutil.disk_usage(place).free):
            raise Unfit(
                f"{who} needs {more / 1e9:,.1f} GB more on this disk, which has {free / 1e9:,.1f} "
                "free.",
                remedy,
                place,
            )
    return needed


def held(workdir: Path) -> int:
    """Returns the bytes of a stopped run's checkpoints, which its new ones will replace."""
    files = (workdir / checkpoints.FOLDER).rglob("*")
    return sum(path.stat().st_size for path in files if path.is_file())


def _nearest(path: Path) -> Path:
    """Returns the path, or the nearest folder above it that exists."""
    return next(folder for folder in (path, *path.resolve().parents) if folder.exists())
