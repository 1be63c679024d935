"""Estimates a run's memory, disk, tokens and time, without the weights or the accelerators."""

import logging
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from jax.sharding import Mesh
from tokenizers import Regex, Tokenizer, models, pre_tokenizers, trainers

from swm_jax.corpus import swm_bench
from swm_jax.models.qwen.batches import training_batches, work_of
from swm_jax.models.qwen.folder import ModelFolder
from swm_jax.models.qwen.network import Blueprint
from swm_jax.models.qwen.scoring import scoring_layout
from swm_jax.models.qwen.tokens import load_tokenizer
from swm_jax.support.errors import SwmError
from swm_jax.support.files import as_path
from swm_jax.training import checkpoints, gpus, preflight
from swm_jax.training.compiling import ACCELERATOR_SHARE, compiled_learner, state_bytes
from swm_jax.training.config import TrainConfig
from swm_jax.training.inheritance import with_inherited
from swm_jax.training.objectives import make_course
from swm_jax.training.overhead import compiled_shapes, overhead
from swm_jax.training.preflight import GIB
from swm_jax.training.rates import DISK_RATE, DOWNLOAD_RATE
from swm_jax.training.row_lengths import SAMPLED_STEPS, with_few_lengths
from swm_jax.training.speed import model_flops
from swm_jax.training.splits import Splits, read_splits
from swm_jax.training.step import is_known, make_blueprint, make_layout

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

_PIECE = r" ?[A-Za-z]{1,8}|[\s\S]"  # Each match is about as long as one of Qwen's tokens.


@dataclass(frozen=True)
class Plan:
    """What a run would need. The figures from `steps` on need the data, and are None without it."""

    backbone: str
    devices: int
    compiled_for: str  # The platform whose compiler gave the memory figures.
    dtype: str
    parameters: int
    trainable_parameters: int
    state_gib_per_device: float
    gib_per_device: float  # The peak during the largest possible step.
    forecast_gib_per_device: float  # The peak while forecasting with two models of this size.
    checkpoint_gb: float
    disk_gb: float
    gpu: str
    usable_gib_per_device: float  # The part of that card's memory that JAX may use.
    fits: bool  # Whether the largest possible step needs no more than that.
    remat: bool  # Whether that step recomputes its layers.
    compiled_shapes: int  # The number of row lengths for which the run compiles its step.
    steps: int | None = None
    tokens: int | None = None  # The tokens of the whole run, without padding.
    tokens_estimated: bool | None = None  # Whether a stand-in tokenizer counted the tokens.
    padding: float | None = None
    # The most that the run writes, which it does if each validation is the best so far.
    checkpoint_gb_written: float | None = None
    hours: float | None = None  # The whole run's time, of which the rest are the parts.
    training_hours: float | None = None
    validating_hours: float | None = None
    compiling_hours: float | None = None
    downloading_hours: float | None = None
    loading_hours: float | None = None
    saving_hours: float | None = None
    exporting_hours: float | None = None

    def to_frame(self) -> "pd.DataFrame":
        """Returns the plan as one row, so that `pd.concat` can put several plans in one table."""
        import pandas as pd

        return pd.DataFrame([asdict(self)])


def make_plan(config: TrainConfig, mesh: Mesh, tflops: float, gpu: str = "a100-80") -> Plan:
    """Compiles the run's step for `mesh`, whose devices may be simulated, and measures it.

    `tflops` is the rate at which one device is assumed to do the model's useful arithmetic. Only
    the estimate of the time depends on it. `gpu` names the card whose memory the step must fit.
    """
    if config.starts_as_reader:
        raise SwmError(
            'There is no plan for the head "reader", because its steps do not run the backbone, '
            "which reads each item only once.",
            field="network.head",
        )
    usable = gpus.usable_bytes(gpu)
    # Plan for an accelerator's bf16, even when a CPU compiles it.
    if config.network.dtype == "auto":
        network = config.network.model_copy(update={"dtype": "bfloat16"})
        config = config.model_copy(update={"network": network})
    config = with_inherited(config)
    splits = _splits_if_present(config)
    blueprint = make_blueprint(config)
    _, shapes = blueprint.outline(mesh)
    disk = preflight.disk_bytes(blueprint, mesh, config.export_dtype, checkpoints.MOST_ON_DISK)
    row_length = scoring_layout(mesh, config.prompt.max_tokens).lengths[-1]
    log.info("Compiling the training step for %d simulated device(s).", mesh.size)
    learner, peak = compiled_learner(config, blueprint, mesh, ACCELERATOR_SHARE * usable)
    figures: dict[str, Any] = {
        "remat": learner.network.model.remat,
        "compiled_shapes": compiled_shapes(config),
    }
    if splits:
        figures |= _work(config, splits, blueprint, mesh, tflops)
    return Plan(
        backbone=config.backbone,
        devices=mesh.size,
        compiled_for=mesh.devices.flat[0].platform,
        dtype=config.network.dtype,
        parameters=sum(w.size for w in shapes.values()),
        trainable_parameters=preflight.trainable_parameters(blueprint, mesh),
        state_gib_per_device=state_bytes(blueprint, mesh) / GIB,
        gib_per_device=peak / GIB,
        forecast_gib_per_device=preflight.forecast_bytes(blueprint, mesh, row_length) / GIB,
        checkpoint_gb=preflight.checkpoint_bytes(blueprint, mesh) / 1e9,
        disk_gb=disk / 1e9,
        gpu=gpu,
        usable_gib_per_device=usable / GIB,
        fits=peak <= usable,
        **figures,
    )


def _splits_if_present(config: TrainConfig) -> Splits | None:
    """Returns None if reading would fetch the paper's data. Any other missing file is an error."""
    absent = any(map(swm_bench.hub_address, (*config.data.train, *config.data.valid)))
    return None if absent else read_splits(config.data)


def _work(
    config: TrainConfig, splits: Splits, blueprint: Blueprint, mesh: Mesh, tflops: float
) -> dict[str, Any]:
    """Estimates the figures that depend on the data, by packing the run's first steps."""
    estimated = is_known(config.backbone)
    if estimated:
        tokenizer = _rough_tokenizer(splits)
    else:
        tokenizer = load_tokenizer(ModelFolder(config.backbone).tokenizer_path)
    course = make_course(config, splits, tokenizer)
    config = with_few_lengths(config, course, mesh.size)
    layout = make_layout(config, mesh)
    sample = range(min(course.steps, SAMPLED_STEPS))
    steps = training_batches(course.pools, layout, config.batch_size, config.seed, sample)
    work, scale = work_of(batch for step in steps for batch in step), course.steps / len(sample)
    rate = mesh.size * tflops * 1e12
    training = (
        scale * model_flops(blueprint.arch, work, "lora" if blueprint.lora else "full") / rate
    )
    validated = (1 + config.validations(course.steps)) * len(course.valid)
    validating = model_flops(blueprint.arch, work, "forward") / rate
    validating *= validated / (len(sample) * config.batch_size)
    extra = overhead(config, blueprint, mesh, course.steps, training + validating)
    is_local = as_path(config.backbone).is_dir()
    seconds = {
        "training": training,
        "validating": validating,
        "compiling": extra.compiling,
        "downloading": 0 if is_local else extra.loading * DISK_RATE / DOWNLOAD_RATE,
        "loading": extra.loading,
        "saving": extra.saving,
        "exporting": extra.exporting,
    }
    return {
        "compiled_shapes": extra.shapes,
        "steps": course.steps,
        "tokens": round(scale * work.real_tokens),
        "tokens_estimated": estimated,
        "padding": work.padding,
        "checkpoint_gb_written": extra.written / 1e9,
        "hours": sum(seconds.values()) / 3600,
        **{f"{activity}_hours": each / 3600 for activity, each in seconds.items()},
    }


def _rough_tokenizer(splits: Splits) -> Tokenizer:
    """Builds a tokenizer that gives about as many tokens as Qwen's, and needs no download."""

    def texts() -> Iterator[str]:
        yield "0123456789"
        for transition, _, _ in splits.train:
            yield from (transition.question, transition.description or "")
            yield from (item.article for item in transition.news)

    tokenizer = Tokenizer(models.WordLevel(unk_token="\0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(_PIECE), "isolated")
    trainer = trainers.WordLevelTrainer(special_tokens=["\0"], show_progress=False)
    tokenizer.train_from_iterator(texts(), trainer)
    return tokenizer
