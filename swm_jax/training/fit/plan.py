"""A run's needs on some card, as `swm plan` gives them with no weights and no accelerators."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from tokenizers import Regex, Tokenizer, models, pre_tokenizers, trainers

from swm_jax.corpus import swm_bench
from swm_jax.models.qwen.folder import ModelFolder
from swm_jax.models.qwen.network import Blueprint, merge_weights
from swm_jax.models.qwen.packing import Layout, pack
from swm_jax.models.qwen.prompts import check_template
from swm_jax.models.qwen.scoring import UNLIFTED, forward, scoring_layout
from swm_jax.models.qwen.sharding import shard_rows
from swm_jax.models.qwen.tokens import load_tokenizer
from swm_jax.support.errors import SwmError
from swm_jax.support.files import as_path
from swm_jax.training.compiling import (
    ACCELERATOR_SHARE,
    compiled_learner,
    peak_bytes,
    per_device,
    state_bytes,
)
from swm_jax.training.config import TrainConfig
from swm_jax.training.fit import gpus
from swm_jax.training.fit.needs import Needs, compiled_shapes
from swm_jax.training.fit.preflight import GIB
from swm_jax.training.fit.rates import DOWNLOAD_RATE, Speed
from swm_jax.training.inheritance import with_inherited
from swm_jax.training.objectives import make_course
from swm_jax.training.splits import Splits, read_splits
from swm_jax.training.step import is_known, make_blueprint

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
    whole_checkpoints: int | None = None  # So many of those can be resumed from.
    weights_checkpoints: int | None = None  # The others hold only the weights.
    hours: float | None = None  # The whole run's time, of which the rest are the parts.
    training_hours: float | None = None
    validating_hours: float | None = None
    compiling_hours: float | None = None
    downloading_hours: float | None = None
    loading_hours: float | None = None
    saving_hours: float | None = None
    exporting_hours: float | None = None


def make_plan(config: TrainConfig, mesh: Mesh, tflops: float, gpu: str = "a100-80") -> Plan:
    """Compiles the run's step for `mesh`, whose devices may be simulated, and measures it.

    `tflops` is the rate that one device is assumed to sustain on rows with no padding. Only the
    estimate of the time depends on it. `gpu` names the card whose memory the step must fit.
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
    if splits := _splits_if_present(config):
        check_template(config.prompt, config.kind, (x.transition for x in splits.train))
    blueprint = make_blueprint(config)
    needs = Needs(config, blueprint, mesh)
    row_length = scoring_layout(mesh, config.prompt.max_tokens).lengths[-1]
    log.info("Compiling the training step for %d simulated device(s).", mesh.size)
    learner, peak = compiled_learner(config, blueprint, mesh, ACCELERATOR_SHARE * usable)
    figures: dict[str, Any] = {
        "remat": learner.network.model.remat,
        "compiled_shapes": compiled_shapes(config),
    }
    if splits:
        figures |= _with_data(needs, splits, Speed(mesh.size, tflops))
    return Plan(
        backbone=config.backbone,
        devices=mesh.size,
        compiled_for=mesh.devices.flat[0].platform,
        dtype=config.network.dtype,
        parameters=sum(w.size for w in needs.shapes.values()),
        trainable_parameters=needs.trainable_parameters,
        state_gib_per_device=state_bytes(blueprint, mesh) / GIB,
        gib_per_device=peak / GIB,
        forecast_gib_per_device=_forecast_bytes(blueprint, mesh, row_length) / GIB,
        checkpoint_gb=needs.checkpoint / 1e9,
        disk_gb=needs.disk / 1e9,
        gpu=gpu,
        usable_gib_per_device=usable / GIB,
        fits=peak <= usable,
        **figures,
    )


def _splits_if_present(config: TrainConfig) -> Splits | None:
    """Returns None if reading would fetch the paper's data. Any other missing file is an error."""
    absent = any(map(swm_bench.hub_address, (*config.data.train, *config.data.valid)))
    return None if absent else read_splits(config.data)


def _forecast_bytes(blueprint: Blueprint, mesh: Mesh, row_length: int) -> int:
    """Returns one device's peak memory while one model runs and a second one is loaded."""
    graph, shapes = replace(blueprint, frozen="backbone", lora=None, remat=False).outline(mesh)
    rows = pack([np.zeros(row_length, np.int32)], Layout(mesh.size, (row_length,))).rows
    with jax.set_mesh(mesh):
        lowered = forward.lower(merge_weights(graph, shapes), shard_rows(rows, mesh))
    # A CPU would make an fp32 copy of the weights, which no accelerator does. The option prevents
    # that copy, so that it is not counted.
    options: Any = UNLIFTED if mesh.devices.flat[0].platform == "cpu" else None
    return peak_bytes(lowered.compile(options)) + per_device(shapes)


def _with_data(needs: Needs, splits: Splits, speed: Speed) -> dict[str, Any]:
    backbone = needs.config.backbone
    if estimated := is_known(backbone):
        tokenizer = _rough_tokenizer(splits)
    else:
        tokenizer = load_tokenizer(ModelFolder(backbone).tokenizer_path)
    course = make_course(needs.config, splits, tokenizer)
    timing = needs.timing(course, speed)
    download = 0 if as_path(backbone).is_dir() else needs.backbone
    seconds = timing.seconds | {"downloading": download / DOWNLOAD_RATE}
    return {
        "compiled_shapes": timing.shapes,
        "steps": course.steps,
        "tokens": timing.tokens,
        "tokens_estimated": estimated,
        "padding": timing.padding,
        "checkpoint_gb_written": timing.saves.size / 1e9,
        "whole_checkpoints": timing.saves.whole,
        "weights_checkpoints": timing.saves.weights_only,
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
