"""A training run, from a config to an exported model. The same call continues a stopped run."""

import logging
import math
import time
from contextlib import closing
from pathlib import Path

from jax.sharding import Mesh

from swm_jax.errors import Location, SwmError
from swm_jax.inputs.batches import Example, Pool, training_batches
from swm_jax.inputs.packing import Layout
from swm_jax.inputs.tokens import PromptEncoder, load_tokenizer
from swm_jax.model.card import RELEASE_DATES, Card
from swm_jax.model.folder import ModelFolder, export
from swm_jax.model.network import EMBEDDINGS
from swm_jax.model.sharding import compute_dtype, make_mesh
from swm_jax.progress import progress
from swm_jax.records.times import day_of
from swm_jax.training.checkpoints import Checkpoints
from swm_jax.training.config import TrainConfig
from swm_jax.training.examples import balance, make_examples
from swm_jax.training.metrics_log import MetricsLog
from swm_jax.training.objectives import Objective, make_objective
from swm_jax.training.optimizer import learning_rate, make_optimizer
from swm_jax.training.splits import Splits, read_splits
from swm_jax.training.step import Learner

log = logging.getLogger(__name__)


def train(config: TrainConfig, workdir: Location) -> Path:
    """Trains, and exports the step with the lowest validation loss. Returns the model's folder."""
    workdir = Path(workdir)
    mesh = make_mesh(config.replicas)
    splits = read_splits(config.data)  # Before any download: bad data should fail at once.
    backbone = ModelFolder(config.backbone)
    card = _card(config, splits, backbone)

    with closing(Checkpoints(workdir)) as checkpoints:
        checkpoints.claim(config, splits.sha256)
        objective = make_objective(config)
        encoder = PromptEncoder(load_tokenizer(backbone.path), config.prompt)
        examples = make_examples(splits.train, objective, encoder, "data.train")
        valid = make_examples(splits.valid, objective, encoder, "data.valid")
        pools = balance(examples, config.data.null_ratio)
        per_epoch = sum(pool.per_epoch for pool in pools)
        steps = config.max_steps or math.ceil(config.epochs * per_epoch / config.batch_size)

        learner = _learner(config, backbone, objective, mesh, steps)
        if checkpoints.latest:
            log.info("Continuing from step %d of %d.", checkpoints.latest, steps)
            checkpoints.restore(checkpoints.latest, learner)
        with closing(MetricsLog(workdir, checkpoints.latest)) as metrics:
            _run_steps(config, learner, pools, valid, steps, checkpoints, metrics)

        step, valid_loss = checkpoints.best()
        checkpoints.restore(step, learner)
    card = card.model_copy(update={"step": step, "valid_loss": valid_loss})
    export(learner.network, card, backbone, workdir / "model")
    log.info("Exported step %d, whose validation loss of %.4g was the lowest.", step, valid_loss)
    return workdir / "model"


def _run_steps(
    config: TrainConfig,
    learner: Learner,
    pools: list[Pool],
    valid: list[Example],
    steps: int,
    checkpoints: Checkpoints,
    metrics: MetricsLog,
) -> None:
    packing, start = config.packing, checkpoints.latest
    rows = packing.rows_per_device * learner.mesh.size
    layout = Layout(rows, tuple(sorted(packing.row_lengths)), packing.share_prefixes)

    def validate(step: int) -> float:
        valid_loss = learner.mean_loss(valid, layout)
        _stop_unless_finite(step, checkpoints, valid_loss)
        metrics.write(step, valid_loss=valid_loss)
        log.info("Step %d of %d: validation loss %.4g.", step, steps, valid_loss)
        return valid_loss

    stream = training_batches(pools, layout, config.batch_size, config.seed, range(start, steps))
    with progress("Training", steps, start) as advance:
        if start == 0:
            validate(0)  # The mark to beat: persistence, or equal weights.
        for step, batches in enumerate(stream, start + 1):
            began = time.perf_counter()
            loss, gradient_norm = learner.step(batches)
            _stop_unless_finite(step, checkpoints, loss, gradient_norm)
            tokens = sum(batch.real_tokens for batch in batches)
            speed = tokens / (time.perf_counter() - began)
            metrics.write(
                step,
                loss=loss,
                gradient_norm=gradient_norm,
                learning_rate=float(learning_rate(config.optimizer, steps, step - 1)),
                tokens_per_second=speed,
                padding=1 - tokens / sum(batch.rows.tokens.size for batch in batches),
            )
            advance(status=f"loss {loss:.4g}, {speed:,.0f} tokens/s")
            if step % config.checkpoint_every == 0 or step == steps:
                checkpoints.save(step, learner, validate(step))


def _stop_unless_finite(step: int, checkpoints: Checkpoints, *values: float) -> None:
    if not all(map(math.isfinite, values)):
        kept = f"step {checkpoints.latest}" if checkpoints.latest else "none yet"
        raise SwmError(
            f"The loss or its gradient is not finite at step {step}, so the run has stopped "
            f"without saving (last good checkpoint: {kept}). "
            "Try a lower optimizer.learning_rate, in a new workdir."
        )


def _learner(
    config: TrainConfig, backbone: ModelFolder, objective: Objective, mesh: Mesh, steps: int
) -> Learner:
    settings = config.network
    frozen = [EMBEDDINGS] if settings.freeze_embeddings else []
    dtype = compute_dtype(settings.dtype)
    platform = mesh.devices.flat[0].device_kind
    log.info("Loading %s onto %d × %s, in %s.", config.backbone, mesh.size, platform, dtype)
    network = backbone.load(
        mesh,
        dtype,
        layers=settings.layers,
        output_scale=settings.output_scale,
        remat=settings.remat,
        frozen=frozen,
    )
    return Learner(network, frozen, objective, make_optimizer(config.optimizer, steps), mesh)


def _card(config: TrainConfig, splits: Splits, backbone: ModelFolder) -> Card:
    transitions = [entry.transition for entry in splits.train + splits.valid]
    dates = [day_of(transition.t) for transition in transitions]
    name, released = config.backbone, RELEASE_DATES.get(config.backbone)
    if backbone.card:  # A model that is trained further has still seen what it saw before.
        earlier = backbone.card_of(config.kind)
        name, released = earlier.backbone, earlier.backbone_released
        dates += filter(None, [earlier.last_training_date])
    return Card(
        kind=config.kind,
        prompt=config.prompt,
        temperature=config.loss.temperature if config.kind == "attributor" else 1.0,
        backbone=name,
        backbone_released=released,
        teachers=tuple(sorted({t.teacher for t in transitions if t.teacher})),
        data_sha256=splits.sha256,
        last_training_date=max(dates),
    )
