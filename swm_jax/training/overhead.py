"""Estimates the time that a run takes beside its steps, for a plan or a study."""

from typing import NamedTuple

from jax.sharding import Mesh

from swm_jax.models.qwen.network import Blueprint
from swm_jax.training import preflight
from swm_jax.training.config import TrainConfig
from swm_jax.training.rates import COMPILE_SECONDS, COMPILED_LAYER, DISK_RATE


class Overhead(NamedTuple):
    shapes: int  # The number of row lengths for which the step is compiled.
    written: int  # The most bytes of checkpoints, as when every validation is the best so far.
    compiling: float  # This and the rest are in seconds, and take no credit for overlapping.
    loading: float
    saving: float
    exporting: float

    @property
    def seconds(self) -> float:
        return self.compiling + self.loading + self.saving + self.exporting


def compiled_shapes(config: TrainConfig) -> int:
    return min(config.packing.shapes, len(set(config.packing.row_lengths)))


def overhead(
    config: TrainConfig, blueprint: Blueprint, mesh: Mesh, steps: int, seconds: float
) -> Overhead:
    """Estimates a run whose steps and validations take so many seconds."""
    whole, saves = preflight.checkpoint_bytes(blueprint, mesh), config.validations(steps)
    weights = whole // 3
    written = saves * whole
    if not config.checkpoint_every:
        lasting = seconds + saves * weights / DISK_RATE
        timed = min(steps - 1, int(lasting / (60 * config.checkpoint_minutes)))
        written = saves * weights + timed * whole
    # All layers share one program, so only a layer's size counts. A small one takes seconds.
    size = 4 * blueprint.arch.hidden_size * blueprint.arch.intermediate_size / COMPILED_LAYER
    shapes = compiled_shapes(config)
    return Overhead(
        shapes,
        written,
        # We allow as much for the update and the validation together as for one more shape.
        compiling=(shapes + 1) * COMPILE_SECONDS * min(1, 0.1 + size),
        loading=preflight.export_bytes(blueprint, mesh, "bfloat16") / DISK_RATE,
        saving=written / DISK_RATE,
        exporting=(weights + preflight.export_bytes(blueprint, mesh, config.export_dtype))
        / DISK_RATE,
    )
