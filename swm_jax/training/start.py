"""Gets a learner ready for its first step. Its programs compile while its weights load."""

import logging
from functools import cache

from jax.sharding import Mesh

from swm_jax.models.qwen import hosts
from swm_jax.models.qwen.attention import check_hosts_agree
from swm_jax.models.qwen.batches import label_width
from swm_jax.models.qwen.folder import WEIGHT_FILES, ModelFolder
from swm_jax.models.qwen.network import Blueprint, Weights
from swm_jax.support.hub import download_size
from swm_jax.training.checkpoints import Checkpoints
from swm_jax.training.compiling import compiled_learner, full_batch
from swm_jax.training.config import TrainConfig
from swm_jax.training.fit import preflight
from swm_jax.training.fit.preflight import GIB
from swm_jax.training.objectives import Course
from swm_jax.training.reader_start import ReaderLearner
from swm_jax.training.speed import Stopwatch
from swm_jax.training.step import Learner, make_blueprint, starting_weights

log = logging.getLogger(__name__)

LOADING, COMPILING = "loading weights", "waiting for the compiler"


def ready_learner(
    config: TrainConfig,
    backbone: ModelFolder,
    course: Course,
    checkpoints: Checkpoints,
    mesh: Mesh,
    watch: Stopwatch,
) -> Learner | ReaderLearner:
    """Loads the backbone and then, if the run can be resumed, restores its checkpoint."""
    start = checkpoints.resumable
    with hosts.together():
        blueprint = make_blueprint(config, backbone)
        platform = mesh.devices.flat[0].device_kind
        log.info("Loading onto %d × %s, to compute in %s.", mesh.size, platform, blueprint.dtype)
    learner: Learner | ReaderLearner
    if config.starts_as_reader:
        learner = ReaderLearner(config, blueprint, backbone, course, mesh)
        watch.lap("reading the news")
    else:
        learner = _loaded(config, blueprint, backbone, course, start, mesh, watch)
    if start:
        log.info("Continuing from step %d of %d.", start, course.steps)
        learner.weights = checkpoints.restore(start, "weights", learner.weights)
        learner.optimizer_state = checkpoints.restore(start, "optimizer", learner.optimizer_state)
        watch.lap(LOADING)
    if isinstance(learner, Learner):
        with hosts.together():
            learner.wait_until_compiled()
        watch.lap(COMPILING)
    return learner


def _loaded(
    config: TrainConfig,
    blueprint: Blueprint,
    backbone: ModelFolder,
    course: Course,
    start: int,
    mesh: Mesh,
    watch: Stopwatch,
) -> Learner:
    width, lengths = label_width(course.pools), sorted(config.packing.row_lengths)
    must_fit = config.preflight and preflight.on_accelerator()

    @cache
    def weights() -> Weights:
        watch.lap(COMPILING)
        _, shapes = blueprint.outline(mesh)
        unsaved = {n: w for n, w in shapes.items() if not start or blueprint.is_frozen(n)}
        found = starting_weights(config, blueprint, backbone, unsaved, mesh)
        watch.lap(LOADING)
        return found

    def meanwhile(learner: Learner) -> None:
        for length in lengths:
            learner.compile(full_batch(config, mesh, length, width))
        learner.compile_validation(full_batch(config, mesh).parts[0].rows)
        # No weights are downloaded for a step that may turn out not to fit.
        if not must_fit or download_size(backbone.source, WEIGHT_FILES) == 0:
            weights()

    log.info("Compiling the step for rows of %s tokens.", ", ".join(map(str, lengths)))
    room = preflight.room_for_activations()
    learner, peak = compiled_learner(config, blueprint, mesh, room, course.steps, meanwhile, width)
    check_hosts_agree(learner.network.model.layers.self_attn.kernel)
    log.info(
        "A step takes %.1f of each device's %.1f GiB, and %s.",
        *(peak / GIB, preflight.device_bytes() / GIB),
        "recomputes its layers" if learner.network.model.remat else "keeps its activations",
    )
    with hosts.together():
        if must_fit:
            preflight.check_peak(peak, blueprint, mesh)
    with hosts.together():
        loaded = weights()
    weights.cache_clear()  # Only the learner may hold them, so that closing it frees them.
    learner.load(loaded)
    return learner
