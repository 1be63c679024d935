"""Works out a run's memory, disk and time from the shapes of its weights, and reads none."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import jax.numpy as jnp
from jax.sharding import Mesh

from swm_jax.models.qwen.batches import training_batches, work_of
from swm_jax.models.qwen.network import Blueprint, Weights, in_lora
from swm_jax.models.qwen.packing import Work
from swm_jax.training.checkpoints import MOST_ON_DISK
from swm_jax.training.config import TrainConfig
from swm_jax.training.fit.rates import COMPILE_SECONDS, COMPILED_LAYER, DISK_RATE, Speed
from swm_jax.training.objectives import Course
from swm_jax.training.row_lengths import SAMPLED_STEPS, with_few_lengths
from swm_jax.training.speed import Pass, model_flops
from swm_jax.training.step import make_layout


class Saves(NamedTuple):
    """The most checkpoints that a run writes, as when each validation is the best so far."""

    whole: int
    weights_only: int
    size: int  # The bytes of them all.


class Timing(NamedTuple):
    """The part of a run's needs that depends on its data."""

    tokens: int  # The tokens of the whole run, without padding.
    padding: float
    shapes: int  # The number of row lengths for which the step is compiled.
    saves: Saves
    seconds: dict[str, float]  # These go by activity, and take no credit for overlapping.


@dataclass(frozen=True)
class Needs:
    """What a run needs. Sizes are in bytes, over all devices together."""

    config: TrainConfig
    blueprint: Blueprint
    mesh: Mesh

    @cached_property
    def shapes(self) -> Weights:
        return self.blueprint.outline(self.mesh)[1]

    @property
    def trainable_parameters(self) -> int:
        return sum(w.size for name, w in self.shapes.items() if not self.blueprint.is_frozen(name))

    @property
    def merged_parameters(self) -> int:
        """The parameters of an export, in which any adapters have been merged."""
        return sum(w.size for name, w in self.shapes.items() if not in_lora(name))

    @property
    def backbone(self) -> int:
        """The weights that the run starts from, which are nearly always published in bf16."""
        return 2 * self.merged_parameters

    @property
    def weights(self) -> int:
        """A checkpoint of only the trainable weights, which are in fp32."""
        return 4 * self.trainable_parameters

    @property
    def checkpoint(self) -> int:
        """A whole checkpoint, in which each of those weights also has its two moments."""
        return 3 * self.weights

    @property
    def export(self) -> int:
        return jnp.dtype(self.config.export_dtype).itemsize * self.merged_parameters

    @property
    def finished(self) -> int:
        """The workdir at the end, when only the best and the latest checkpoint are left."""
        return min(self._most_on_disk, 2) * self.checkpoint + self.export

    @property
    def disk(self) -> int:
        """The workdir at its fullest. Any checkpoint may be whole, since a stop writes one."""
        steps = self.config.max_steps or MOST_ON_DISK + 1
        # The weights of a new best step stay beside the whole ones until the next save has ended.
        best = self.weights * (not self.config.checkpoint_every and steps > MOST_ON_DISK)
        return max(self._most_on_disk * self.checkpoint + best, self.finished)

    @property
    def _most_on_disk(self) -> int:
        # The disk is checked before the data is tokenised, so only `max_steps` shows a short run.
        steps = self.config.max_steps
        if steps and self.config.checkpoint_every:
            return min(MOST_ON_DISK, self.config.validations(steps))
        return min(MOST_ON_DISK, steps or MOST_ON_DISK)

    def timing(self, course: Course, speed: Speed) -> Timing:
        """Estimates the run's time, by packing its first steps as the run itself will."""
        config = with_few_lengths(self.config, course, speed.devices)
        rows = config.packing.rows_per_device * speed.devices
        layout = replace(make_layout(config, self.mesh), rows=rows)
        sample = range(min(course.steps, SAMPLED_STEPS))
        steps = training_batches(course.pools, layout, config.batch_size, config.seed, sample)
        work, scale = work_of(batch for step in steps for batch in step), course.steps / len(sample)

        training = scale * self.seconds(work, "lora" if self.blueprint.lora else "full", speed)
        validated = (1 + config.validations(course.steps)) * len(course.valid) / config.batch_size
        validating = validated / len(sample) * self.seconds(work, "forward", speed)
        saves, shapes = self.saves(course.steps, training + validating), compiled_shapes(config)
        # All layers share one program, so only a layer's size counts. A small one takes seconds.
        arch = self.blueprint.arch
        size = min(1, 0.1 + 4 * arch.hidden_size * arch.intermediate_size / COMPILED_LAYER)
        seconds = {
            "training": training,
            "validating": validating,
            # We allow as much for the update and the validation together as for one more shape.
            "compiling": (shapes + 1) * size * COMPILE_SECONDS,
            "loading": self.backbone / DISK_RATE,
            "saving": saves.size / DISK_RATE,
            "exporting": (self.weights + self.export) / DISK_RATE,
        }
        return Timing(round(scale * work.real_tokens), work.padding, shapes, saves, seconds)

    def seconds(self, work: Work, kind: Pass, speed: Speed) -> float:
        """Estimates the time of some rows. A token of padding takes as long as a real one."""
        flops = model_flops(self.blueprint.arch, work, kind) / (1 - work.padding)
        return flops / (speed.devices * speed.tflops * 1e12)

    def saves(self, steps: int, seconds: float) -> Saves:
        """Counts the checkpoints of a run whose steps and validations take so many seconds."""
        whole, weights_only = self.config.validations(steps), 0
        if not self.config.checkpoint_every:
            weights_only = whole
            lasting = seconds + weights_only * self.weights / DISK_RATE
            whole = min(steps - 1, int(lasting / (60 * self.config.checkpoint_minutes)))
        return Saves(whole, weights_only, whole * self.checkpoint + weights_only * self.weights)


def compiled_shapes(config: TrainConfig) -> int:
    return min(config.packing.shapes, len(set(config.packing.row_lengths)))
