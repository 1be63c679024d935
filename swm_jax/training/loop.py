"""Runs a training, from its config to an exported model. The same call resumes a stopped run."""

import gc
import logging
import math
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from swm_jax.models.qwen import hosts
from swm_jax.models.qwen.batches import training_batches, work_of
from swm_jax.models.qwen.export import check_dtype, check_replaceable
from swm_jax.models.qwen.folder import ModelFolder
from swm_jax.models.qwen.prompts import check_template
from swm_jax.models.qwen.sharding import make_mesh
from swm_jax.models.qwen.tokens import load_tokenizer
from swm_jax.support.errors import Location, SwmError
from swm_jax.support.files import (
    as_path,
    check_output,
    check_unused,
    json_kind,
    locked,
    remove_leftovers,
)
from swm_jax.support.progress import progress
from swm_jax.support.signals import handling_stops
from swm_jax.training import metrics_log, run_file, wandb_log
from swm_jax.training.checkpoints import FOLDER, Checkpoints, SaveSchedule, has_checkpoints
from swm_jax.training.config import TrainConfig
from swm_jax.training.config_files import load_config
from swm_jax.training.export_run import best_step, export_step, is_worse_than_start
from swm_jax.training.fit import preflight
from swm_jax.training.inheritance import with_inherited
from swm_jax.training.metrics_log import MetricsLog
from swm_jax.training.objectives import Course, check_own_files, make_course
from swm_jax.training.reader_start import ReaderLearner
from swm_jax.training.row_lengths import with_few_lengths
from swm_jax.training.run_file import RunFile
from swm_jax.training.speed import Speedometer, Stopwatch, traced, traced_steps
from swm_jax.training.splits import read_splits
from swm_jax.training.start import ready_learner
from swm_jax.training.step import Learner, learning_rate, make_layout
from swm_jax.training.validation import describe, validation_scores

log = logging.getLogger(__name__)


def train(
    config: TrainConfig | Location,
    workdir: Location,
    keep_unlearned: bool = False,
    *,
    overrides: Mapping[str, Any] | None = None,
) -> Path:
    """Trains a world model or an attributor, and returns the folder of the finished model.

    The step with the lowest validation loss is exported to `workdir`/model, which
    `SocialWorldModel.load` opens. If the run is interrupted, the same call continues it from its
    last checkpoint. The settings, the data, the memory and the disk are checked before any weights
    are downloaded. If several hosts share the run, each of them makes this call.

        folder = train("wm_small", "runs/wm", overrides={"data.train": "train.jsonl"})

    Args:
        config: The name of a shipped config, such as "wm_small" or "attributor_8b", the path of a
            config file, or the result of `load_config`.
        workdir: The folder for the run's checkpoints, its metrics.jsonl and the model.
        keep_unlearned: Whether to export the best step even if it did worse on validation than
            the untrained model. Otherwise that raises `SwmError`, unless `max_steps` is set.
        overrides: Settings to change, by their dotted keys, such as "optimizer.learning_rate".
            They are all listed in `swm_jax.training.config`.
    """
    settings = load_config(config, overrides)
    return timed_training(settings, as_path(workdir), Stopwatch(), keep_unlearned)


def timed_training(
    config: TrainConfig, workdir: Path, watch: Stopwatch, keep_unlearned: bool = False
) -> Path:
    """Does the work of `train`, and logs where the time went."""
    mesh, out = make_mesh(config.replicas), workdir / "model"
    hosts.on_first(lambda: wandb_log.check(config.wandb_project))
    with ExitStack() as stack:
        with hosts.together():
            preflight.check_accelerator(config, mesh)
            _check_workdir(workdir, config)
            check_own_files(config)
            stopped = _stopped_run(workdir)
            keeps_leaks = bool(stopped and stopped.keeps_leaks)
            splits = read_splits(config.data, keeps_leaks, resumes=bool(stopped))
            config = with_inherited(config, stopped.config if stopped else None)
            check_template(config.prompt, config.kind, (x.transition for x in splits.train))
            check_replaceable(out)
            check_dtype(config.export_dtype, bool(config.network.lora_rank))
        hosts.on_first(lambda: stack.enter_context(locked(workdir / run_file.NAME)))
        hosts.on_first(lambda: remove_leftovers(out))
        if config.preflight:
            preflight.check(config, workdir, mesh)

        checkpoints = stack.enter_context(closing(Checkpoints(workdir)))
        with hosts.together():
            if not checkpoints.latest and any(out.glob("*")):
                raise SwmError(
                    "A new run would replace this model. Move it, or change --workdir.", file=out
                )
            backbone = ModelFolder(config.backbone)
            course = make_course(config, splits, load_tokenizer(backbone.tokenizer_path))
            run = RunFile.of(config, splits, backbone, keeps_leaks)
            if checkpoints.latest:
                run.check_same_run(workdir)
                run.check_own_export(out, workdir)
        hosts.on_first(lambda: run.write(workdir, run_file.code_files(config, backbone)))
        with hosts.together():  # This checks that all hosts share the folder, config and data.
            run.check_same_run(workdir)

        if checkpoints.resumable < course.steps:
            checkpoints.rewind()
            with MetricsLog(workdir, checkpoints.resumable, config) as metrics:
                if not config.starts_as_reader:
                    config = with_few_lengths(config, course, mesh.size)
                watch.lap("preparing the data")
                learner = ready_learner(config, backbone, course, checkpoints, mesh, watch)
                with closing(learner):
                    _run_steps(config, course, learner, checkpoints, metrics, watch)
        gc.collect()  # Reference cycles would keep weights on the devices, which the export needs.
        best = best_step(run, checkpoints)
        if is_worse_than_start(checkpoints, best) and not (keep_unlearned or config.max_steps):
            raise SwmError(
                "No step did better on validation than step 0, before training, so nothing was "
                "exported. Try more data or a lower optimizer.learning_rate, in a new workdir. "
                f"`swm export` can still export step {best}.",
                file=workdir,
            )
        export_step(run, checkpoints, best, out, config.export_dtype, mesh)
    watch.lap("exporting")
    log.info("This took %s.", watch)
    return out


def _check_workdir(workdir: Path, config: TrainConfig) -> None:
    """Refuses a folder in which the run would replace files that are not its own."""
    check_output(workdir / run_file.NAME, json_kind("a training run", "config", "card"))
    if not (workdir / run_file.NAME).exists():
        check_unused(workdir, [metrics_log.NAME, FOLDER], "swm train")
        if config.own_files:
            check_unused(workdir, [run_file.CODE], "swm train")


def _stopped_run(workdir: Path) -> RunFile | None:
    """Returns the run that this one continues, if the workdir has a checkpoint of one."""
    run = RunFile.read(workdir) if (workdir / run_file.NAME).exists() else None
    return run if has_checkpoints(workdir) else None


def _run_steps(
    config: TrainConfig,
    course: Course,
    learner: Learner | ReaderLearner,
    checkpoints: Checkpoints,
    metrics: MetricsLog,
    watch: Stopwatch,
) -> None:
    start, steps, layout = checkpoints.resumable, course.steps, make_layout(config, learner.mesh)

    def validate(step: int) -> float:
        valid_loss, outputs = learner.validate(course.valid, layout)
        _stop_unless_finite(step, checkpoints, valid_loss)
        scores = validation_scores(config, course.valid, outputs)
        metrics.write(step, valid_loss=valid_loss, **scores)
        summary = ", ".join([f"validation loss {valid_loss:.4g}", *describe(scores)])
        log.info("Step %d of %d: %s.", step, steps, summary)
        watch.lap("validating")
        return valid_loss

    remaining = range(start, steps)
    stream: Iterator[Any]  # Each kind of learner takes its own kind of batches.
    if isinstance(learner, ReaderLearner):  # Its steps compute no tokens, so they have no speed.
        stream, speedometer = learner.batches(remaining), None
    else:
        stream = training_batches(course.pools, layout, config.batch_size, config.seed, remaining)
        speedometer = Speedometer(learner.network, learner.mesh)
    profiled = traced_steps(start, steps) if config.profile else ()
    with (
        deferred_signals() as told_to_stop,
        progress("Training", steps, start) as advance,
        closing(traced(enumerate(stream, start + 1), profiled, metrics.board_folder)) as numbered,
    ):
        if start == 0:
            # Training must beat this loss. An untrained world model predicts no change, unless it
            # starts as the reader, and an untrained attributor gives equal weights.
            validate(0)
        began, schedule = time.perf_counter(), SaveSchedule(config, steps, checkpoints)
        batches: Any
        for step, batches in numbered:
            loss, gradient_norm = learner.step(batches)
            _stop_unless_finite(step, checkpoints, loss, gradient_norm)
            seconds = time.perf_counter() - began
            speed = speedometer.read(work_of(batches), seconds) if speedometer else {}
            rate = float(learning_rate(config.optimizer, steps, step - 1))
            metrics.write(step, loss=loss, gradient_norm=gradient_norm, learning_rate=rate, **speed)
            pace = ", {tokens_per_second:,.0f} tokens/s, {mfu:.0%} MFU" if speed else ""
            advance(status=f"loss {loss:.4g}{pace.format(**speed)}")
            watch.lap("training")
            is_due = step % config.steps_between_validations(steps) == 0 or step == steps
            # A stop adds no validation, so that it cannot change which step is the best.
            valid_loss, stops = validate(step) if is_due else None, told_to_stop()
            if kind := schedule.to_save(step, valid_loss, stops):
                checkpoints.save(step, learner, valid_loss, kind)
                watch.lap("saving")
            if stops:
                checkpoints.wait()
                log.info("Stopped, with step %d saved. Run it again to continue.", step)
                break
            # Restarting here counts the wait for the next batch, but not the time spent saving.
            began = time.perf_counter()
        checkpoints.wait()
        watch.lap("saving")


def _stop_unless_finite(step: int, checkpoints: Checkpoints, *values: float) -> None:
    """Stops a run that has diverged. All hosts have the same values, so they stop together."""
    if not all(map(math.isfinite, values)):
        kept = f"step {checkpoints.latest}" if checkpoints.latest else "none yet"
        raise SwmError(
            f"The loss or its gradient is not finite at step {step}, so the run has stopped "
            f"without saving (last good checkpoint: {kept}). "
            "Try a lower optimizer.learning_rate, in a new workdir."
        )


@contextmanager
def deferred_signals() -> Iterator[Callable[[], bool]]:
    """Holds back SIGTERM and Ctrl-C, so that the run can save before it stops.

    Yields a function that says whether any host has received either signal. If one has, then at the
    end of the block every host exits as that signal would have made it. A second Ctrl-C interrupts
    at once. A second SIGTERM does not, because a scheduler and its launcher may each send one.
    """
    received = 0

    def receive(number: int) -> None:
        nonlocal received
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received = number

    def anywhere() -> int:
        return int(hosts.from_every_host(received).max())

    with handling_stops(receive):
        yield lambda: bool(anywhere())
    if code := anywhere():
        raise KeyboardInterrupt if code == signal.SIGINT else SystemExit(128 + code)
